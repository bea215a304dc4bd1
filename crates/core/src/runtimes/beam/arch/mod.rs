//! What is read from the machine code of BEAM's emulator and of the code that it generates.

#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod native;

pub(super) use native::*;
