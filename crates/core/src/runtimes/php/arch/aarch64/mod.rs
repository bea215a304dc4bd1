//! Offsets in PHP's structures, from the code that uses them.

use rootward_elf::arch::aarch64::{Instruction, SP, fixed_addresses};
use rootward_elf::flow::Instruction as _;

/// The offset of each word that a function loads: from the globals, or from any other pointer.
pub(crate) fn offsets_loaded(code: &[Instruction], globals: u64) -> Vec<u64> {
    let mut fixed = fixed_addresses(code).peekable();
    let offsets = code.iter().filter_map(|instruction| {
        let address = fixed.next_if(|it| it.0.address() == instruction.address());
        let load =
            (instruction.access()).filter(|it| it.is_load && it.size == 8 && it.base != SP)?;
        Some(address.map_or(load.offset as u64, |it| it.1.wrapping_sub(globals)))
    });
    offsets.collect()
}

/// The evaluator's frame is found by its frame pointer, so no offsets are needed.
pub(crate) fn frame(_code: &[Instruction]) -> (u32, u32) {
    (0, 0)
}
