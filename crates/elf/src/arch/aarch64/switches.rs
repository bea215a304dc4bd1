//! The shapes in which compilers jump through a table.

use yaxpeax_arm::armv8::a64::ShiftStyle;

use super::{Instruction, Opcode, Operand, Register};
use crate::flow::{Flow, JumpTable, Node, Targets};

/// How far before a jump to look for its bounds check, in instructions.
const NEAR: usize = 12;
/// An address is made of a page and an offset, and may have been copied.
const LONGEST_CHAIN: u32 = 4;
/// The conditions "unsigned higher", and "lower or same".
const HIGHER: u8 = 8;
const NOT_HIGHER: u8 = 9;

type Nodes<'a> = &'a [Node<Instruction>];

/// The nearest instruction that sets a register, and the nodes before that.
fn writer<'a>(
    before: Nodes<'a>,
    register: Register,
    spent: &mut usize,
) -> Option<(&'a Instruction, Nodes<'a>)> {
    // An epilogue on another path restores the register.
    let sets = |node: &Node<Instruction>| {
        node.instruction.written() >> register & 1 != 0
            && node.instruction.access().is_none_or(|it| it.count == 1)
    };
    let found = before.iter().rposition(sets);
    *spent += before.len() - found.unwrap_or(0);
    found.map(|index| (&before[index].instruction, &before[..index]))
}

fn address_in(mut before: Nodes, mut register: Register, spent: &mut usize) -> Option<u64> {
    let mut offset = 0i64;
    for _ in 0..LONGEST_CHAIN {
        let (instruction, earlier) = writer(before, register, spent)?;
        let Some((_, from, amount)) = instruction.sum() else {
            return Some(instruction.constant()?.1.wrapping_add_signed(offset));
        };
        (before, register, offset) = (earlier, from, offset + i64::from(amount));
    }
    None
}

/// The table that an indexed load reads, as if its entries were the targets.
fn table_read_by(load: &Instruction, before: Nodes, spent: &mut usize) -> Option<JumpTable> {
    let Operand::RegRegOffset(base, ..) = load.operands[1] else {
        return None;
    };
    let (width, is_signed) = match load.opcode {
        Opcode::LDR => (load.width(), false),
        Opcode::LDRB => (1, false),
        Opcode::LDRH => (2, false),
        Opcode::LDRSW => (4, true),
        _ => return None,
    };
    Some(JumpTable {
        width,
        is_signed,
        ..JumpTable::of_addresses(address_in(before, base as u8, spent)?)
    })
}

pub(super) fn targets(jump: &Instruction, before: Nodes, spent: &mut usize) -> Option<Targets> {
    let (last, before) = writer(before, jump.register(0)?, spent)?;
    let (style, shift) = match (last.opcode, last.operands[2]) {
        (Opcode::ADR, _) => return Some(Targets::Labels),
        (Opcode::LDR, _) => return table_read_by(last, before, spent).map(Targets::Table),
        (Opcode::ADD, Operand::RegShift(style, shift, ..)) => (style, shift),
        (Opcode::ADD, Operand::Register(..)) => (ShiftStyle::LSL, 0),
        _ => return None,
    };
    let index = writer(before, last.register(2)?, spent);
    let Some(table) = index.and_then(|(load, earlier)| table_read_by(load, earlier, spent)) else {
        // Assembly adds a count to a label, to enter one of several cases of equal size.
        let (base, _) = writer(before, last.register(1)?, spent)?;
        return (base.opcode == Opcode::ADR).then_some(Targets::Labels);
    };
    use ShiftStyle::{SXTB, SXTH, SXTW};
    Some(Targets::Table(JumpTable {
        origin: address_in(before, last.register(1)?, spent)?,
        is_signed: table.is_signed || matches!(style, SXTB | SXTH | SXTW),
        shift,
        ..table
    }))
}

/// The table's length, if `cmp index, #last; b.hi default` guards the jump.
pub(super) fn checked_count(before: Nodes) -> Option<u64> {
    let near = before.iter().rev().take(NEAR);
    let mut near = (near.skip_while(|node| node.flow == Flow::Next)).map(|node| &node.instruction);
    near.next()
        .filter(|guard| matches!(guard.opcode, Opcode::Bcc(HIGHER | NOT_HIGHER)))?;
    let last = near.find(|it| it.opcode == Opcode::SUBS)?.immediate(2)?;
    Some(last.saturating_add(1))
}
