//! The instructions of the evaluation function's prologue.

use rootward_elf::arch::x86_64::iced_x86::{Code, Instruction, Register};

/// Whether it stores a byte of zero at this offset in a structure.
pub(crate) fn clears_byte(instruction: &Instruction, offset: u32) -> bool {
    instruction.code() == Code::Mov_rm8_imm8
        && instruction.immediate8() == 0
        && instruction.memory_base() != Register::RSP
        && instruction.memory_displacement32() == offset
}
