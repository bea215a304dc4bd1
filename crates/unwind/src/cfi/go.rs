//! Rules from Go's function table (Go 1.18 on). Stripping leaves it, and unlike Go's CFI it marks
//! the functions that are outermost or that switch stacks.

use rootward_elf::go::{Function, Pclntab};
use rootward_elf::{ElfAddress, ElfFile};

use super::FUNCTION_LIMIT;
use super::span::{CodeMap, Fixed, Origin, Span};
use crate::arch::cfi::{GO_ENTRIES, go_rule};
use crate::rule::{RULE_INTERRUPTS_CALLER, RULE_UNKNOWN, Rule};

const FUNCTION_ROW_LIMIT: usize = 1 << 18;
/// A signal handler fakes the calls of these (`sigctxt.pushCall`), so their return address is the
/// instruction that the signal interrupted.
const CALLED_BY_SIGNAL: [&str; 3] = [
    "runtime.asyncPreempt",
    "runtime.sigpanic",
    "runtime.sigpanic0",
];

/// Whether Go's linker made the file, or put code in it.
pub fn is_go(file: &ElfFile) -> bool {
    let names = [".gopclntab", ".go.buildinfo", ".note.go.buildid"];
    names.iter().any(|name| file.section(name).is_some())
}

/// A function that was asked for by name.
pub struct FoundGoFunction {
    /// The index of its name.
    pub name: usize,
    /// Where it starts.
    pub address: ElfAddress,
    /// Its size in bytes.
    pub size: u64,
    /// Whether it was written in assembly.
    pub is_assembly: bool,
}

/// The functions that have one of these names, if the file is Go's.
pub fn find_go_functions(file: &ElfFile, names: &[&str]) -> Vec<FoundGoFunction> {
    let Some(table) = is_go(file).then(|| Pclntab::read(file)).flatten() else {
        return Vec::new();
    };
    let found = table.functions().filter_map(|(_, function)| {
        Some(FoundGoFunction {
            name: names.iter().position(|name| function.is_named(name))?,
            address: ElfAddress(function.address),
            size: function.size,
            is_assembly: function.is_assembly(),
        })
    });
    found.take(4 * names.len()).collect()
}

pub(super) struct GoFunctions(Pclntab);

impl GoFunctions {
    pub fn read(file: &ElfFile) -> Option<Self> {
        Pclntab::read(file).map(Self)
    }

    pub fn hash(&self, feed: &mut impl FnMut(&[u8])) {
        self.0.feed_hash(feed);
    }

    pub fn spans(&self, code: &CodeMap) -> Vec<Span> {
        let mut spans = Vec::new();
        let functions = self.0.functions().take(FUNCTION_LIMIT);
        for (index, function) in functions.filter(|(_, it)| it.frame_sizes().next().is_some()) {
            let fixed = fixed_rule(function);
            let origin = fixed.map_or(Origin::Go(index as u32), Origin::Fixed);
            let span = code.span(function.address, function.size, origin);
            if fixed == Some(Fixed::Signal) {
                spans.extend(span.and_then(|span| span.byte_before(Fixed::BeforeSignal)));
            }
            spans.extend(span);
        }
        spans
    }

    /// Visits a function's rows by address. What was visited is void if this gives `None`.
    pub fn visit_rows(&self, index: u32, mut visit: impl FnMut(u64, Rule)) -> Option<()> {
        let function = self.0.function(index as usize)?;
        let flags = match CALLED_BY_SIGNAL.iter().any(|name| function.is_named(name)) {
            true => RULE_INTERRUPTS_CALLER,
            false => 0,
        };
        let (mut runs, mut address) = (function.frame_sizes(), function.address);
        let mut first_size = 0;
        for (frame_size, end) in runs.by_ref().take(FUNCTION_ROW_LIMIT) {
            if first_size == 0 {
                first_size = frame_size;
            }
            let rule = go_rule(frame_size, first_size).map(|rule| Rule {
                flags: rule.flags | flags,
                ..rule
            });
            visit(address, rule.unwrap_or(Fixed::DeadEnd.rule()));
            address = function.address.checked_add(end)?;
        }
        visit(address, Rule::of_kind(RULE_UNKNOWN));
        runs.next().is_none().then_some(())
    }
}

/// What a function is, if its frame sizes do not lead to its caller.
fn fixed_rule(function: Function<'_>) -> Option<Fixed> {
    let is_any = |names: &[&str]| names.iter().any(|name| function.is_named(name));
    if is_any(&["runtime.sigreturn", "runtime.sigreturn__sigaction"]) && function.is_assembly() {
        Some(Fixed::Signal)
    } else if is_any(&["runtime.sigtramp"]) {
        // Outermost to Go's own tracebacks, but a signal frame lies beyond it.
        None
    } else if function.is_outermost() || is_any(&GO_ENTRIES) {
        Some(Fixed::Root)
    } else {
        function.writes_stack_pointer().then_some(Fixed::DeadEnd)
    }
}
