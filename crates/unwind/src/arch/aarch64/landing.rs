//! How libgcc's jump to an exception's landing pad shows in its CFI and its code.

use std::ops::Range;

use gimli::AArch64;
use rootward_elf::arch::aarch64::{Instruction, Opcode, SP};
use rootward_elf::flow::{Flow, Instruction as _, Recent};

use crate::cfi::section::Row;

/// `DW_CFA_restore` of x0 and of x1, which carry the exception. No other function saves them.
pub(crate) const MARK: &[u8] = &[0xc0, 0xc1];
/// In instructions.
const CALLS_APART: usize = 10;
const PATH_LIMIT: usize = 48;

/// Whether this row shows that the function makes that jump.
pub(crate) fn leads_to_landing(row: &Row<'_>) -> bool {
    row.columns.register(AArch64::X0).is_some()
}

/// The code of a function from the call that overwrites the registers to that jump. A debugger's
/// hook is called in between, and the epilogue may lie anywhere, shared with ordinary returns.
pub(crate) fn handover(code: &[Instruction], _epilogue: u64) -> Vec<Range<u64>> {
    let is_call = |index: &usize| code[*index].opcode == Opcode::BL;
    let calls = Vec::from_iter((0..code.len()).filter(is_call));
    let pairs = calls
        .windows(2)
        .filter(|pair| pair[1] - pair[0] <= CALLS_APART);
    let paths = pairs.filter_map(|pair| {
        let path = path_to_landing(code, pair[1] + 1)?;
        Some((pair[0]..=pair[1]).chain(path))
    });
    (paths
        .flatten()
        .map(|index| code[index].address()..code[index].end()))
    .collect()
}

/// The instructions from `index` on, if they lead to that jump with no call and no earlier choice.
/// The jump follows an `add sp, sp, xN`.
fn path_to_landing(code: &[Instruction], mut index: usize) -> Option<Vec<usize>> {
    let moves = |it: &Instruction| {
        it.opcode == Opcode::ADD && it.register(0) == Some(SP) && it.register(2).is_some()
    };
    let (mut path, mut has_moved) = (Vec::new(), false);
    while path.len() < PATH_LIMIT {
        let instruction = code.get(index)?;
        path.push(index);
        has_moved |= moves(instruction);
        index = match instruction.flow(Recent::default()) {
            Flow::Next => index + 1,
            // From GCC 14 on, an ordinary return branches around the jump.
            Flow::Branch(_) if code.get(index + 1).is_some_and(moves) => index + 1,
            Flow::Jump(to) => code
                .binary_search_by_key(&to.0, Instruction::address)
                .ok()?,
            Flow::IndirectJump | Flow::Return => return has_moved.then_some(path),
            _ => return None,
        };
    }
    None
}
