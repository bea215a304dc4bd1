//! The shapes in which compilers jump through a table.

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use crate::ElfAddress;
use crate::flow::{Instruction as _, JumpTable, Node, Targets};

/// How far before a jump to look for the load of its target and its bounds check, in instructions.
const NEAR: usize = 12;

pub(super) fn targets(
    jump: &Instruction,
    before: &[Node<Instruction>],
    spent: &mut usize,
) -> Option<Targets> {
    // The nearest instruction before `end` that computes the register.
    let mut writer = |register: Register, end: usize| {
        let found = before[..end].iter().rposition(|node| {
            use Mnemonic::{Cmp, Jmp, Pop, Push, Test};
            node.instruction.op0_register().full_register() == register
                && !matches!(node.instruction.mnemonic(), Cmp | Jmp | Pop | Push | Test)
        });
        *spent += end - found.unwrap_or(0);
        found.map(|index| (index, &before[index].instruction))
    };
    let (index, load) = match jump.op0_register() {
        Register::None => (before.len(), jump),
        register => match writer(register, before.len())? {
            (_, lea) if address_taken(lea).is_some() => return Some(Targets::Labels),
            (index, _) if before.len() - index > NEAR => return None,
            (index, mov) if mov.mnemonic() == Mnemonic::Mov => (index, mov),
            (index, sum) if matches!(sum.mnemonic(), Mnemonic::Add | Mnemonic::Lea) => {
                let mut near = (index.saturating_sub(NEAR)..index).rev();
                let index = near.find(|&i| before[i].instruction.mnemonic() == Mnemonic::Movsxd)?;
                (index, &before[index].instruction)
            }
            _ => return None,
        },
    };
    let base = match load.memory_base() {
        _ if load.memory_index() == Register::None => return None,
        Register::None => 0,
        register => address_taken(writer(register, index)?.1)?.0,
    };
    let offset = load.memory_displacement64();
    Some(Targets::Table(
        match (load.mnemonic(), load.memory_index_scale()) {
            (Mnemonic::Movsxd, 4) if offset == 0 => JumpTable::of_distances(base),
            (Mnemonic::Mov | Mnemonic::Jmp, 8) => {
                JumpTable::of_addresses(base.wrapping_add(offset))
            }
            _ => return None,
        },
    ))
}

pub(super) fn address_taken(instruction: &Instruction) -> Option<ElfAddress> {
    instruction
        .slot()
        .filter(|_| instruction.mnemonic() == Mnemonic::Lea)
}

/// The table's length, if `cmp $last, index; ja default` guards the jump.
pub(super) fn checked_count(before: &[Node<Instruction>]) -> Option<u64> {
    let near = before.iter().rev().take(NEAR).map(|node| &node.instruction);
    let mut near = near.skip_while(|instruction| instruction.flow_control() == FlowControl::Next);
    near.next()
        .filter(|guard| guard.mnemonic() == Mnemonic::Ja)?;
    let compare = near.find(|instruction| instruction.rflags_modified() != 0)?;
    let last = compare.try_immediate(1).ok()?;
    (compare.mnemonic() == Mnemonic::Cmp).then_some(last.saturating_add(1))
}
