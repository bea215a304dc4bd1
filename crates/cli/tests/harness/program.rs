//! Builds the programs in `tests/programs`, here and in each runtime's folder. Each source says how,
//! in lines such as
//!
//!     // build NAME: gcc -O2 $SOURCE -o $OUTPUT
//!
//! which `sh` runs in the folder of built programs. Under one name, several lines run in turn.

use std::collections::BTreeMap;
use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");
const RUNTIMES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../core/src/runtimes");
const HEADER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernel/include/rootward.h");
const BUILT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/programs");

/// The path of a test program, which is built if it is missing or out of date.
pub fn program(name: &str) -> String {
    let output = Path::new(BUILT).join(name);
    if !super::in_guest() {
        let (source, steps) = recipes()
            .remove(name)
            .unwrap_or_else(|| panic!("no source builds {name}"));
        build(&source, &steps, &output);
    }
    output.into_os_string().into_string().unwrap()
}

/// The path of one of a runtime's test programs that needs no build.
pub fn script(runtime: &str, name: &str) -> String {
    let path = Path::new(RUNTIMES).join(runtime).join("tests/programs");
    format!("{}/{name}", path.canonicalize().unwrap().display())
}

/// Each program's source and commands, by name.
pub fn recipes() -> BTreeMap<String, (PathBuf, Vec<String>)> {
    let mut recipes = BTreeMap::new();
    for source in sources() {
        for line in fs::read_to_string(&source).unwrap().lines() {
            let recipe = line
                .strip_prefix("// build ")
                .and_then(|rest| rest.split_once(": "));
            if let Some((name, command)) = recipe {
                let (first, steps) = recipes
                    .entry(name.to_owned())
                    .or_insert((source.clone(), Vec::new()));
                assert_eq!(*first, source, "two sources build {name}");
                steps.push(command.to_owned());
            }
        }
    }
    recipes
}

fn sources() -> impl Iterator<Item = PathBuf> {
    let runtimes = fs::read_dir(RUNTIMES).unwrap();
    let folders = runtimes.map(|entry| entry.unwrap().path().join("tests/programs"));
    folders
        .chain([SOURCES.into(), Path::new(SOURCES).join("arch").join(ARCH)])
        .flat_map(fs::read_dir)
        .flatten()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
}

fn build(source: &Path, steps: &[String], output: &Path) {
    let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    let is_input = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_str().unwrap();
        path == source || name.ends_with(".h") || steps.iter().any(|step| step.contains(name))
    };
    let header = steps
        .concat()
        .contains("kernel/include")
        .then(|| HEADER.into());
    let inputs = sources().filter(is_input).chain(header);
    if modified(output) > inputs.filter_map(|path| modified(&path)).max() {
        return;
    }
    fs::create_dir_all(BUILT).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-ec", &steps.join("\n")]).current_dir(BUILT);
    if !shell
        .env("CPATH", format!("{SOURCES}:{SOURCES}/arch/{ARCH}"))
        .env("ARCH", ARCH)
        .envs(
            ["PROTECTED", "UNPROTECTED"]
                .into_iter()
                .zip(super::arch::PROTECTION),
        )
        .env(
            "KERNEL_HEADERS",
            format!("-I/usr/include/{ARCH}-linux-gnu -I/usr/{ARCH}-linux-gnu/include"),
        )
        .env("SOURCE", source)
        .env("OUTPUT", output)
        .status()
        .unwrap()
        .success()
    {
        let _ = fs::remove_file(output);
        panic!(
            "cannot build {}: run scripts/setup --tests",
            output.display()
        );
    }
}

/// Debian's `java`. A guest lacks the links that lead to it.
pub fn java_in_its_jdk() -> String {
    let jdks = std::fs::read_dir("/usr/lib/jvm").unwrap();
    let mut all = jdks.map(|it| it.unwrap().path().join("bin/java"));
    all.find(|it| it.exists()).unwrap().to_str().unwrap().into()
}
