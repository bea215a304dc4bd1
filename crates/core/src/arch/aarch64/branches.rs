//! Branch instructions: their kinds and targets.

use rootward_elf::arch::aarch64::{Instruction, Opcode};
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

/// The addresses of data that it names. GCC's switches take that of a label, but read no table there.
pub(crate) fn addresses_in(instruction: &Instruction) -> impl Iterator<Item = u64> {
    let is_next_case = instruction.opcode == Opcode::ADR
        && instruction.target() == Some(instruction.address().wrapping_add(12));
    let is_data = only_goes_on(instruction) && instruction.opcode != Opcode::ADRP && !is_next_case;
    instruction.target().filter(|_| is_data).into_iter()
}
