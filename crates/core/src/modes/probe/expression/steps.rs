//! Writes the steps that BPF interprets at a probe.

use rootward_elf::ValueKind;
use rootward_kernel::probe_abi::{Operation, SLOT_CONSTANT, Step};

use crate::arch::Operand;

/// A program, or a part of one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Steps(pub(crate) Vec<Step>);

impl Steps {
    /// `to = a OPERATION constant`, on unsigned words.
    pub(crate) fn with(&mut self, operation: Operation, to: u8, a: u8, constant: u64) -> &mut Step {
        let index = self.0.len();
        self.0.push(Step {
            constant,
            operation,
            to,
            a,
            b: SLOT_CONSTANT,
            unused_bits: 0,
            is_signed: 0,
            flags: 0,
            padding: 0,
        });
        &mut self.0[index]
    }

    /// `to = to OPERATION b`.
    pub(crate) fn apply(&mut self, operation: Operation, to: u8, b: u8) -> &mut Step {
        let step = self.with(operation, to, to, 0);
        step.b = b;
        step
    }

    pub(crate) fn set(&mut self, to: u8, constant: u64) {
        self.with(Operation::Copy, to, 0, constant);
    }

    /// A step that has no result.
    pub(crate) fn act(&mut self, operation: Operation, constant: u64) {
        self.with(operation, 0, 0, constant);
    }

    pub(crate) fn require(&mut self, slot: u8) {
        self.with(Operation::Require, 0, slot, 0);
    }

    /// Loads a value. An indexed operand also overwrites the slot before `to`.
    pub(crate) fn fetch(&mut self, to: u8, operand: Operand) -> &mut Step {
        match operand {
            Operand::Constant(value) => self.with(Operation::Copy, to, 0, value as u64),
            Operand::Word(offset) => self.with(Operation::Context, to, 0, offset.into()),
            Operand::Memory {
                base,
                index,
                displacement,
            } => {
                self.fetch(to, Operand::Word(base));
                if let Some((index, scale)) = index {
                    self.fetch(to - 1, Operand::Word(index));
                    self.with(Operation::Multiply, to - 1, to - 1, scale.into());
                    self.apply(Operation::Add, to, to - 1);
                }
                self.with(Operation::Read, to, to, displacement as u64)
            }
        }
    }
}

/// Makes a step's result a value of this type.
pub(super) fn narrow(step: &mut Step, kind: ValueKind) {
    if let ValueKind::Integer { bytes, is_signed } = kind {
        (step.unused_bits, step.is_signed) = (64 - 8 * bytes, is_signed.into());
    }
}
