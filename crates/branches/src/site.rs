//! One branch instruction: what it does, and whether a probe may sit on it.

use std::ops::Range;

use rootward_core::internal::is_safe_to_probe;
use rootward_core::internal::{direct_target, kind_of};
use rootward_elf::flow::Instruction as _;
use rootward_kernel::branches::abi::{BranchHit, BranchSite, SITE_EXIT, SITE_RETURN};
use rootward_profile::BranchKind;

use super::text::Thunk;
use crate::arch::Instruction;
use crate::arch::branches::{condition_holds, operand, target_computed_by, tested_register};

/// Where a branch leads.
#[derive(Clone, Copy, Debug)]
pub(super) enum Target {
    Direct(u64),
    /// To the value of this operand, which BPF evaluates at each hit.
    Computed(BranchSite),
    /// To the caller, or to a place that cannot be worked out.
    Elsewhere,
}

/// A branch, or the instruction at which calls of the traced function are noticed.
#[derive(Clone, Debug)]
pub(super) struct Site {
    pub(super) instruction: Instruction,
    /// [`BranchKind::Unknown`] if it is no branch.
    pub(super) kind: BranchKind,
    pub(super) target: Target,
    /// The function or cold part around it.
    pub(super) part: Range<u64>,
    /// The instruction that bears its probe, if any can.
    pub(super) probe: Option<u64>,
    pub(super) is_entry: bool,
    /// Whether it runs in the traced function's own frame, as tail callees do too.
    pub(super) is_outermost: bool,
    /// Whether it may jump from that frame out of the probed code.
    pub(super) may_exit: bool,
    /// Whether the stack pointer is still, or again, that of its function's caller.
    pub(super) is_frameless: bool,
}

impl Site {
    pub(super) fn new(
        instruction: &Instruction,
        before: Option<&Instruction>,
        part: &Range<u64>,
        thunk: impl Fn(u64) -> Option<Thunk>,
    ) -> Self {
        let mut kind = kind_of(instruction);
        let direct = direct_target(instruction);
        let mut target = match (direct, direct.and_then(thunk)) {
            (_, Some(Thunk::Return)) => {
                kind = BranchKind::Return;
                Target::Elsewhere
            }
            (_, Some(Thunk::Indirect(operand))) => {
                kind = match kind {
                    BranchKind::Call => BranchKind::IndirectCall,
                    _ => BranchKind::IndirectJump,
                };
                Target::Computed(operand)
            }
            (Some(address), None) => Target::Direct(address),
            _ if matches!(kind, BranchKind::IndirectJump | BranchKind::IndirectCall) => {
                operand(instruction).map_or(Target::Elsewhere, Target::Computed)
            }
            _ => Target::Elsewhere,
        };
        let mut probe = is_safe_to_probe(instruction).then(|| instruction.address());
        if let (None, Some(before)) = (probe, before)
            && let Some(operand) = target_computed_by(before, instruction)
            && is_safe_to_probe(before)
        {
            (probe, target) = (Some(before.address()), Target::Computed(operand));
        }
        Self {
            instruction: *instruction,
            kind,
            target,
            part: part.clone(),
            probe,
            is_entry: false,
            is_outermost: false,
            may_exit: false,
            is_frameless: false,
        }
    }

    pub(super) fn address(&self) -> u64 {
        self.instruction.address()
    }

    pub(super) fn next(&self) -> u64 {
        self.instruction.end()
    }

    pub(super) fn is_call(&self) -> bool {
        matches!(self.kind, BranchKind::Call | BranchKind::IndirectCall)
    }

    pub(super) fn is_conditional(&self) -> bool {
        kind_of(&self.instruction) == BranchKind::Conditional
    }

    pub(super) fn is_taken(&self, hit: &BranchHit) -> bool {
        self.kind != BranchKind::Unknown && condition_holds(&self.instruction, hit)
    }

    /// What BPF must know of it.
    pub(super) fn described(&self) -> BranchSite {
        let operand = match self.target {
            Target::Computed(operand) => operand,
            _ => BranchSite::default(),
        };
        let returns = self.is_outermost && self.kind == BranchKind::Return;
        BranchSite {
            address: self.probe.unwrap_or_default(),
            part_start: self.part.start,
            part_size: self.part.end - self.part.start,
            flags: operand.flags
                | if returns { SITE_RETURN } else { 0 }
                | if self.may_exit { SITE_EXIT } else { 0 },
            tested: tested_register(&self.instruction).into(),
            ..operand
        }
    }
}
