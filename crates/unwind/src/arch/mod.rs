//! All that this crate knows of the CPU that it runs on. Each architecture's folder has the same
//! files.

#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod native;

pub(crate) use native::*;
