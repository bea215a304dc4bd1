//! Turns a query into the steps for one probe's entry and return.

use rootward_elf::ValueKind;
use rootward_kernel::abi::{KEY_PROVISIONAL, KEY_RECORDED};
use rootward_kernel::probe_abi::{
    KEPT_SLOTS, LONGEST_STRING, MOST_STEPS, Operation, SLOT_CALL, SLOT_ENTRY, SLOT_FREE,
    SLOT_LABEL, SLOT_RETURN, SLOT_TIME, SLOT_WEIGHT, SLOTS, STRING_FACTOR, STRING_IN_KERNEL,
    STRING_IS_SHOWN, Step,
};
use syscalls::Errno;

use super::steps::{Steps, narrow};
use super::{Expression, Fault, Form, Node};
use crate::Error;
use crate::arch::Operand;
use crate::arch::arguments::{GO_STACK_TOP, GOROUTINE, PC, POPPED_BY_RETURN, RETURN_ADDRESS, SP};
use crate::modes::probe::Query;
use crate::modes::probe::fields::{Calls, Field, Scope, Source};
use crate::modes::probe::rounds::SKIP_STEPS;

/// Temporaries are taken from here down, and kept values from `SLOT_FREE` up.
const TOP: u8 = SLOTS - 1;
const ENTRY: usize = 0;
const RETURN: usize = 1;

/// A value's type, which is also how it is shown as a label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shown {
    Signed,
    /// It has fewer than 64 bits, which the field holds, so it compares like a signed value.
    Narrow(u8),
    Unsigned,
    Address,
    Text,
}

impl Shown {
    fn of(kind: ValueKind) -> Self {
        match kind {
            ValueKind::Integer {
                is_signed: true, ..
            } => Self::Signed,
            ValueKind::Integer { bytes: 8, .. } => Self::Unsigned,
            ValueKind::Integer { bytes, .. } => Self::Narrow(8 * bytes),
            _ => Self::Address,
        }
    }

    fn is_signed(self) -> bool {
        matches!(self, Self::Signed | Self::Narrow(_))
    }
}

/// One probe's programs.
pub(crate) struct Compiled {
    entry: Steps,
    /// If a hit is counted when its call returns.
    exit: Option<Steps>,
    pub(crate) label: Shown,
}

impl Compiled {
    pub(crate) fn waits_for_return(&self) -> bool {
        self.exit.is_some()
    }

    /// The program for an instruction that is the call's entry, its return, or both.
    pub(crate) fn program(&self, is_entry: bool, is_return: bool) -> Steps {
        let entry = is_entry.then_some(&self.entry);
        let parts = entry
            .into_iter()
            .chain(self.exit.as_ref().filter(|_| is_return));
        let mut steps = Steps(parts.flat_map(|it| it.0.clone()).collect());
        steps.act(Operation::Stop, 0);
        steps
    }
}

struct Compiler<'a> {
    scope: &'a Scope,
    programs: [Steps; 2],
    /// The next slot for a value that is kept from entry to return.
    kept: u8,
    lowest_temporary: u8,
    string_flags: u8,
}

pub(in crate::modes::probe) fn compile(query: &Query, scope: &Scope) -> Result<Compiled, Error> {
    let mut compiler = Compiler {
        scope,
        programs: Default::default(),
        kept: SLOT_FREE,
        lowest_temporary: TOP,
        string_flags: if scope.is_in_kernel {
            STRING_IN_KERNEL
        } else {
            0
        },
    };
    let is_late = query.expressions().any(|it| compiler.is_late(&it.root));
    let calls = scope
        .calls
        .filter(|_| is_late || query.slower_than.is_some());
    if calls.is_none() && query.slower_than.is_some() {
        return Err(Error::input(format!(
            "{} is a moment, and has no latency: probe a function, or a system call's sys_enter",
            scope.probe
        )));
    }
    let side = if calls.is_some() { RETURN } else { ENTRY };
    let is_in_user_code = matches!(calls, Some(Calls::User | Calls::Go)).into();
    if let Some(calls) = calls {
        identify_call(&mut compiler.programs, calls);
        compiler.programs[RETURN].act(Operation::EndCall, is_in_user_code);
    }
    if let Some(shortest) = query.slower_than {
        let (exit, ns) = (&mut compiler.programs[RETURN], shortest.as_nanos() as u64);
        exit.with(Operation::GreaterOrEqual, TOP, SLOT_TIME, ns);
        exit.require(TOP);
        exit.apply(Operation::Copy, SLOT_WEIGHT, SLOT_TIME);
    }
    if let Some(filter) = &query.filter {
        let side = if compiler.is_late(&filter.root) {
            side
        } else {
            ENTRY
        };
        if calls.is_some() && side == ENTRY {
            compiler.programs[ENTRY].act(Operation::ForgetCall, is_in_user_code);
        }
        compiler.whole(filter, side, Compiler::number)?;
        compiler.programs[side].require(TOP);
    }
    if let Some(weight) = &query.weight {
        let is_signed = compiler.whole(weight, side, Compiler::number)?.is_signed();
        // A negative value, such as an error number, weighs nothing.
        let steps = &mut compiler.programs[side];
        steps
            .with(Operation::GreaterOrEqual, SLOT_WEIGHT, TOP, 0)
            .is_signed = is_signed.into();
        steps.apply(Operation::Multiply, SLOT_WEIGHT, TOP);
    }
    let mut label = Shown::Signed;
    if let Some(by) = &query.label {
        compiler.string_flags |= STRING_IS_SHOWN;
        label = compiler.whole(by, side, Compiler::value)?;
        compiler.programs[side].apply(Operation::Copy, SLOT_LABEL, TOP);
    }
    compiler.programs[side].act(Operation::Count, query.slower_than.is_some().into());
    let [mut entry, exit] = compiler.programs;
    if calls.is_some() {
        entry.act(Operation::BeginCall, is_in_user_code);
    }
    let has_slots = compiler.kept <= compiler.lowest_temporary.min(SLOT_RETURN + KEPT_SLOTS);
    if !has_slots || SKIP_STEPS + entry.0.len() + exit.0.len() >= MOST_STEPS as usize {
        return Err(Error::input(
            "the expressions are too long or too deeply nested together: make them simpler",
        ));
    }
    let exit = calls.map(|_| exit);
    Ok(Compiled { entry, exit, label })
}

/// Sets the slots by which a return finds its entry.
fn identify_call(programs: &mut [Steps; 2], calls: Calls) {
    for (side, steps) in programs.iter_mut().enumerate() {
        match calls {
            // Both sides get the same context, which no other call under way has.
            Calls::Syscall { .. } | Calls::Fentry => {
                steps.with(Operation::ContextAddress, SLOT_CALL, 0, 0);
                continue;
            }
            Calls::Kprobe | Calls::User | Calls::Go => steps.fetch(SLOT_CALL, Operand::Word(SP)),
        };
        if side == ENTRY {
            steps.fetch(SLOT_ENTRY, Operand::Word(PC));
        }
        if calls != Calls::Kprobe {
            steps.fetch(SLOT_RETURN, RETURN_ADDRESS);
        } else if side == RETURN {
            steps.with(Operation::Subtract, SLOT_CALL, SLOT_CALL, POPPED_BY_RETURN);
        }
        // Go moves stacks, so it is the goroutine and the depth that stay the same.
        if calls == Calls::Go {
            steps.fetch(TOP, GO_STACK_TOP);
            steps.apply(Operation::Subtract, SLOT_CALL, TOP);
            steps.with(Operation::Multiply, SLOT_CALL, SLOT_CALL, STRING_FACTOR);
            steps.fetch(TOP, Operand::Word(GOROUTINE));
            steps.apply(Operation::Add, SLOT_CALL, TOP);
        }
    }
}

type Emit<'a> = fn(&mut Compiler<'a>, &Node, usize, u8) -> Result<Shown, Fault>;

impl<'a> Compiler<'a> {
    /// Leaves the expression's value in `TOP`.
    fn whole(&mut self, it: &Expression, side: usize, emit: Emit<'a>) -> Result<Shown, Error> {
        emit(self, &it.root, side, TOP).map_err(|fault| fault.shown_in(&it.text))
    }

    /// Whether it can be known only at the call's return. A system call's strings are read then,
    /// since by then the kernel has brought their pages in.
    fn is_late(&self, node: &Node) -> bool {
        node.has(&|form| match form {
            Form::Name(name) => self.scope.field(name).is_some_and(|it| it.is_result),
            Form::String(..) => self.scope.calls == Some(Calls::Syscall { comes_back: true }),
            _ => false,
        })
    }

    fn number(&mut self, node: &Node, side: usize, to: u8) -> Result<Shown, Fault> {
        match self.value(node, side, to)? {
            Shown::Text => Err(Fault(
                node.span.clone(),
                "this is a string, which can only be compared with another by == or !=".into(),
            )),
            number => Ok(number),
        }
    }

    fn value(&mut self, node: &Node, side: usize, to: u8) -> Result<Shown, Fault> {
        // One slot more is counted, for an indexed operand.
        self.lowest_temporary = self.lowest_temporary.min(to - 1);
        if to <= SLOT_FREE {
            return Err(Fault(node.span.clone(), "this is nested too deeply".into()));
        }
        if let Some(value) = constant(node) {
            self.programs[side].set(to, value);
            let is_large = matches!(node.form, Form::Number(it) if it > i64::MAX as u64);
            return Ok(if is_large {
                Shown::Unsigned
            } else {
                Shown::Signed
            });
        }
        if let Form::Text(text) = &node.form {
            self.programs[side].set(to, key_of_string(text));
            return Ok(Shown::Text);
        }
        if side == RETURN && !self.is_late(node) {
            let (shown, kept) = (self.value(node, ENTRY, TOP)?, self.kept);
            self.kept = (kept + 1).min(SLOTS);
            self.programs[ENTRY].apply(Operation::Copy, kept, TOP);
            self.programs[RETURN].apply(Operation::Copy, to, kept);
            return Ok(shown);
        }
        match &node.form {
            Form::Name(name) => self
                .name(name, side, to)
                .map_err(|it| Fault(node.span.clone(), it)),
            Form::Cast(kind, inner) => {
                self.number(inner, side, to)?;
                narrow(self.programs[side].apply(Operation::Copy, to, to), *kind);
                Ok(Shown::of(*kind))
            }
            Form::String(address, most) => {
                if self.value(address, side, to)? == Shown::Text {
                    return Ok(Shown::Text);
                }
                if let Some(most) = most {
                    self.number(most, side, to - 1)?;
                }
                let step = self.read_string(side, to, LONGEST_STRING, 0);
                step.b = if most.is_some() { to - 1 } else { step.b };
                Ok(Shown::Text)
            }
            Form::Binary(operation, left, right) => {
                self.binary(*operation, [left, right], side, to)
            }
            Form::Number(_) | Form::Text(_) => unreachable!("they are constants"),
        }
    }

    fn binary(
        &mut self,
        operation: Operation,
        [left, right]: [&Node; 2],
        side: usize,
        to: u8,
    ) -> Result<Shown, Fault> {
        use Operation::{Both, Either, Equal, Greater, GreaterOrEqual, Less, LessOrEqual, Unequal};
        let is_equality = matches!(operation, Equal | Unequal);
        let emit: Emit = if is_equality {
            Self::value
        } else {
            Self::number
        };
        let (a, b) = (
            emit(self, left, side, to)?,
            emit(self, right, side, to - 1)?,
        );
        let span = left.span.start..right.span.end;
        if (a == Shown::Text) != (b == Shown::Text) {
            let cause = "this compares a number with a string: str() reads a string at an address";
            return Err(Fault(span, cause.into()));
        }
        if operation == Less && constant(right) == Some(0) && a != Shown::Signed {
            let cause =
                "this is never true, as the value is unsigned: put (int) or (long) before it";
            return Err(Fault(span, cause.into()));
        }
        let steps = &mut self.programs[side];
        let step = match constant(right) {
            Some(mut value) => {
                // As in C, -1 equals an unsigned int's largest value.
                if let (Shown::Narrow(bits @ 32), true, ..0) = (a, is_equality, value as i64) {
                    value &= (1 << bits) - 1;
                }
                steps.0.pop();
                steps.with(operation, to, to, value)
            }
            None => steps.apply(operation, to, to - 1),
        };
        let is_signed = a.is_signed() && b.is_signed();
        step.is_signed = is_signed.into();
        Ok(match operation {
            Equal | Unequal | Less | LessOrEqual | Greater | GreaterOrEqual | Both | Either => {
                Shown::Signed
            }
            _ if is_signed => Shown::Signed,
            _ if a == Shown::Address => a,
            _ => Shown::Unsigned,
        })
    }

    fn read_string(&mut self, side: usize, to: u8, most: u32, flags: u8) -> &mut Step {
        let step = self.programs[side].with(Operation::String, to, to, most.into());
        step.flags = self.string_flags | flags;
        step
    }

    fn name(&mut self, name: &str, side: usize, to: u8) -> Result<Shown, String> {
        let steps = &mut self.programs[side];
        let Field { source, kind, .. } = self
            .scope
            .field(name)
            .ok_or_else(|| self.scope.lacks(name))?;
        let most = match *source {
            Source::Unavailable(why) => {
                return Err(format!("{name} of {} {why}", self.scope.probe));
            }
            Source::Task(operation) => {
                steps.with(operation, to, 0, 0);
                if operation != Operation::ThreadName {
                    return Ok(Shown::Signed);
                }
                LONGEST_STRING
            }
            Source::Operand(operand) => {
                let step = steps.fetch(to, operand);
                match *kind {
                    Some(kind) => narrow(step, kind),
                    None => _ = steps.with(Operation::GuessSign, to, to, 0),
                }
                return Ok(kind.map_or(Shown::Signed, Shown::of));
            }
            Source::Text { offset, size } => {
                steps.with(Operation::ContextAddress, to, 0, offset.into());
                size
            }
            // The field's low half is the text's offset in the record.
            Source::TextElsewhere(offset) => {
                narrow(
                    steps.fetch(to, Operand::Word(offset)),
                    ValueKind::integer(2, false),
                );
                steps.apply(Operation::ContextAddress, to, to);
                LONGEST_STRING
            }
        };
        self.read_string(side, to, most, STRING_IN_KERNEL);
        Ok(Shown::Text)
    }
}

/// The value of a number, an error's name, or the negation of either.
fn constant(node: &Node) -> Option<u64> {
    match &node.form {
        Form::Number(value) => Some(*value),
        Form::Name(name) if name.starts_with('E') => {
            (1..256).find(|&it| Errno::new(it as i32).name() == Some(name))
        }
        Form::Binary(Operation::Subtract, zero, value) if zero.form == Form::Number(0) => {
            constant(value).map(u64::wrapping_neg)
        }
        _ => None,
    }
}

/// As `rw_key_of_string` has it.
fn key_of_string(text: &[u8]) -> u64 {
    let hash = text.chunks(8).fold(STRING_FACTOR, |hash, part| {
        let mut word = [0; 8];
        word[..part.len()].copy_from_slice(part);
        let hash = (hash ^ u64::from_ne_bytes(word)).wrapping_mul(STRING_FACTOR);
        hash ^ hash >> 32
    });
    (hash | KEY_RECORDED) & !KEY_PROVISIONAL
}
