//! Finds the FDEs that mislead on CPUs that have a link register, by the shape of their rows.
//!
//! - Before version 15, LLVM describes a whole prologue at its end, and no epilogue. Such CFI gives
//!   false callers for a thread that is sampled in either.
//! - glibc's lazy resolver leaves out what the PLT pushed before it, and so pops more than it has.

use gimli::{CfaRule, Register, RegisterRule};
use rootward_elf::Abi;

use super::section::Row;
use crate::rule::{RULE_RETURNS_BY_REGISTER, Rule, SAVED_LOST};

/// What a PLT pushes before it enters the resolver.
const PUSHED_BY_PLT: i16 = 16;

/// The shape of an FDE's rows.
#[derive(Default)]
pub(super) struct Outline {
    /// How many different frames the rows have described.
    frames: usize,
    last: Option<(CfaRule<usize>, usize)>,
    /// Whether one instruction can have made the last frame, by pushing the frame record.
    is_one_push: bool,
    /// The link register, if a row has popped what the PLT pushed.
    resolvers_link: Option<u16>,
}

impl Outline {
    pub fn add(&mut self, row: &Row<'_>, abi: &Abi) {
        let Some(link) = abi.link else { return };
        let saves = row.columns.registers();
        let saves = saves.filter(|it| matches!(it.1, RegisterRule::Offset(_)));
        let frame = (row.columns.cfa().clone(), saves.count());
        self.is_one_push = matches!(frame, (CfaRule::RegisterAndOffset { register, offset }, 2)
            if register.0 == abi.sp && row.columns.register(Register(link))
                == Some(RegisterRule::Offset(8i64.wrapping_sub(offset))));
        if matches!(frame.0, CfaRule::RegisterAndOffset { register, offset }
            if register.0 == abi.sp && offset == -i64::from(PUSHED_BY_PLT))
        {
            self.resolvers_link = Some(link);
        }
        self.frames += usize::from(self.last.as_ref() != Some(&frame));
        self.last = Some(frame);
    }

    /// Whether its rows are true only once they are [mended](Self::mend).
    pub fn needs_mending(&self) -> bool {
        self.resolvers_link.is_some()
    }

    /// Makes the rule of one of its rows count from the caller's stack pointer.
    pub fn mend(&self, rule: &mut Rule) {
        let Some(link) = self.resolvers_link else {
            return;
        };
        rule.cfa_offset = rule.cfa_offset.saturating_add(PUSHED_BY_PLT.into());
        rule.return_offset = rule.return_offset.saturating_sub(PUSHED_BY_PLT);
        for slot in rule.saved.iter_mut().filter(|slot| **slot < SAVED_LOST) {
            *slot = slot.saturating_sub(PUSHED_BY_PLT);
        }
        if rule.cfa_offset == 0 {
            (rule.flags, rule.other_register) = (RULE_RETURNS_BY_REGISTER, link as u8);
        }
    }

    /// Whether it goes from no frame to the whole of it in one step, and never back.
    pub fn is_true_only_at_calls(&self) -> bool {
        self.frames == 2 && !self.is_one_push
    }
}
