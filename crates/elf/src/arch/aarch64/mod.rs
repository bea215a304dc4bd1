//! arm64.

mod instruction;
mod operands;
mod stg;
mod switches;

use object::elf::{self, RelocationType};
pub use yaxpeax_arm::armv8::a64::{Opcode, Operand, SizeCode};

pub use self::instruction::Instruction;
pub use self::operands::{Access, FP, LINK, Register, SP, fixed_addresses};
use super::{Abi, Relocation};

pub(super) const ABI: Abi = Abi {
    sp: SP as u16,
    pc: 32,
    link: Some(LINK as u16),
    preserved: &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29],
};

pub(super) fn relocation(kind: RelocationType) -> Option<Relocation> {
    match kind {
        elf::R_AARCH64_JUMP_SLOT | elf::R_AARCH64_GLOB_DAT => Some(Relocation::Import),
        elf::R_AARCH64_IRELATIVE => Some(Relocation::Resolved),
        _ => None,
    }
}
