//! Builds programs in a temporary directory, and reads them with other tools.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use rootward_elf::{ElfAddress, ElfFile, FileOffset};
use rootward_symbols::{CodeSegment, FileNames, Options, Subject, SymbolLoader};

pub use crate::arch::{LIBC, TRAP};

/// The frames at the trap in nested.c.
pub const NESTED: [&str; 3] = [
    "inner nested.c:6",
    "middle nested.c:10",
    "hidden nested.c:14",
];

/// Leaves `app` stripped, with its names in `app.debug`.
pub const STRIP: &str = "objcopy --only-keep-debug app app.debug; strip app";

pub struct Workshop(tempfile::TempDir);

impl Workshop {
    /// A directory with the sources in it, after `script` has run there.
    pub fn new(script: &str) -> Self {
        let shop = Self(tempfile::tempdir().unwrap());
        let names = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/names");
        let folders = ["programs", "arch/x86_64"].map(|it| names.join(it).read_dir().unwrap());
        for source in folders.into_iter().flatten().map(Result::unwrap) {
            std::fs::copy(source.path(), shop.0.path().join(source.file_name())).unwrap();
        }
        shop.run(script);
        shop
    }

    /// With `app` built from nested.c.
    pub fn nested(flags: &str, then: &str) -> Self {
        Self::new(&format!("gcc -O2 -g nested.c -o app {flags}; {then}"))
    }

    pub fn run(&self, script: &str) -> String {
        let mut bash = Command::new("bash");
        bash.args(["-euo", "pipefail", "-c", script])
            .current_dir(self.0.path());
        let output = bash.env_remove("DEBUGINFOD_URLS").output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success(),
            "`{script}` failed; scripts/setup --tests installs the tools\n{errors}"
        );
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A file as a recording knows it.
    pub fn live(&self, name: &str) -> Subject {
        let path = self.path(name);
        let elf = ElfFile::parse(File::open(&path).unwrap()).unwrap();
        Subject {
            identity: Some(elf.identity().unwrap()),
            segments: CodeSegment::all_of(&elf),
            path,
            elf: Some(elf),
            root: None,
        }
    }

    /// A file as a stored profile knows it.
    pub fn stored(&self, name: &str) -> Subject {
        Subject {
            elf: None,
            ..self.live(name)
        }
    }

    /// Where objdump sees the first trap.
    pub fn trap(&self, name: &str) -> FileOffset {
        let lines = self.run(&format!(
            "objdump -d {name} | grep -E '^ +[0-9a-f]+:.*{TRAP}'"
        ));
        let address = hex(lines.split(':').next().unwrap().trim());
        self.offset(name, address)
    }

    pub fn offset(&self, name: &str, address: u64) -> FileOffset {
        let elf = self.live(name).elf.unwrap();
        elf.offset_of(ElfAddress(address)).unwrap()
    }

    /// The code symbols that nm sees.
    pub fn symbols(&self, name: &str) -> Vec<(Range<u64>, String)> {
        let listing = self.run(&format!("llvm-nm --defined-only --print-size {name}"));
        let symbols = listing.lines().filter_map(|line| {
            let [start, size, "t" | "T" | "W" | "i", name] =
                line.splitn(4, ' ').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let name = name.split('@').next()?;
            Some((hex(start)..hex(start) + hex(size), name.into()))
        });
        symbols.collect()
    }

    pub fn with_debug_dir(&self, name: &str) -> SymbolLoader {
        SymbolLoader::new(Options {
            debug_dirs: vec![self.path(name)],
            ..Options::default()
        })
    }

    /// The path of libc's debug file.
    pub fn libc_debug_file(&self) -> String {
        let id = self.live(LIBC).identity.unwrap().to_string();
        let path = format!("/usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..]);
        assert!(Path::new(&path).exists(), "install libc6-dbg");
        path
    }
}

pub fn hex(text: &str) -> u64 {
    u64::from_str_radix(text, 16).unwrap()
}

pub fn load(subject: &Subject) -> FileNames {
    SymbolLoader::new(Options::default()).load(subject)
}

/// Each frame as `name file:line`, or as `name` where it has no line.
pub fn chain(names: &mut FileNames, offset: FileOffset) -> Vec<String> {
    let frames = names.name(offset).frames.into_iter();
    let frames = frames.map(|frame| match frame.line {
        0 => frame.name,
        line => format!("{} {}:{line}", frame.name, base_name(&frame.file)),
    });
    frames.collect()
}

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}

/// `count` distinct addresses, spread evenly over a file's executable sections.
pub fn spread(elf: &ElfFile, count: usize) -> Vec<u64> {
    let code = elf
        .sections()
        .iter()
        .filter(|section| section.flags & 4 != 0);
    let all: Vec<_> = code
        .flat_map(|s| s.address.0..s.address.0 + s.size)
        .collect();
    assert!(all.len() >= count, "only {} bytes of code", all.len());
    (0..count)
        .map(|index| all[index * all.len() / count])
        .collect()
}

#[track_caller]
pub fn assert_advice(names: &FileNames, part: &str) {
    let advice = names.advice();
    assert!(
        advice.as_ref().is_some_and(|a| a.contains(part)),
        "{advice:?}"
    );
}
