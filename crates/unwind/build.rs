//! Turns the types that the walker shares with Rust into a C header, and compiles it for the host.

use std::env;
use std::error::Error;
use std::path::PathBuf;

const SHARED_SOURCES: [&str; 4] = [
    "src/arch/x86_64/registers.rs",
    "src/rule.rs",
    "src/ending.rs",
    "src/state.rs",
];

fn main() -> Result<(), Box<dyn Error>> {
    let generated = PathBuf::from(env::var("OUT_DIR")?);
    let mut config = cbindgen::Config::from_file("walker/cbindgen.toml")?;
    config.export.include = ["Walk", "Ending", "TableHeader", "Descriptor"]
        .map(Into::into)
        .into();
    let mut builder = cbindgen::Builder::new().with_config(config);
    for source in SHARED_SOURCES {
        println!("cargo::rerun-if-changed={source}");
        builder = builder.with_src(source);
    }
    builder
        .generate()?
        .write_to_file(generated.join("walker_types.h"));

    println!("cargo::rerun-if-changed=walker");
    println!("cargo::rerun-if-env-changed=ROOTWARD_WERROR");
    let mut build = cc::Build::new();
    if env::var_os("CARGO_CFG_FUZZING").is_some() {
        // Checks that trap need no runtime library.
        build.compiler("clang").flags([
            "-fsanitize=fuzzer-no-link,undefined,local-bounds",
            "-fsanitize-trap=undefined,local-bounds",
        ]);
    }
    build
        .file("walker/host.c")
        .include(&generated)
        .opt_level(2)
        .warnings_into_errors(env::var_os("ROOTWARD_WERROR").is_some())
        .try_compile("rootward_walker")?;

    // The kernel crate compiles the same C for BPF.
    let walker = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("walker");
    println!("cargo::metadata=source={}", walker.display());
    println!("cargo::metadata=generated={}", generated.display());
    Ok(())
}
