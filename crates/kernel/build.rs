//! Compiles the BPF objects and the heap's preloaded library, with headers made from the types that
//! they share with Rust.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use rootward_build::{
    Clang, Result, Variant, arch, export_folders, folders_of, link_preload, run, watch, with_arch,
    write_header,
};

/// The objects that hold a part of the walker, and so are built in each variant.
const WALKING: [&str; 3] = ["locator", "library", "rootward"];
const OTHERS: [&str; 3] = ["branches", "branch_tools", "trial"];

fn main() -> ExitCode {
    run(|out| {
        let shared = [
            "src/abi.rs",
            "src/record_abi.rs",
            "src/sample_abi.rs",
            "src/probe_abi.rs",
            "src/heap_abi.rs",
        ];
        let walker = ["walker_types.h"];
        write_header(&shared, &walker, &out.join("kernel_types.h"))?;
        write_header(
            &["src/branches/abi.rs"],
            &walker,
            &out.join("branch_types.h"),
        )?;

        build_preload(out)?;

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

fn build_preload(out: &Path) -> Result {
    watch("preload");
    write_header(&["src/heap_abi.rs"], &[], &out.join("preload_types.h"))?;
    // Before glibc 2.34, dlsym is in libdl. An empty one gives the name, and no symbol versions.
    let libdl = out.join("libdl.so");
    link_preload(&[], &["-Wl,-soname,libdl.so.2"], &libdl)?;
    let sources = ["sampling", "malloc", "new", "exec", "dlsym", "dlopen"]
        .map(|it| PathBuf::from(format!("preload/{it}.c")));
    let (inputs, headers) = (
        [&sources[..], &[libdl]].concat(),
        format!("-I{}", out.display()),
    );
    let own = &format!("-Ipreload/arch/{}", arch());
    let mut flags = vec![&headers[..], own];
    // libgcc's atomics need a symbol that only glibc has, so no program of musl's would start.
    flags.extend((arch() == "aarch64").then_some("-mno-outline-atomics"));
    link_preload(&inputs, &flags, &out.join("heap.so"))?;
    flags.push("-DRW_WITH_NEW");
    link_preload(&inputs, &flags, &out.join("heap-new.so"))
}
