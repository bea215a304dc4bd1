//! Compiles the BPF objects, with a header made from the types that they share with Rust.

use std::path::Path;
use std::process::ExitCode;

use rootward_build::{
    Clang, Variant, export_folders, folders_of, run, watch, with_arch, write_header,
};

/// The objects that hold a part of the walker, and so are built in each variant.
const WALKING: [&str; 3] = ["locator", "library", "rootward"];
const OTHERS: [&str; 3] = ["branches", "branch_tools", "trial"];

fn main() -> ExitCode {
    run(|out| {
        let (shared, walker) = (["src/abi.rs", "src/sample_abi.rs"], ["walker_types.h"]);
        write_header(&shared, &walker, &out.join("kernel_types.h"))?;
        write_header(
            &["src/branches/abi.rs"],
            &walker,
            &out.join("branch_types.h"),
        )?;

        watch("bpf");
        watch("include");
        let (mut folders, include) = (with_arch("bpf")?, std::path::absolute("include")?);
        println!("cargo::metadata=include={}", include.display());
        println!("cargo::metadata=objects={}", out.display());
        export_folders(&folders)?;
        folders.extend([
            out.into(),
            include,
            std::env::var("DEP_BPF_INCLUDE")?.into(),
        ]);
        folders.extend(folders_of("rootward_walker")?);

        let mut clang = Clang::find()?;
        let walking = WALKING
            .into_iter()
            .flat_map(|name| Variant::ALL.map(|it| (name, it)));
        for (name, variant) in OTHERS
            .map(|name| (name, Variant::Plain))
            .into_iter()
            .chain(walking)
        {
            let source = format!("bpf/{name}.bpf.c");
            clang.add(Path::new(&source), &out.join(name), variant, &folders, &[]);
        }
        clang.finish()
    })
}
