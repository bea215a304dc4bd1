//! The shapes of arm64's stubs.

use rootward_elf::arch::aarch64::{Instruction, Opcode, fixed_addresses};
use rootward_elf::flow::Instruction as _;

use super::Callee;

/// The PLT's first entry is the longest.
const LONGEST_STUB: usize = 8;

/// A stub loads its slot and jumps, with a landing pad and a check of the signature if need be.
pub(super) fn plt_stub(code: &[u8], address: u64) -> (usize, Option<Callee>) {
    let mut stub = Vec::from_iter(Instruction::decode_all(code, address).take(LONGEST_STUB));
    let Some(jump) = stub.iter().position(|it| it.opcode == Opcode::BR) else {
        return (4, None);
    };
    let padding = stub[jump + 1..].iter().take_while(|it| it.is_nop());
    stub.truncate(jump + 1 + padding.count());
    let slot = fixed_addresses(&stub).find(|(it, _)| it.opcode == Opcode::LDR);
    (4 * stub.len(), slot.map(|(_, slot)| Callee::Slot(slot)))
}

pub(super) fn lone_jump(code: &[u8]) -> Option<i64> {
    let mut body = Instruction::decode_all(code, 0).skip_while(Instruction::is_hint);
    let jump = body.next().filter(|it| it.opcode == Opcode::B)?;
    let distance = jump.target()?.wrapping_sub(jump.end()).cast_signed();
    (jump.end() == code.len() as u64).then_some(distance)
}
