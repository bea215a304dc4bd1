//! All that this crate knows of the CPU that it runs on. Each architecture's folder has the same
//! files.

mod x86_64;

pub(crate) use rootward_elf::arch::NativeInstruction as Instruction;
pub(crate) use x86_64::*;
