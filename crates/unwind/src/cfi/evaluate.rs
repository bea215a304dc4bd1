//! Unwinds one frame by the full DWARF rules, for rows that no
//! [`Rule`](crate::rule::Rule) can express.

use gimli::{
    CfaRule, EvaluationResult, Location, Piece, Register, RegisterRule, UnwindExpression, Value,
};

use super::section::Row;
use crate::arch::cfi::{PC, PRESERVED, SP};
use crate::arch::registers::REGISTER_COUNT;

/// Bounds the evaluation of a DWARF expression, which can loop.
const OPERATION_LIMIT: u32 = 1000;

type Registers = [Option<u64>; REGISTER_COUNT];

pub(super) fn step(
    row: &Row<'_>,
    registers: &Registers,
    read: &mut dyn FnMut(u64) -> Option<u64>,
) -> Option<Registers> {
    let mut frame = Frame {
        row,
        registers,
        read,
    };
    let cfa = match row.columns.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            frame.register(*register)?.wrapping_add_signed(*offset)
        }
        CfaRule::Expression(expression) => frame.compute(expression, None)?,
    };
    let mut caller = [None; REGISTER_COUNT];
    for register in (0..PC.0).map(Register) {
        caller[usize::from(register.0)] = match row.columns.register(register) {
            None | Some(RegisterRule::SameValue) if register == SP => Some(cfa),
            None if PRESERVED.contains(&register) => frame.register(register),
            None => None,
            Some(column) => frame.restore(register, column, cfa),
        };
    }
    let returns = row.columns.register(row.return_column)?;
    caller[usize::from(PC.0)] = Some(frame.restore(row.return_column, returns, cfa)?);
    caller[usize::from(SP.0)].map(|_| caller)
}

struct Frame<'a> {
    row: &'a Row<'a>,
    registers: &'a Registers,
    read: &'a mut dyn FnMut(u64) -> Option<u64>,
}

impl Frame<'_> {
    fn register(&self, register: Register) -> Option<u64> {
        *self.registers.get(usize::from(register.0))?
    }

    fn restore(&mut self, register: Register, rule: RegisterRule<usize>, cfa: u64) -> Option<u64> {
        match rule {
            RegisterRule::Undefined | RegisterRule::Architectural => None,
            RegisterRule::SameValue => self.register(register),
            RegisterRule::Register(other) => self.register(other),
            RegisterRule::Constant(value) => Some(value),
            RegisterRule::Offset(offset) => (self.read)(cfa.wrapping_add_signed(offset)),
            RegisterRule::ValOffset(offset) => Some(cfa.wrapping_add_signed(offset)),
            RegisterRule::ValExpression(expression) => self.compute(&expression, Some(cfa)),
            RegisterRule::Expression(expression) => {
                let address = self.compute(&expression, Some(cfa))?;
                (self.read)(address)
            }
        }
    }

    fn compute(&mut self, expression: &UnwindExpression<usize>, cfa: Option<u64>) -> Option<u64> {
        let row = self.row;
        let mut evaluation = row.expression(expression)?.evaluation(row.encoding);
        evaluation.set_max_iterations(OPERATION_LIMIT);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register)?))
                }
                EvaluationResult::RequiresMemory {
                    address,
                    size: size @ 1..=8,
                    ..
                } => {
                    let value = (self.read)(address)? & (u64::MAX >> (64 - 8 * u32::from(size)));
                    evaluation.resume_with_memory(Value::Generic(value))
                }
                _ => return None,
            };
        }
        match evaluation.as_result() {
            [
                Piece {
                    location: Location::Address { address },
                    ..
                },
            ] => Some(*address),
            _ => None,
        }
    }
}
