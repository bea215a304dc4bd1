//! Converts one of gimli's CFI rows to the equivalent compact rule.

use gimli::{CfaRule, Operation, Register, RegisterRule, UnwindExpression};

use super::section::{Bytes, Row};
use crate::arch::cfi::{ENTRY_DEPTH, FP, PC, PRESERVED, SP};
use crate::rule::{
    RULE_COMPLEX, RULE_DEREF, RULE_DEREF_INDEXED, RULE_OFFSET, RULE_PLT, RULE_RETURNS_BY_REGISTER,
    RULE_ROOT, RULE_SAVES_FROM_BASE, RULE_SAVES_FROM_FRAME_POINTER, Rule, SAVED_LOST,
    SAVED_UNCHANGED,
};

/// The most operations in any DWARF expression that a rule can express.
const LONGEST_SHAPE: usize = 9;

pub(super) fn reduce(row: &Row<'_>) -> Rule {
    let returns = row.columns.register(row.return_column);
    if returns == Some(RegisterRule::Undefined) {
        return Rule::of_kind(RULE_ROOT);
    }
    // With no rule, a link register still holds the return address.
    let returns = returns.filter(|it| *it != RegisterRule::SameValue);
    let rule = simple_rule(
        row,
        returns.unwrap_or(RegisterRule::Register(row.return_column)),
    );
    rule.unwrap_or(Rule::of_kind(RULE_COMPLEX))
}

fn simple_rule(row: &Row<'_>, returns: RegisterRule<usize>) -> Option<Rule> {
    let mut rule = match row.columns.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => based(RULE_OFFSET, *register, *offset)?,
        CfaRule::Expression(expression) => cfa_shape(&operations(row, expression)?)?,
    };
    // What is added to an offset from the CFA.
    let mut shift = 0;
    if matches!(returns, RegisterRule::Offset(offset) if i16::try_from(offset).is_err())
        && rule.kind == RULE_OFFSET
    {
        (rule.flags, shift) = (RULE_SAVES_FROM_BASE, rule.cfa_offset.into());
    }
    match returns {
        RegisterRule::Offset(offset) => {
            rule.return_offset = offset.checked_add(shift)?.try_into().ok()?
        }
        RegisterRule::Register(register) if rule.kind != RULE_DEREF_INDEXED => {
            rule.flags |= RULE_RETURNS_BY_REGISTER;
            rule.other_register = integer_register(register)?;
        }
        _ => return None,
    }
    let mut saves_from_cfa = false;
    for (register, column) in row.columns.registers() {
        let Some(slot) = PRESERVED.iter().position(|preserved| preserved == register) else {
            if *register == SP && *column != RegisterRule::ValOffset(0) {
                return None;
            }
            continue;
        };
        rule.saved[slot] = match column {
            RegisterRule::SameValue => SAVED_UNCHANGED,
            RegisterRule::Register(other) if other == register => SAVED_UNCHANGED,
            RegisterRule::Undefined => SAVED_LOST,
            RegisterRule::Offset(offset) => {
                saves_from_cfa = true;
                slot_offset(offset.checked_add(shift)?)?
            }
            RegisterRule::Expression(expression) => match operations(row, expression)?[..] {
                [Op::Base(FP, offset)] => {
                    rule.flags |= RULE_SAVES_FROM_FRAME_POINTER;
                    slot_offset(offset)?
                }
                _ => return None,
            },
            _ => return None,
        };
    }
    let is_mixed =
        (saves_from_cfa || shift != 0) && rule.flags & RULE_SAVES_FROM_FRAME_POINTER != 0;
    (!is_mixed).then(|| mend_realigned(rule))
}

/// Corrects GCC's CFI for functions that realign the stack. It locates saved registers from the
/// frame pointer, even after the epilogue has restored that. The CFA shows where this is so: the
/// body loads it from memory, whereas the prologue and epilogue have it in a register.
fn mend_realigned(mut rule: Rule) -> Rule {
    if rule.kind == RULE_OFFSET && rule.flags & RULE_SAVES_FROM_FRAME_POINTER != 0 {
        let is_returning = (u16::from(rule.cfa_register), rule.cfa_offset) == (SP.0, ENTRY_DEPTH);
        rule.flags &= !RULE_SAVES_FROM_FRAME_POINTER;
        rule.saved = rule.saved.map(|saved| match saved {
            SAVED_UNCHANGED => saved,
            _ if is_returning && saved != SAVED_LOST => SAVED_UNCHANGED,
            _ => SAVED_LOST,
        });
    }
    rule
}

fn cfa_shape(operations: &[Op]) -> Option<Rule> {
    use Op::*;
    let (operations, addend) = match operations {
        [rest @ .., AddConstant(addend)] | [rest @ .., Constant(addend), Add] => (rest, *addend),
        rest => (rest, 0),
    };
    let cfa_addend = i16::try_from(addend).ok()?;
    Some(match *operations {
        [Base(register, offset)] => based(RULE_OFFSET, register, offset.checked_add(addend)?)?,
        [Base(register, offset), Deref] => Rule {
            cfa_addend,
            ..based(RULE_DEREF, register, offset)?
        },
        [
            Base(register, offset),
            Base(index, 0),
            Constant(8),
            Multiply,
            Add,
            Deref,
        ] => Rule {
            cfa_addend,
            other_register: integer_register(index)?,
            ..based(RULE_DEREF_INDEXED, register, offset)?
        },
        [
            Base(register, offset),
            Base(PC, 0),
            Constant(15),
            And,
            Constant(threshold @ 0..16),
            AtLeast,
            Constant(3),
            ShiftLeft,
            Add,
        ] if addend == 0 => Rule {
            cfa_addend: threshold as i16,
            ..based(RULE_PLT, register, offset)?
        },
        _ => return None,
    })
}

fn based(kind: u8, register: Register, offset: i64) -> Option<Rule> {
    Some(Rule {
        cfa_register: integer_register(register)?,
        cfa_offset: offset.try_into().ok()?,
        ..Rule::of_kind(kind)
    })
}

fn integer_register(register: Register) -> Option<u8> {
    (register.0 < PC.0).then_some(register.0 as u8)
}

fn slot_offset(offset: i64) -> Option<i16> {
    offset.try_into().ok().filter(|&offset| offset < SAVED_LOST)
}

/// The DWARF operations that the known shapes are made of.
#[derive(Clone, Copy)]
enum Op {
    Base(Register, i64),
    Constant(i64),
    AddConstant(i64),
    Deref,
    Add,
    Multiply,
    And,
    AtLeast,
    ShiftLeft,
}

fn operations(row: &Row<'_>, expression: &UnwindExpression<usize>) -> Option<Vec<Op>> {
    let operations = row.expression(expression)?.operations(row.encoding);
    let known = operations.map(|operation| known_operation(operation.ok()?));
    let known: Vec<Op> = known.take(LONGEST_SHAPE + 1).collect::<Option<_>>()?;
    (known.len() <= LONGEST_SHAPE).then_some(known)
}

fn known_operation(operation: Operation<Bytes<'_>>) -> Option<Op> {
    Some(match operation {
        Operation::RegisterOffset {
            register,
            offset,
            base_type: gimli::UnitOffset(0),
        } => Op::Base(register, offset),
        Operation::Deref {
            size: 8,
            space: false,
            base_type: gimli::UnitOffset(0),
        } => Op::Deref,
        Operation::UnsignedConstant { value } => Op::Constant(value as i64),
        Operation::SignedConstant { value } => Op::Constant(value),
        Operation::PlusConstant { value } => Op::AddConstant(value as i64),
        Operation::Plus => Op::Add,
        Operation::Mul => Op::Multiply,
        Operation::And => Op::And,
        Operation::Ge => Op::AtLeast,
        Operation::Shl => Op::ShiftLeft,
        _ => return None,
    })
}
