//! All that this crate knows of the CPU that it runs on. Each architecture's folder has the same
//! files.

#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod native;

// A perf.data may come from another machine, so these are always compiled in.
#[path = "aarch64/libc.rs"]
mod aarch64_libc;
#[path = "x86_64/libc.rs"]
mod x86_64_libc;

pub(crate) use native::*;
use rootward_elf::Architecture;

use crate::cfi::libc::Signatures;

pub(crate) fn libc_signatures(architecture: Architecture) -> &'static Signatures {
    match architecture {
        Architecture::Aarch64 => &aarch64_libc::SIGNATURES,
        Architecture::X86_64 => &x86_64_libc::SIGNATURES,
    }
}
