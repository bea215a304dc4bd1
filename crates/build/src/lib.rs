//! Compiles rootward's C for BPF and for the host, with headers made from Rust.
//!
//! Internal to rootward: any release may change any of it.

mod bpf;
mod limits;

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

pub use bpf::{Clang, Variant};
pub use limits::check_limits;

/// What a build script may fail with.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Runs a build script, and prints its error as plain text.
pub fn run(build: impl FnOnce(&Path) -> Result) -> ExitCode {
    for variable in ["BPF_CLANG", "ROOTWARD_WERROR"] {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    match build(Path::new(&env::var_os("OUT_DIR").unwrap_or_default())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

/// The architecture that rootward is built for, as its `arch` folders spell it.
pub fn arch() -> String {
    env::var("CARGO_CFG_TARGET_ARCH").unwrap_or_default()
}

/// Has the script run again when this file or folder changes.
pub fn watch(path: impl AsRef<Path>) {
    println!("cargo::rerun-if-changed={}", path.as_ref().display());
}

/// A folder of the crate's headers, and that of its architecture.
pub fn with_arch(folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    let folder = std::path::absolute(folder)?;
    Ok(vec![folder.join("arch").join(arch()), folder])
}

/// Gives the build scripts of dependent crates these folders of headers.
pub fn export_folders(folders: &[PathBuf]) -> Result {
    println!(
        "cargo::metadata=folders={}",
        env::join_paths(folders)?.display()
    );
    Ok(())
}

/// The folders that the crate with this `links` name has exported.
pub fn folders_of(links: &str) -> Result<Vec<PathBuf>> {
    let folders = env::var(format!("DEP_{}_FOLDERS", links.to_uppercase()))?;
    Ok(env::split_paths(&folders).collect())
}

/// Turns the public constants and types of Rust files into a C header.
pub fn write_header(sources: &[impl AsRef<Path>], includes: &[&str], header: &Path) -> Result {
    let mut config = cbindgen::Config {
        language: cbindgen::Language::C,
        pragma_once: true,
        no_includes: true,
        sys_includes: vec!["stdbool.h".into(), "stdint.h".into()],
        includes: includes.iter().map(|&it| it.into()).collect(),
        documentation: false,
        ..cbindgen::Config::default()
    };
    config.enumeration.rename_variants = cbindgen::RenameRule::QualifiedScreamingSnakeCase;
    for source in sources {
        watch(source);
        for line in std::fs::read_to_string(source)?.lines() {
            if let ["pub", "struct" | "enum", name, "{"] = Vec::from_iter(line.split(' '))[..] {
                config.export.include.push(name.into());
            }
        }
    }
    let builder = cbindgen::Builder::new().with_config(config);
    let builder = sources.iter().fold(builder, cbindgen::Builder::with_src);
    builder.generate()?.write_to_file(header);
    Ok(())
}

/// A build of C for user space.
pub fn for_host(folders: &[PathBuf]) -> cc::Build {
    let mut build = cc::Build::new();
    if env::var_os("CARGO_CFG_FUZZING").is_some() {
        // Checks that trap need no runtime library.
        build.compiler("clang").flags([
            "-fsanitize=fuzzer-no-link,undefined,local-bounds",
            "-fsanitize-trap=undefined,local-bounds",
        ]);
    }
    build
        .includes(folders)
        .opt_level(2)
        .flag("-Wno-unused-parameter")
        .warnings_into_errors(env::var_os("ROOTWARD_WERROR").is_some());
    build
}

/// Links C files into a shared library that needs no particular C library.
pub fn link_preload(inputs: &[PathBuf], flags: &[&str], library: &Path) -> Result {
    const FLAGS: &str = "-Wall -Wno-unused-parameter -shared -fPIC -nostdlib -fno-builtin -fno-plt \
        -fno-stack-protector -U_FORTIFY_SOURCE -fvisibility=hidden -ftls-model=initial-exec \
        -fasynchronous-unwind-tables -Wl,--no-as-needed,-z,now,--build-id";
    let compiler = cc::Build::new()
        .opt_level(2)
        .debug(false)
        .try_get_compiler()?;
    let mut compiler = compiler.to_command();
    compiler.args(env::var_os("ROOTWARD_WERROR").map(|_| "-Werror"));
    compiler.args(FLAGS.split(' ')).args(flags).args(inputs);
    let output = compiler.args(["-lgcc", "-o"]).arg(library).output()?;
    match output.status.success() {
        true => Ok(()),
        false => Err(String::from_utf8_lossy(&output.stderr).into()),
    }
}
