//! Compiles the BPF objects, with a header made from the types that they share with Rust.

mod limits;

use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

const OLDEST_CLANG: u32 = 14;
const NEWEST_CLANG_NAME: u32 = 24;
const SHARED_TYPES: [&str; 3] = ["src/abi.rs", "src/python_abi.rs", "src/sample_abi.rs"];
const BRANCH_TYPES: &str = "src/branches/abi.rs";

/// The kernel's limit on nested calls.
const MOST_CALLS: usize = 8;
/// The kernel's limit on the stack of a whole call chain.
const MOST_STACK_BYTES: u64 = 512;
/// How much of that limit the library leaves to the user's program that calls it.
const USERS_STACK_BYTES: u64 = 128;

fn main() -> ExitCode {
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let walker = env::var("DEP_ROOTWARD_WALKER_SOURCE")?;
    for input in ["bpf", "include", BRANCH_TYPES, &walker]
        .into_iter()
        .chain(SHARED_TYPES)
    {
        println!("cargo::rerun-if-changed={input}");
    }
    for variable in ["BPF_CLANG", "ROOTWARD_WERROR"] {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    write_header(&walker, &SHARED_TYPES, &out.join("kernel_types.h"))?;
    write_header(&walker, &[BRANCH_TYPES], &out.join("branch_types.h"))?;

    let include = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("include");
    println!("cargo::metadata=include={}", include.display());

    let clang = find_clang()?;
    let mut folders = vec![out.clone(), include, walker.into()];
    for variable in ["DEP_ROOTWARD_WALKER_GENERATED", "DEP_BPF_INCLUDE"] {
        folders.push(env::var(variable)?.into());
    }
    let clang = |name: &str, variant: &str| {
        let mut clang = Command::new(&clang);
        // The instruction set is pinned, since newer defaults do not load on older kernels.
        clang.args([
            "-target",
            "bpf",
            "-mcpu=v3",
            "-O2",
            "-g",
            "-ffreestanding",
            "-Wall",
        ]);
        clang.args(env::var_os("ROOTWARD_WERROR").map(|_| "-Werror"));
        clang.args((!variant.is_empty()).then_some("-DRW_TASK_WORK"));
        clang.args(
            folders
                .iter()
                .map(|folder| format!("-I{}", folder.display())),
        );
        clang.args(["-idirafter", "/usr/include/x86_64-linux-gnu"]);
        clang.args(["-c", &format!("bpf/{name}.bpf.c"), "-o"]);
        let object = out.join(format!("{name}{variant}.bpf.o"));
        clang.arg(&object);
        compile(clang)?;
        let spare = if name == "library" {
            USERS_STACK_BYTES
        } else {
            0
        };
        check_limits(&object, variant, MOST_STACK_BYTES - spare)
    };
    for variant in ["", "-task-work"] {
        clang("rootward", variant)?;
        clang("library", variant)?;
    }
    clang("branches", "")?;
    clang("branch_tools", "")?;
    clang("trial", "")
}

fn compile(mut clang: Command) -> Result<(), Box<dyn Error>> {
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

/// Fails if a function is over the kernel's limits. Otherwise writes each function's call depth and
/// stack use to a `.needs` file beside the object.
fn check_limits(object: &Path, variant: &str, most_bytes: u64) -> Result<(), Box<dyn Error>> {
    // Kernels new enough for task work round stack frames to 16 bytes. Linux 6.1 rounds to 32.
    let grain = if variant.is_empty() { 32 } else { 16 };
    let mut table = Vec::new();
    for (name, needs) in limits::needs(&std::fs::read(object)?, grain)? {
        let (calls, bytes) = (needs.calls.len(), needs.bytes());
        if calls > MOST_CALLS {
            let chain = needs.calls.join(" > ");
            return Err(format!("BPF calls nest {calls} deep, over {MOST_CALLS}: {chain}").into());
        }
        if bytes > most_bytes {
            let parts = needs.stack;
            let message = format!("BPF takes {bytes} bytes of stack, over {most_bytes}: {parts:?}");
            return Err(message.into());
        }
        table.push(format!("{calls} calls {bytes:3} bytes {name}\n"));
    }
    table.sort_unstable_by(|one, other| other.cmp(one));
    Ok(std::fs::write(
        object.with_extension("needs"),
        table.concat(),
    )?)
}

fn write_header(walker: &str, types: &[&str], header: &Path) -> Result<(), Box<dyn Error>> {
    let mut config = cbindgen::Config::from_file(Path::new(walker).join("cbindgen.toml"))?;
    let source = types.iter().map(std::fs::read_to_string);
    let source = source.collect::<Result<String, _>>()?;
    let structs = source
        .lines()
        .filter_map(|line| line.strip_prefix("pub struct "));
    config.export.include = structs
        .map(|rest| rest.trim_end_matches(" {").into())
        .collect();
    config.includes.push("walker_types.h".into());
    let builder = cbindgen::Builder::new().with_config(config);
    (types.iter().fold(builder, cbindgen::Builder::with_src))
        .generate()?
        .write_to_file(header);
    Ok(())
}

fn find_clang() -> Result<String, String> {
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
