//! Registers as CFI numbers them, and the frames that the ABIs lay out.

use gimli::{Register, X86_64};

use crate::rule::{RULE_OFFSET, Rule, SAVED_COUNT, SAVED_LOST};

pub(crate) const SP: Register = X86_64::RSP;
pub(crate) const FP: Register = X86_64::RBP;
/// The general registers are those before it.
pub(crate) const PC: Register = X86_64::RA;
/// The registers that a callee preserves, in the order of [`Rule::saved`].
pub(crate) const PRESERVED: [Register; SAVED_COUNT] = [
    X86_64::RBX,
    X86_64::RBP,
    X86_64::R12,
    X86_64::R13,
    X86_64::R14,
    X86_64::R15,
];
/// The frame pointer's index in [`Rule::saved`].
pub(crate) const SAVED_FP: usize = 1;

/// How far the CFA lies above the stack pointer at a function's entry.
pub(crate) const ENTRY_DEPTH: i32 = 8;
/// Where a call leaves the return address, in bytes from the CFA.
pub(crate) const RETURN_OFFSET: i16 = -8;

/// The entry points of a Go program, which its table does not mark as outermost.
pub(crate) const GO_ENTRIES: [&str; 2] = ["_rt0_amd64", "_rt0_amd64_linux"];

/// The rule for a frame size from Go's table. Go preserves no register but the frame pointer, and
/// no Go frame needs that to find its caller.
pub(crate) fn go_rule(frame_size: i32, _first_size: i32) -> Option<Rule> {
    (frame_size >= 0).then_some(Rule {
        cfa_register: SP.0 as u8,
        cfa_offset: frame_size.checked_add(ENTRY_DEPTH)?,
        saved: [SAVED_LOST; SAVED_COUNT],
        ..Rule::of_kind(RULE_OFFSET)
    })
}

/// The rule at a function's first instruction.
pub(crate) fn frameless_rule() -> Rule {
    Rule {
        cfa_register: SP.0 as u8,
        cfa_offset: ENTRY_DEPTH,
        ..Rule::of_kind(RULE_OFFSET)
    }
}
