//! The values that an expression can name at each kind of probe.

use rootward_elf::{Location, Parameter, Signature, ValueKind};
use rootward_kernel::probe_abi::Operation;
use rootward_kernel::{EventField, KernelTypes};

use crate::arch::Operand;
use crate::arch::arguments::{
    ARGUMENTS, GO_ARGUMENTS, RESULT, SYSCALL_ARGUMENTS, dwarf_register, stack_argument,
    usdt_operand,
};
use crate::support::suggestions;

/// How many arguments can be named beyond those in registers.
const STACK_ARGUMENTS: usize = 4;
const NO_INTEGER: &str = "is no integer, pointer or string";
const ALTERED: &str = "cannot be found, as the compiler has changed how the function is called: \
                       probe one that is not static";

/// How a call's return is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Calls {
    User,
    Go,
    Kprobe,
    Fentry,
    /// `comes_back` is false for one that leaves its program, such as `execve`.
    Syscall {
        comes_back: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Operand(Operand),
    /// The thread's ID, its process's or its name.
    Task(Operation),
    /// Characters in a tracepoint's record.
    Text {
        offset: u32,
        size: u32,
    },
    /// A `__data_loc` field, at this offset.
    TextElsewhere(u32),
    /// It exists and cannot be read. This ends the sentence that says so.
    Unavailable(&'static str),
}

#[derive(Clone, Debug)]
pub(super) struct Field {
    name: String,
    pub(super) source: Source,
    /// `None` if nothing describes it.
    pub(super) kind: Option<ValueKind>,
    /// Whether it is known only when the call returns.
    pub(super) is_result: bool,
}

/// What one probe offers.
#[derive(Clone, Debug)]
pub(super) struct Scope {
    pub(super) probe: String,
    /// `None` for a probe that marks a moment, and not a call.
    pub(super) calls: Option<Calls>,
    /// Whether its pointers may be the kernel's.
    pub(super) is_in_kernel: bool,
    fields: Vec<Field>,
}

impl Scope {
    fn new(probe: &str, calls: Option<Calls>, is_in_kernel: bool) -> Self {
        Self {
            probe: probe.into(),
            calls,
            is_in_kernel,
            fields: Vec::new(),
        }
    }

    pub(super) fn of_function(probe: &str, signature: Option<&Signature>, is_go: bool) -> Self {
        let calls = if is_go { Calls::Go } else { Calls::User };
        let mut scope = Self::new(probe, Some(calls), false);
        let places = match is_go {
            true => Vec::from(GO_ARGUMENTS.map(Operand::Word)),
            false => (ARGUMENTS.map(Operand::Word).into_iter())
                .chain((0..STACK_ARGUMENTS).map(stack_argument))
                .collect(),
        };
        // In C, a large result's address may be a hidden first argument.
        let is_shifted =
            !is_go && signature.is_some_and(|it| it.result == Some(ValueKind::Compound));
        scope.add_arguments(&places, signature, is_shifted);
        scope.with_result_of(signature)
    }

    pub(super) fn of_kprobe(probe: &str, signature: Option<&Signature>) -> Self {
        let mut scope = Self::new(probe, Some(Calls::Kprobe), true);
        scope.add_arguments(&ARGUMENTS.map(Operand::Word), signature, false);
        scope.with_result_of(signature)
    }

    /// The context of fentry, or with no `calls` of a raw tracepoint, is an array of its arguments.
    pub(super) fn of_array(
        probe: &str,
        signature: Option<&Signature>,
        calls: Option<Calls>,
    ) -> Self {
        let mut scope = Self::new(probe, calls, true);
        let count = signature.map_or(ARGUMENTS.len(), |it| it.parameters.len()) as u32;
        let places = Vec::from_iter((0..count).map(|index| Operand::Word(8 * index)));
        scope.add_arguments(&places, signature, false);
        if let Some(result @ Some(_)) = signature.map(|it| it.result).filter(|_| calls.is_some()) {
            scope.add_result(8 * count, result);
        }
        scope.with_task()
    }

    /// With no `calls`, it is the system call's exit. `declared` are its tracepoint's fields.
    pub(super) fn of_syscall(
        probe: &str,
        calls: Option<Calls>,
        declared: &[EventField],
        types: Option<&KernelTypes>,
    ) -> Self {
        let mut scope = Self::new(probe, calls, false);
        if calls.is_some() {
            // The record gives each argument eight bytes, so only its spelling tells its type.
            let parameters = declared.iter().map(|it| {
                let kind = types.and_then(|types| types.spelt(&it.spelling));
                Parameter::new(it.name.clone(), kind.unwrap_or(ValueKind::integer(8, true)))
            });
            let signature = Signature {
                parameters: parameters.collect(),
                ..Signature::default()
            };
            scope.add_arguments(
                &SYSCALL_ARGUMENTS.map(Operand::Word),
                Some(&signature),
                false,
            );
        }
        scope.add_result(RESULT, Some(ValueKind::integer(8, true)));
        scope
            .fields
            .extend(scope.fields.last().cloned().map(|result| Field {
                name: "args.ret".into(),
                ..result
            }));
        scope.with_task()
    }

    pub(super) fn of_trace_event(probe: &str, declared: &[EventField]) -> Self {
        let mut scope = Self::new(probe, None, true);
        for field in declared {
            let (offset, size) = (field.offset, field.size);
            let kind = match field.spelling.contains('*') {
                true => ValueKind::Pointer,
                false => ValueKind::integer(size.into(), field.is_signed),
            };
            let source = match &*field.spelling {
                "char[]" => Source::Text { offset, size },
                "__data_loc char[]" => Source::TextElsewhere(offset),
                other
                    if other.contains('[')
                        || other.starts_with("__") && other.contains("_loc ")
                        || kind == ValueKind::Compound =>
                {
                    Source::Unavailable(NO_INTEGER)
                }
                _ => Source::Operand(Operand::Word(offset)),
            };
            scope.add(format!("args.{}", field.name), source, Some(kind));
        }
        scope.with_task()
    }

    /// `arguments` is as the probe's note has it: a size, negative if signed, `@` and a place each.
    pub(super) fn of_usdt(probe: &str, arguments: &str) -> Self {
        const UNREADABLE: &str =
            "is a floating-point number or a global variable, which cannot be read";
        let mut scope = Self::new(probe, None, false);
        // A place in brackets may have spaces, after its commas and its operators.
        let mut depth = 0;
        let arguments = arguments.split(|c: char| {
            depth += i32::from(c == '[') - i32::from(c == ']');
            c.is_whitespace() && depth <= 0
        });
        for (index, argument) in arguments.filter(|it| !it.is_empty()).take(12).enumerate() {
            let (size, place) = argument.split_once('@').unwrap_or(("8", argument));
            let kind = (size.parse::<i8>().ok())
                .map(|it| ValueKind::integer(it.unsigned_abs().into(), it < 0));
            let operand =
                usdt_operand(place).filter(|_| kind.is_some_and(|it| it != ValueKind::Compound));
            let source = operand.map_or(Source::Unavailable(UNREADABLE), Source::Operand);
            scope.add(format!("arg{index}"), source, kind);
        }
        scope.with_task()
    }

    /// Lists a raw tracepoint's fields in messages, though naming one takes another hook.
    pub(super) fn mention(&mut self, declared: &[EventField]) {
        let names = declared.iter().map(|it| format!("args.{}", it.name));
        let fields = names.map(|name| Field {
            name,
            source: Source::Unavailable("needs tracefs"),
            kind: None,
            is_result: false,
        });
        self.fields.splice(..0, fields);
    }

    pub(super) fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|it| it.name == name)
    }

    /// The message for a name that is none of its fields.
    pub(super) fn lacks(&self, name: &str) -> String {
        let names = Vec::from_iter(self.fields.iter().map(|it| it.name.as_str()));
        let hint = suggestions(name, names.iter());
        let end = if hint.is_empty() { "." } else { "" };
        format!(
            "{} has no {name}{hint}{end} It has {}",
            self.probe,
            names.join(", ")
        )
    }

    fn add(&mut self, name: String, source: Source, kind: Option<ValueKind>) -> &mut Field {
        let index = self.fields.len();
        self.fields.push(Field {
            name,
            source,
            kind,
            is_result: false,
        });
        &mut self.fields[index]
    }

    /// `argN` is the Nth of `places`, which are those of integers and pointers.
    fn add_arguments(
        &mut self,
        places: &[Operand],
        signature: Option<&Signature>,
        is_shifted: bool,
    ) {
        let parameters = signature.map_or(&[][..], |it| &it.parameters);
        let sources = sources_of(parameters, if is_shifted { &[] } else { places });
        let placed = || parameters.iter().zip(sources.iter().copied());
        for (parameter, source) in placed().filter(|it| !it.0.name.is_empty()) {
            self.add(
                format!("args.{}", parameter.name),
                source,
                Some(parameter.kind),
            );
        }
        for (index, &place) in places.iter().enumerate() {
            let there = placed().find(|it| matches!(it.1, Source::Operand(at) if at == place));
            self.add(
                format!("arg{index}"),
                Source::Operand(place),
                there.map(|it| it.0.kind),
            );
        }
    }

    fn add_result(&mut self, offset: u32, kind: Option<ValueKind>) {
        let source = match kind {
            Some(ValueKind::Float) => Source::Unavailable(NO_INTEGER),
            _ => Source::Operand(Operand::Word(offset)),
        };
        let (kind, is_result) = (
            kind.filter(|it| *it != ValueKind::Compound),
            self.calls.is_some(),
        );
        self.add("retval".into(), source, kind).is_result = is_result;
    }

    fn with_result_of(mut self, signature: Option<&Signature>) -> Self {
        self.add_result(RESULT, signature.and_then(|it| it.result));
        if signature.is_some_and(|it| it.is_altered) {
            for field in &mut self.fields {
                field.source = Source::Unavailable(ALTERED);
            }
        }
        self.with_task()
    }

    fn with_task(mut self) -> Self {
        for (name, operation) in [
            ("pid", Operation::ProcessId),
            ("tid", Operation::ThreadId),
            ("comm", Operation::ThreadName),
        ] {
            self.add(name.into(), Source::Task(operation), None);
        }
        self
    }
}

/// A parameter is in the register that its description gives. With none, it takes the next of
/// `places`, unless it follows a struct or the description of another shows that they are not used
/// in order.
fn sources_of(parameters: &[Parameter], places: &[Operand]) -> Vec<Source> {
    let mut places = places.iter().copied();
    let in_order = Vec::from_iter(parameters.iter().map(|it| match it.kind {
        ValueKind::Float => None,
        ValueKind::Compound => places.by_ref().last().and(None),
        _ => places.next(),
    }));
    let stated = |it: &Parameter| match it.location {
        Location::Register(number) => dwarf_register(number),
        _ => None,
    };
    let pairs = || parameters.iter().zip(in_order.iter().copied());
    let is_in_order = pairs().all(|(it, place)| {
        stated(it)
            .zip(place)
            .is_none_or(|(one, other)| one == other)
    });
    let sources = pairs().map(|(it, place)| match (it.kind, it.location) {
        (ValueKind::Float | ValueKind::Compound, _) => Source::Unavailable(NO_INTEGER),
        (_, Location::Gone) => Source::Unavailable("has been optimised away"),
        _ => stated(it).or(place.filter(|_| is_in_order)).map_or(
            Source::Unavailable("has no known place: name its register, as in arg3"),
            Source::Operand,
        ),
    });
    sources.collect()
}
