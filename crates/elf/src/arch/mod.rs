//! All that this crate knows of a CPU. Each architecture's folder has the same files.
//!
//! A file may come from another machine, so every architecture is always compiled in.

pub mod x86_64;

use std::ops::Range;

use object::elf::{self, Machine, RelocationType};

use crate::flow::calls;
use crate::flow::stg::Reader;
use crate::{ElfAddress, ElfFile};

/// An instruction of the CPU that rootward runs on.
pub type NativeInstruction = x86_64::Instruction;

/// The CPU that a file's code is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    /// x86-64.
    X86_64,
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
    pub(crate) fn of(machine: Machine) -> Option<Self> {
        match machine {
            elf::EM_X86_64 => Some(Self::X86_64),
            _ => None,
        }
    }

    /// What a type of relocation does, if it can fill a slot that calls go through.
    pub fn relocation(self, kind: RelocationType) -> Option<Relocation> {
        match self {
            Self::X86_64 => x86_64::relocation(kind),
        }
    }

    pub(crate) fn direct_calls(
        self,
        elf: &ElfFile,
        function: Range<ElfAddress>,
    ) -> Vec<(ElfAddress, ElfAddress)> {
        match self {
            Self::X86_64 => calls::find::<x86_64::Instruction>(elf, function),
        }
    }

    pub(crate) fn stg(self) -> &'static dyn Reader {
        match self {
            Self::X86_64 => &x86_64::stg::Stg,
        }
    }
}
