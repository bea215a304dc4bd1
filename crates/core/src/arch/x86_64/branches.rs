//! Branch instructions: their kinds and targets.

use rootward_elf::arch::x86_64::iced_x86::{FlowControl, Instruction, Mnemonic, OpKind};
use rootward_profile::BranchKind;

/// What sort of branch it is, or `Unknown` if it is none.
pub fn kind_of(instruction: &Instruction) -> BranchKind {
    match instruction.flow_control() {
        FlowControl::ConditionalBranch => BranchKind::Conditional,
        FlowControl::UnconditionalBranch => BranchKind::Jump,
        FlowControl::IndirectBranch => BranchKind::IndirectJump,
        FlowControl::IndirectCall => BranchKind::IndirectCall,
        FlowControl::Call if instruction.is_call_near() => BranchKind::Call,
        FlowControl::Return if instruction.mnemonic() == Mnemonic::Ret => BranchKind::Return,
        _ => BranchKind::Unknown,
    }
}

/// Whether control can only go on to the next instruction.
pub fn only_goes_on(instruction: &Instruction) -> bool {
    instruction.flow_control() == FlowControl::Next
}

/// Where a branch leads, if the instruction itself says.
pub fn direct_target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch_target())
}

/// The operands that may be addresses, leaving aside a branch's target.
pub(crate) fn addresses_in(instruction: &Instruction) -> impl Iterator<Item = u64> {
    /// Programs that are not position-independent are linked here or above.
    const LOWEST_FIXED_ADDRESS: u64 = 0x20_0000;
    let operands = (0..).zip(instruction.op_kinds());
    let values = operands.filter_map(|(index, kind)| match kind {
        OpKind::Memory => Some(instruction.memory_displacement64()),
        _ => instruction.try_immediate(index).ok(),
    });
    values.filter(|&value| value >= LOWEST_FIXED_ADDRESS || instruction.is_ip_rel_memory_operand())
}

/// A switch counts its targets from its table, which is data.
pub(crate) fn takes_switch_origin(_nodes: &[rootward_elf::flow::Node]) -> bool {
    false
}
