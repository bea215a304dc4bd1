//! Offsets in Perl's structures, from the code that uses them.

use rootward_elf::arch::x86_64::iced_x86::{Code, Instruction, Register};

/// `Perl_caller_cx` starts by loading `curstackinfo` from the interpreter, its first argument.
pub(crate) fn stack_info(code: &[Instruction]) -> Option<u32> {
    let is_it =
        |it: &&Instruction| it.code() == Code::Mov_r64_rm64 && it.memory_base() == Register::RDI;
    Some(code.iter().find(is_it)?.memory_displacement32())
}
