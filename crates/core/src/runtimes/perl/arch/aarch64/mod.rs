//! Offsets in Perl's structures, from the code that uses them.

use rootward_elf::arch::aarch64::Instruction;

/// `Perl_caller_cx` starts by loading `curstackinfo` from the interpreter, its first argument.
pub(crate) fn stack_info(code: &[Instruction]) -> Option<u32> {
    let mut accesses = code.iter().filter_map(Instruction::access);
    let load = accesses.find(|it| it.is_load && it.size == 8 && it.base == 0)?;
    load.offset.try_into().ok()
}
