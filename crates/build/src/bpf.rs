//! Runs clang for BPF.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use crate::{Result, arch};

const OLDEST_CLANG: u32 = 14;
const NEWEST_CLANG_NAME: u32 = 24;

/// Code that walks is built twice, since kernels without task work would count its dead calls.
#[derive(Clone, Copy, PartialEq)]
pub enum Variant {
    /// For any kernel.
    Plain,
    /// For kernels that run task work from BPF.
    TaskWork,
}

impl Variant {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Plain, Self::TaskWork];

    /// The path of this variant's file of an object.
    pub(crate) fn file(self, stem: &Path, extension: &str) -> PathBuf {
        let suffix = if self == Self::Plain {
            ""
        } else {
            "-task-work"
        };
        format!("{}{suffix}.bpf.{extension}", stem.display()).into()
    }
}

/// Compilations, which run side by side.
pub struct Clang {
    program: String,
    queued: Vec<Command>,
}

impl Clang {
    /// The clang that `BPF_CLANG` names, or any that is new enough.
    pub fn find() -> Result<Self> {
        Ok(Self {
            program: find_clang()?,
            queued: Vec::new(),
        })
    }

    /// Queues a compilation, and returns the path that its object will have.
    pub fn add(
        &mut self,
        source: &Path,
        stem: &Path,
        variant: Variant,
        folders: &[PathBuf],
        flags: &[&str],
    ) -> PathBuf {
        let (mut clang, object) = (Command::new(&self.program), variant.file(stem, "o"));
        // The instruction set is pinned, since newer defaults do not load on older kernels.
        clang.args("-target bpf -mcpu=v3 -O2 -g -ffreestanding -Wall".split(' '));
        clang.args(env::var_os("ROOTWARD_WERROR").map(|_| "-Werror"));
        clang.args((variant == Variant::TaskWork).then_some("-DRW_TASK_WORK"));
        clang.args(folders.iter().map(|it| format!("-I{}", it.display())));
        // Debian keeps the kernel's headers in the first, and in the second for a cross build.
        for folder in ["/usr/include/{}-linux-gnu", "/usr/{}-linux-gnu/include"] {
            clang.args(["-idirafter", &folder.replace("{}", &arch())]);
        }
        clang
            .args(flags)
            .arg("-c")
            .arg(source)
            .arg("-o")
            .arg(&object);
        self.queued.push(clang);
        object
    }

    /// Runs all that is queued.
    pub fn finish(self) -> Result {
        let queue = Mutex::new(self.queued);
        let next = || queue.lock().ok()?.pop();
        let work = || std::iter::from_fn(next).try_for_each(compile);
        let jobs = env::var("NUM_JOBS")?.parse::<usize>()?;
        std::thread::scope(|scope| {
            let workers = Vec::from_iter((0..jobs).map(|_| scope.spawn(work)));
            let mut outcomes = workers.into_iter().map(|worker| worker.join());
            outcomes
                .try_for_each(|outcome| outcome.map_err(|_| "a thread of the build panicked")?)
        })
    }
}

fn compile(mut clang: Command) -> Result {
    let output = clang.output()?;
    let messages = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        return Err(format!("clang could not compile the BPF programs:\n{messages}").into());
    }
    for line in messages.lines() {
        println!("cargo::warning={line}");
    }
    Ok(())
}

fn find_clang() -> std::result::Result<String, String> {
    if let Ok(chosen) = env::var("BPF_CLANG") {
        return Ok(chosen);
    }
    let versioned = (OLDEST_CLANG..=NEWEST_CLANG_NAME)
        .rev()
        .map(|v| format!("clang-{v}"));
    ["clang".to_owned()]
        .into_iter()
        .chain(versioned)
        .find(|name| major_version(name).is_some_and(|major| major >= OLDEST_CLANG))
        .ok_or_else(|| {
            format!(
                "rootward needs clang {OLDEST_CLANG} or later to compile its BPF programs. \
                 Install it (`sudo apt-get install clang`), or name one in BPF_CLANG."
            )
        })
}

fn major_version(clang: &str) -> Option<u32> {
    let output = Command::new(clang).arg("-dumpversion").output().ok()?;
    str::from_utf8(&output.stdout)
        .ok()?
        .split('.')
        .next()?
        .parse()
        .ok()
}
