//! Branch instructions: their kinds and targets.

use rootward_elf::arch::aarch64::{Instruction, Opcode, Operand};
use rootward_elf::flow::Node;
use rootward_elf::flow::{Flow, Instruction as _, Recent};
use rootward_profile::BranchKind;

/// What sort of branch it is, or `Unknown` if it is none.
pub fn kind_of(instruction: &Instruction) -> BranchKind {
    match instruction.flow(Recent::default()) {
        Flow::Branch(_) => BranchKind::Conditional,
        Flow::Jump(_) => BranchKind::Jump,
        Flow::IndirectJump | Flow::JumpThroughSlot(_) => BranchKind::IndirectJump,
        Flow::Call(None, _) => BranchKind::IndirectCall,
        Flow::Call(..) => BranchKind::Call,
        Flow::Return => BranchKind::Return,
        Flow::Next | Flow::SystemCall(_) | Flow::Trap => BranchKind::Unknown,
    }
}

/// Whether control can only go on to the next instruction.
pub fn only_goes_on(instruction: &Instruction) -> bool {
    instruction.flow(Recent::default()) == Flow::Next
}

/// Where a branch leads, if the instruction itself says.
pub fn direct_target(instruction: &Instruction) -> Option<u64> {
    instruction.target().filter(|_| !only_goes_on(instruction))
}

/// The addresses of data that it names.
pub(crate) fn addresses_in(instruction: &Instruction) -> impl Iterator<Item = u64> {
    let is_data = only_goes_on(instruction) && instruction.opcode != Opcode::ADRP;
    instruction.target().filter(|_| is_data).into_iter()
}

/// Whether the first node takes the address of the label that a switch counts its targets from. Its
/// table is then elsewhere.
pub(crate) fn takes_switch_origin(nodes: &[Node]) -> bool {
    let [first, rest @ ..] = nodes else {
        return false;
    };
    let Some(jump) = rest
        .iter()
        .take(3)
        .position(|it| it.flow == Flow::IndirectJump)
    else {
        return false;
    };
    let is_read = |node: &Node| {
        matches!(node.instruction.operands[1], Operand::RegRegOffset(base, ..)
            if Some(base as u8) == first.instruction.register(0))
    };
    first.instruction.opcode == Opcode::ADR && !rest[..jump].iter().any(is_read)
}
