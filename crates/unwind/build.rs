//! Turns the types that the walker shares with Rust into a C header, and compiles it for the host.

use std::process::ExitCode;

use rootward_build::{arch, export_folders, for_host, run, watch, with_arch, write_header};

fn main() -> ExitCode {
    run(|out| {
        let registers = format!("arch/{}/registers", arch());
        let shared = [&registers, "rule", "ending", "runtime_state", "state"];
        let shared = shared.map(|name| format!("src/{name}.rs"));
        write_header(&shared, &[], &out.join("walker_types.h"))?;

        watch("walker");
        let mut folders = with_arch("walker")?;
        folders.push(out.into());
        let mut build = for_host(&folders);
        build.file("walker/host.c").try_compile("rootward_walker")?;
        // The kernel crate compiles the same C for BPF, and runtimes' steps include a part of it.
        export_folders(&folders)
    })
}
