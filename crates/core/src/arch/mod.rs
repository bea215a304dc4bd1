//! All that this crate knows of the CPU that it runs on. Each architecture's folder has the same
//! files.

#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod native;

pub(crate) use native::*;
pub(crate) use rootward_elf::arch::NativeInstruction as Instruction;

/// Where a probe finds a value. A word is given by its offset in the hook's context, which for a
/// register is the kernel's `pt_regs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operand {
    Constant(i64),
    Word(u32),
    /// In the target, at `base + index * scale + displacement`.
    Memory {
        base: u32,
        index: Option<(u32, u8)>,
        displacement: i64,
    },
}

impl Operand {
    pub(crate) const fn at(base: u32, displacement: i64) -> Self {
        Self::Memory {
            base,
            index: None,
            displacement,
        }
    }
}
