//! The sizes of the frames of the code that the emulator generates.

use std::collections::BTreeMap;

use rootward_elf::flow::{Flow, Instruction as _, Recent};

use super::arch::{frame_size_after, is_switch};
use crate::runtimes::functions::{decode_bytes, jump_target};

/// Where the size of a function's frame changes, with the new size in words.
///
/// Its branches lead forward, but for loops. So one pass in order has seen a jump to an instruction
/// before it gets there, and need not trust the way past a call that never returns.
pub(super) fn frame_sizes(address: u64, code: &[u8]) -> Vec<(u64, u32)> {
    let (mut at_targets, mut at_table) = (BTreeMap::new(), 0);
    let (mut sizes, mut size) = (Vec::<(u64, u32)>::new(), 0u32);
    for instruction in decode_bytes(code, address) {
        size = at_targets.remove(&instruction.address()).unwrap_or(size);
        if sizes.last().is_none_or(|last| last.1 != size) {
            sizes.push((instruction.address(), size));
        }
        size = frame_size_after(&instruction, size);
        if let Some(target) = jump_target(&instruction) {
            at_targets.entry(target).or_insert(size);
        }
        match instruction.flow(Recent::default()) {
            Flow::IndirectJump | Flow::JumpThroughSlot(_) if is_switch(&instruction, size) => {
                at_table = size
            }
            Flow::IndirectJump | Flow::JumpThroughSlot(_) | Flow::Jump(_) | Flow::Return => {
                size = at_table
            }
            _ => {}
        }
    }
    sizes
}
