//! Places the code that TurboFan puts after a function's body, such as its write barriers. That has
//! no positions of its own, so the table alone would give it the body's last.

use rootward_elf::flow::{Flow, Instruction as _, Recent};

use super::heap::Heap;
use super::tables::Positions;
use crate::runtimes::functions::decode_bytes;

/// No piece of such code is longer.
const LONGEST_PIECE: u64 = 256;

/// The offset whose position holds for an offset in the code at `start`. `None` if that is not
/// certain.
pub(super) fn origin(
    heap: Heap<'_>,
    start: u64,
    positions: &Positions,
    offset: u64,
) -> Option<u64> {
    let Some(last) = positions.last_start().filter(|&it| it < offset) else {
        return Some(offset);
    };
    let code = decode_bytes(&heap.memory.bytes(start, offset + LONGEST_PIECE)?, 0);
    let flows = || code.iter().map(|it| (it, it.flow(Recent::default())));
    let first_exit_after = |from: u64| {
        flows().find(|(it, flow)| {
            let goes_on = matches!(flow, Flow::Next | Flow::Branch(_) | Flow::Call(..));
            it.end() > from && !goes_on
        })
    };
    let body_end = first_exit_after(last).map_or(u64::MAX, |(it, _)| it.end());
    let entries = flows().filter_map(|(it, flow)| match flow {
        Flow::Branch(to) if it.end() <= body_end => Some((to.0, it.end())),
        _ => None,
    });
    let entries = entries.filter(|(to, _)| (body_end..=offset).contains(to));
    let Some((_, resumption)) = entries.max() else {
        return Some(offset);
    };
    // A piece ends by jumping back to just after the branch that leads to it.
    let returns_there = first_exit_after(offset)
        .is_some_and(|(_, flow)| matches!(flow, Flow::Jump(to) if to.0 == resumption));
    let branch = resumption - 1;
    let is_same = positions.at(branch as i64) == positions.at(offset as i64);
    (returns_there || is_same).then_some(branch)
}
