//! What the emulator's code gives away, and the sizes of the frames of the code that it generates.

use std::collections::BTreeMap;

use rootward_elf::arch::x86_64::iced_x86::{
    Code, Decoder, FlowControl, Instruction, Mnemonic, Register,
};

use crate::arch::functions::jump_target;

/// The registers that calls preserve, with their numbers in DWARF.
const PRESERVED: [(Register, u64); 6] = [
    (Register::RBX, 3),
    (Register::RBP, 6),
    (Register::R12, 12),
    (Register::R13, 13),
    (Register::R14, 14),
    (Register::R15, 15),
];

/// From `enif_get_atom_length`: the ELF address of the pointer to the atom table's segments.
pub(crate) fn atom_segments(code: &[Instruction]) -> Option<u64> {
    let first = code
        .iter()
        .position(Instruction::is_ip_rel_memory_operand)?;
    let (load, address) = (&code[first], code[first].ip_rel_memory_address());
    if load.mnemonic() != Mnemonic::Lea {
        return Some(address);
    }
    let mut rest = code[first + 1..].iter();
    let field = rest.find(|it| it.memory_base() == load.op0_register())?;
    Some(address.wrapping_add(field.memory_displacement64()))
}

/// The calls of these functions, each with the register that its second argument was copied from.
pub(crate) fn calls(code: &[Instruction], callees: &[u64]) -> Vec<(u64, u64)> {
    let calls = code.windows(5).filter_map(|run| {
        let call = &run[4];
        let mut copies = run.iter().rev();
        let copy = copies.find(|it| it.op0_register() == Register::RSI)?;
        let (_, number) = PRESERVED.iter().find(|it| it.0 == copy.op1_register())?;
        let is_wanted = call.is_call_near() && callees.contains(&call.near_branch_target());
        is_wanted.then_some((call.next_ip() - 1, *number))
    });
    calls.collect()
}

/// Where the size of a function's frame changes, with the new size in words.
///
/// Its branches lead forward, but for loops. So one pass in order has seen a jump to an instruction
/// before it gets there, and need not trust the way past a call that never returns.
pub(crate) fn frame_sizes(address: u64, code: &[u8]) -> Vec<(u64, u32)> {
    let (mut at_targets, mut at_table) = (BTreeMap::new(), 0);
    let (mut sizes, mut size) = (Vec::<(u64, u32)>::new(), 0u32);
    for instruction in Decoder::with_ip(64, code, address, 0) {
        size = at_targets.remove(&instruction.ip()).unwrap_or(size);
        if sizes.last().is_none_or(|last| last.1 != size) {
            sizes.push((instruction.ip(), size));
        }
        let amount = || (instruction.immediate(1) / 8) as u32;
        size = match (instruction.code(), instruction.op0_register()) {
            (Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32, Register::RSP) => {
                size.saturating_add(amount())
            }
            (Code::Add_rm64_imm8 | Code::Add_rm64_imm32, Register::RSP) => {
                size.saturating_sub(amount())
            }
            (Code::Push_r64, _) => size.saturating_add(1),
            (Code::Pop_r64, _) => size.saturating_sub(1),
            (Code::Leaveq, _) => 0,
            _ => size,
        };
        if let Some(target) = jump_target(&instruction) {
            at_targets.entry(target).or_insert(size);
        }
        // A call to another module is indexed by r12. Any other such jump is through a table.
        let flow = instruction.flow_control();
        if flow == FlowControl::IndirectBranch && instruction.memory_index() != Register::R12 {
            at_table = size;
        }
        use FlowControl::{IndirectBranch, Return, UnconditionalBranch};
        if matches!(flow, IndirectBranch | Return | UnconditionalBranch) {
            size = at_table;
        }
    }
    sizes
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_jump_gives_the_size_after_a_call_that_does_not_return() {
        // jne 11; sub rsp, 16; call; 11: sub rsp, 8; add rsp, 8; ret
        let code = b"\x75\x09\x48\x83\xec\x10\xe8\0\0\0\0\x48\x83\xec\x08\x48\x83\xc4\x08\xc3";
        let sizes = [(0, 0), (6, 2), (11, 0), (15, 1), (19, 0)];
        assert_eq!(super::frame_sizes(0, code), sizes);
    }
}
