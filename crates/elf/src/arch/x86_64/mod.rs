//! x86-64.

mod instruction;
mod stg;
mod switches;

pub use iced_x86::{self, Instruction};
use object::elf::{self, RelocationType};

use super::{Abi, Relocation};

pub(super) const ABI: Abi = Abi {
    sp: 7,
    pc: 16,
    link: None,
    preserved: &[3, 6, 12, 13, 14, 15],
};

/// The landing pad that an indirect branch's target starts with under CET.
pub const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];

pub(super) fn relocation(kind: RelocationType) -> Option<Relocation> {
    match kind {
        elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT => Some(Relocation::Import),
        elf::R_X86_64_IRELATIVE => Some(Relocation::Resolved),
        _ => None,
    }
}
