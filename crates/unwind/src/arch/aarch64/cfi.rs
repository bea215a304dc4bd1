//! Registers as CFI numbers them, and the frames that the ABIs lay out.

use gimli::{AArch64, Register};

use crate::rule::{
    RULE_OFFSET, RULE_RETURNS_BY_REGISTER, RULE_SAVES_FROM_BASE, Rule, SAVED_COUNT, SAVED_LOST,
    SAVED_UNCHANGED,
};

pub(crate) const SP: Register = AArch64::SP;
pub(crate) const FP: Register = AArch64::X29;
/// The general registers are those before it.
pub(crate) const PC: Register = AArch64::PC;
/// The preserved registers that are followed, in the order of [`Rule::saved`].
pub(crate) const PRESERVED: [Register; SAVED_COUNT] = [
    AArch64::X29,
    AArch64::X19,
    AArch64::X20,
    AArch64::X21,
    AArch64::X22,
    AArch64::X23,
    AArch64::X24,
    AArch64::X25,
    AArch64::X27,
    AArch64::X28,
];
/// The frame pointer's index in [`Rule::saved`].
pub(crate) const SAVED_FP: usize = 0;

/// How far the CFA lies above the stack pointer at a function's entry.
pub(crate) const ENTRY_DEPTH: i32 = 0;
/// A call leaves its return address in a register, so this is only a filler.
pub(crate) const RETURN_OFFSET: i16 = 0;

/// The entry points of a Go program, which its table does not mark as outermost.
pub(crate) const GO_ENTRIES: [&str; 2] = ["_rt0_arm64", "_rt0_arm64_linux"];

/// The rule at a function's first instruction.
pub(crate) fn frameless_rule() -> Rule {
    Rule {
        flags: RULE_RETURNS_BY_REGISTER,
        cfa_register: SP.0 as u8,
        other_register: AArch64::X30.0 as u8,
        ..Rule::of_kind(RULE_OFFSET)
    }
}

/// The rule for a frame size from Go's table. The return address is the lowest word of the
/// prologue's frame, whose size is `first_size`; assembly may go lower. Go preserves only
/// the frame pointer, which no frame needs, and the goroutine in x28.
pub(crate) fn go_rule(frame_size: i32, first_size: i32) -> Option<Rule> {
    let mut saved = [SAVED_LOST; SAVED_COUNT];
    saved[SAVED_COUNT - 1] = SAVED_UNCHANGED;
    let rule = Rule {
        cfa_register: SP.0 as u8,
        cfa_offset: frame_size,
        saved,
        ..Rule::of_kind(RULE_OFFSET)
    };
    match frame_size {
        ..0 => None,
        0 => Some(Rule {
            saved,
            ..frameless_rule()
        }),
        _ => Some(match i16::try_from(-frame_size.min(first_size)) {
            Ok(return_offset) => Rule {
                return_offset,
                ..rule
            },
            Err(_) if frame_size > first_size => return None,
            Err(_) => Rule {
                flags: RULE_SAVES_FROM_BASE,
                ..rule
            },
        }),
    }
}
