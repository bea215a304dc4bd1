//! Reads the code that the emulator generates, for the sizes of its frames and for its bounds.

use std::collections::BTreeMap;

use rootward_elf::flow::{Flow, Instruction as _, Recent};
use rootward_profile::BranchKind;

use super::arch::{frame_size_after, is_switch};
use crate::arch::Instruction;
use crate::arch::branches::kind_of;
use crate::runtimes::functions::{decode_bytes, jump_target};

const LONGEST_OPENING: u64 = 8;

/// A function's instructions. The first jumps over a byte of flags, and a call for breakpoints.
fn body(address: u64, code: &[u8]) -> Vec<Instruction> {
    let first = Instruction::decode_all(code, address).next();
    let skipped = first.and_then(|it| jump_target(&it)?.checked_sub(address));
    let skipped = skipped.filter(|&it| it <= LONGEST_OPENING).unwrap_or(0);
    decode_bytes(
        code.get(skipped as usize..).unwrap_or_default(),
        address + skipped,
    )
}

/// Where a module's jumps to the emulator's shared code start, given its last function. They follow
/// the call that is made if code runs off the module's end.
pub(super) fn stubs_start(address: u64, code: &[u8]) -> Option<u64> {
    let body = body(address, code);
    let last_call = body.iter().rfind(|it| kind_of(it) == BranchKind::Call);
    last_call.map(|it| it.end())
}

/// Where the size of a function's frame changes, with the new size in words.
///
/// Its branches lead forward, but for loops. So one pass in order has seen a jump to an instruction
/// before it gets there, and need not trust the way past a call that never returns.
pub(super) fn frame_sizes(address: u64, code: &[u8]) -> Vec<(u64, u32)> {
    let (mut at_targets, mut at_table) = (BTreeMap::new(), 0);
    let (mut sizes, mut size) = (Vec::<(u64, u32)>::new(), 0u32);
    for instruction in body(address, code) {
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
