//! All that this crate knows of a CPU. Each architecture's folder has the same files.
//!
//! A file may come from another machine, so every architecture is always compiled in.

pub mod aarch64;
pub mod x86_64;

use std::marker::PhantomData;
use std::ops::Range;

use object::elf::{self, Machine, RelocationType};

use crate::flow::calls;
use crate::flow::stg::Reader;
use crate::flow::stg::position::Stg;
use crate::{ElfAddress, ElfFile};

/// An instruction of the CPU that rootward runs on.
#[cfg(target_arch = "x86_64")]
pub type NativeInstruction = x86_64::Instruction;
/// An instruction of the CPU that rootward runs on.
#[cfg(target_arch = "aarch64")]
pub type NativeInstruction = aarch64::Instruction;

/// The CPU that a file's code is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    /// x86-64.
    X86_64,
    /// arm64.
    Aarch64,
}

/// The registers that a calling convention gives a part to, by their DWARF numbers.
#[derive(Clone, Copy, Debug)]
pub struct Abi {
    /// The stack pointer.
    pub sp: u16,
    /// The pc, which follows the general registers.
    pub pc: u16,
    /// The register in which a call leaves its return address, unless it pushes that.
    pub link: Option<u16>,
    /// Those that a callee preserves.
    pub preserved: &'static [u16],
}

/// What the dynamic loader puts in a GOT slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relocation {
    /// The address of the relocation's symbol.
    Import,
    /// The result of the IFUNC resolver at the relocation's addend.
    Resolved,
}

impl Architecture {
    /// The one that rootward runs on.
    pub const NATIVE: Self = match cfg!(target_arch = "aarch64") {
        true => Self::Aarch64,
        false => Self::X86_64,
    };

    /// The one that has this many general registers, with the pc.
    pub fn with_registers(count: usize) -> Option<Self> {
        let all = [Self::X86_64, Self::Aarch64];
        all.into_iter()
            .find(|it| usize::from(it.abi().pc) + 1 == count)
    }

    /// Its calling convention on Linux.
    pub const fn abi(self) -> Abi {
        match self {
            Self::X86_64 => x86_64::ABI,
            Self::Aarch64 => aarch64::ABI,
        }
    }

    pub(crate) fn of(machine: Machine) -> Option<Self> {
        match machine {
            elf::EM_X86_64 => Some(Self::X86_64),
            elf::EM_AARCH64 => Some(Self::Aarch64),
            _ => None,
        }
    }

    /// What a type of relocation does, if it can fill a slot that calls go through.
    pub fn relocation(self, kind: RelocationType) -> Option<Relocation> {
        match self {
            Self::X86_64 => x86_64::relocation(kind),
            Self::Aarch64 => aarch64::relocation(kind),
        }
    }

    pub(crate) fn direct_calls(
        self,
        elf: &ElfFile,
        function: Range<ElfAddress>,
    ) -> Vec<(ElfAddress, ElfAddress)> {
        match self {
            Self::X86_64 => calls::find::<x86_64::Instruction>(elf, function),
            Self::Aarch64 => calls::find::<aarch64::Instruction>(elf, function),
        }
    }

    pub(crate) fn stg(self) -> &'static dyn Reader {
        match self {
            Self::X86_64 => &Stg::<x86_64::Instruction>(PhantomData),
            Self::Aarch64 => &Stg::<aarch64::Instruction>(PhantomData),
        }
    }
}
