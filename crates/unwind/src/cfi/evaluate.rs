//! Unwinds one frame by the full DWARF rules, for rows that no
//! [`Rule`](crate::rule::Rule) can express.

use gimli::{
    CfaRule, EvaluationResult, Location, Piece, Register, RegisterRule, UnwindExpression, Value,
};

use rootward_elf::Abi;

use super::section::Row;

/// Bounds the evaluation of a DWARF expression, which can loop.
const OPERATION_LIMIT: u32 = 1000;

type Registers = [Option<u64>];

pub(super) fn step(
    row: &Row<'_>,
    abi: &Abi,
    registers: &Registers,
    read: &mut dyn FnMut(u64) -> Option<u64>,
) -> Option<Vec<Option<u64>>> {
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
    let general = (0..abi.pc).map(Register);
    let mut caller = Vec::from_iter(
        general.map(|register| match row.columns.register(register) {
            _ if Some(register.0) == abi.link => None,
            None | Some(RegisterRule::SameValue) if register.0 == abi.sp => Some(cfa),
            None if abi.preserved.contains(&register.0) => frame.register(register),
            None => None,
            Some(column) => frame.restore(register, column, cfa),
        }),
    );
    let in_link = (abi.link == Some(row.return_column.0)).then_some(RegisterRule::SameValue);
    let returns = row.columns.register(row.return_column).or(in_link)?;
    caller.push(Some(frame.restore(row.return_column, returns, cfa)?));
    caller[usize::from(abi.sp)].map(|_| caller)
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
