//! The instructions of the evaluation function's prologue.

use rootward_elf::arch::aarch64::{Instruction, SP};

/// Whether it stores a byte of zero at this offset in a structure.
pub(crate) fn clears_byte(instruction: &Instruction, offset: u32) -> bool {
    instruction.access().is_some_and(|it| {
        let is_clearing = !it.is_load && it.size == 1 && it.registers[0].is_none();
        is_clearing && it.base != SP && it.offset.cast_unsigned() == offset
    })
}
