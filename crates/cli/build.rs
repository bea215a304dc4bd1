//! Lists the tests in each runtime's folder, for the test binaries here to include.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

const RUNTIMES: &str = "../core/src/runtimes";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={RUNTIMES}");
    println!("cargo::rustc-check-cfg=cfg(runtime, values(any()))");
    let (mut live, mut sweep) = (String::new(), String::new());
    // A packaged crate has no such folder, and builds no tests.
    for folder in fs::read_dir(RUNTIMES).into_iter().flatten() {
        let folder = std::path::absolute(folder?.path())?;
        let name = folder.file_name().unwrap_or_default().display();
        for (list, file) in [(&mut live, "tests/mod.rs"), (&mut sweep, "tests/sweep.rs")] {
            if folder.join(file).exists() {
                writeln!(list, "#[path = {:?}]\nmod {name};", folder.join(file))?;
                // For a test that needs another runtime too.
                println!("cargo::rustc-cfg=runtime=\"{name}\"");
            }
        }
    }
    let out = env::var("OUT_DIR")?;
    fs::write(Path::new(&out).join("live.rs"), live)?;
    Ok(fs::write(Path::new(&out).join("sweep.rs"), sweep)?)
}
