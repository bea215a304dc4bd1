//! Compiles the BPF program against libbpf's headers and `rootward.h`.

use std::env;
use std::error::Error;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/unfreed.bpf.c");
    let arch = env::var("CARGO_CFG_TARGET_ARCH")?;
    let kernel_arch = if arch == "aarch64" { "arm64" } else { "x86" };
    let status = Command::new(env::var("BPF_CLANG").unwrap_or("clang".into()))
        .args(["-target", "bpf", "-O2", "-g", "-Wall"])
        .arg(format!("-D__TARGET_ARCH_{kernel_arch}"))
        .args(["-I", &env::var("DEP_ROOTWARD_INCLUDE")?])
        .args(["-I", &env::var("DEP_BPF_INCLUDE")?])
        .args(["-idirafter", &format!("/usr/include/{arch}-linux-gnu")])
        .args(["-c", "src/unfreed.bpf.c", "-o"])
        .arg(env::var("OUT_DIR")? + "/unfreed.bpf.o")
        .status()?;
    status.success().then_some(()).ok_or("clang failed".into())
}
