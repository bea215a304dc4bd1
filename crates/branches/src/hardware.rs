//! The CPU's own record of taken branches: the self-test, and paths from its snapshots.

use std::ops::Range;

use rootward_core::internal::kind_of;
use rootward_core::{Error, ErrorKind};
use rootward_kernel::branches::abi::BranchSnapshot;
use rootward_kernel::branches::{BranchRecorders, BranchScope, SnapshotTrial};
use rootward_kernel::{has_kprobes, is_kernel_address};
use rootward_profile::{Branch, BranchKind};
use rustc_hash::FxHashMap;

use super::Gap;
use super::paths::{Paths, Step};
use super::plan::Plan;
use super::site::Target;
use super::text::{Text, Thunk};
use super::trim::{branches_of, one_call, trim};
use crate::arch::branches::SNAPSHOT_NEEDS;

/// An interrupt or a context switch can spoil any one trial of the self-test.
const TRIALS: usize = 20;

/// Keeps every CPU recording its taken branches, for `rootward_branch_snapshot` in `rootward.h`.
///
/// This follows the kernel's source, and has not run on a CPU that has such a recorder.
pub struct BranchRecorder {
    _recorders: BranchRecorders,
    depth: usize,
}

/// A branch that the CPU recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TakenBranch {
    /// The address of the instruction.
    pub from: u64,
    /// The address at which execution went on.
    pub to: u64,
    /// Whether the CPU guessed it wrong, if it tells.
    pub mispredicted: Option<bool>,
    /// The cycles since the branch before it, if the CPU counts them.
    pub cycles: Option<u16>,
}

impl BranchRecorder {
    /// Records branches in user mode, for uprobes. It fails unless a snapshot shows a known branch.
    pub fn for_user_code() -> Result<Self, Error> {
        Self::start(BranchScope::User)
    }

    /// Records branches in kernel mode, for fexit programs, with the same self-test.
    pub fn for_kernel_code() -> Result<Self, Error> {
        Self::start(BranchScope::Kernel)
    }

    /// How many entries the CPU keeps.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// Decodes the bytes of a `struct rootward_branches` that was taken at the end of the function
    /// with these addresses. Gives the branches that led there, oldest first, without the hook's
    /// own, stale and speculative ones.
    pub fn decode(snapshot: &[u8], function: Range<u64>) -> Vec<TakenBranch> {
        let in_kernel = is_kernel_address(function.start);
        let trimmed = trim(entries_of(snapshot), in_kernel, |at| function.contains(&at));
        let branches = trimmed.into_iter().rev().map(|(_, branch)| TakenBranch {
            from: branch.from,
            to: branch.to,
            mispredicted: branch.mispredicted,
            cycles: branch.cycles,
        });
        branches.collect()
    }

    /// Runs a self-test, since a snapshot's size proves nothing: x86 may return a full buffer even
    /// if nothing was recorded (see `__intel_pmu_snapshot_branch_stack()`).
    fn start(scope: BranchScope) -> Result<Self, Error> {
        let recorders = BranchRecorders::start(scope)?;
        let shows_known_branch = |trial: &SnapshotTrial| match scope {
            BranchScope::User => {
                let (from, to) = trial.jump;
                let newest = Self::decode(&trial.snapshot, from..to + 1).pop();
                newest.is_some_and(|branch| (branch.from, branch.to) == trial.jump)
            }
            BranchScope::Kernel => !Self::decode(&trial.snapshot, trial.program.clone()).is_empty(),
        };
        let passed = recorders.trials()?.take(TRIALS).find(shows_known_branch);
        let passed = passed.ok_or_else(|| {
            let cause = format!(
                "the CPU records branches, but the kernel's snapshots of them lack a known one \
                 ({SNAPSHOT_NEEDS})"
            );
            Error::new(ErrorKind::Unsupported, cause)
        })?;
        Ok(Self {
            depth: entries_of(&passed.snapshot).len() / Branch::ENTRY_BYTES,
            _recorders: recorders,
        })
    }
}

fn entries_of(snapshot: &[u8]) -> &[u8] {
    snapshot.split_first_chunk().map_or(&[], |(size, entries)| {
        let size = usize::try_from(i64::from_ne_bytes(*size)).unwrap_or(0);
        &entries[..size.min(entries.len())]
    })
}

/// What `branches` would use here, or what it lacks.
pub fn diagnose() -> Result<String, String> {
    let depth = |recorder: Result<BranchRecorder, Error>| recorder.map(|it| it.depth());
    let user = depth(BranchRecorder::for_user_code());
    let kernel = depth(BranchRecorder::for_kernel_code());
    let by_kprobes = match has_kprobes() {
        true => "kprobes serve the kernel",
        false => "the kernel has no kprobes for its own",
    };
    match (user, kernel) {
        (Ok(depth), Ok(_)) => Ok(format!(
            "from the CPU, {depth} branches deep; snapshots in user mode and in the kernel showed \
             known branches"
        )),
        (Ok(_), Err(error)) => Err(format!(
            "from the CPU for user code, and {by_kprobes}: {error}"
        )),
        (Err(error), _) => Err(format!(
            "from uprobes for user code, and {by_kprobes}: {error}"
        )),
    }
}

/// Turns snapshots into paths.
pub(super) struct Snapshots<'a> {
    plan: &'a Plan,
    text: &'a dyn Text,
    kinds: FxHashMap<u64, BranchKind>,
}

impl<'a> Snapshots<'a> {
    pub(super) fn new(plan: &'a Plan, text: &'a dyn Text) -> Self {
        let kinds = FxHashMap::default();
        Self { plan, text, kinds }
    }

    pub(super) fn hear(&mut self, snapshot: &BranchSnapshot, paths: &mut Paths) {
        let (plan, hit) = (self.plan, &snapshot.hit);
        let branches = branches_of(snapshot, plan, |at| self.is_probed_code(at));
        let mut branches = branches.into_iter().peekable();
        // A uprobe fires before the function's last branch is taken, and fexit after it.
        let probed = plan.sites.get(hit.site as usize);
        if probed.is_some_and(|site| !site.is_taken(hit)) {
            return;
        }
        let last = probed.or_else(|| {
            let (site, _) = plan.site_after(branches.peek()?.from)?;
            branches
                .next_if(|newest| newest.from == site.address())
                .map(|_| site)
        });
        // A context switch wipes the records (see intel_pmu_lbr_sched_task()). They are used only
        // if the newest one lands in the code that leads to the function's last branch.
        let is_stale = |newest: &Branch| {
            last.is_some_and(|site| !(site.part.start..=site.address()).contains(&newest.to))
        };
        let is_stale = branches.peek().is_some_and(is_stale);
        let fresh = branches.filter(|_| !is_stale);
        let mut steps = one_call(fresh.map(|branch| self.with_kind(branch)), plan);
        if let Some(site) = last {
            let to = match site.target {
                Target::Direct(target) => target,
                _ => 0,
            };
            steps.push(Step::branch(0, site, to));
        }
        let is_tail_call = last.is_some_and(|site| site.kind != BranchKind::Return);
        steps.extend(is_tail_call.then(|| Step::gap(0, Gap::NotFollowed)));
        let has_returned = probed.is_none() || !is_tail_call;
        paths.add(steps, has_returned.then_some(hit.value), hit.stack);
    }

    fn is_probed_code(&self, address: u64) -> bool {
        address != 0 && self.text.probe_place(address).is_some()
    }

    /// Adds the kind, which snapshots lack, by decoding the instruction. Other files are not read,
    /// so a branch from one gets a kind only if it lands in the probed file.
    fn with_kind(&mut self, branch: Branch) -> Branch {
        let (text, Branch { from, to, .. }) = (self.text, branch);
        let kind = if self.is_probed_code(from) {
            let read = || match text.instruction(from).as_ref().map(kind_of) {
                // AMD's safe-return thunk makes a call and drops that return address before its
                // `ret`. Counting it as a call would unbalance the depth.
                Some(BranchKind::Call) if matches!(text.thunk(from), Some(Thunk::Return)) => {
                    BranchKind::Jump
                }
                kind => kind.unwrap_or_default(),
            };
            *self.kinds.entry(from).or_insert_with(read)
        } else {
            match text.extent(to).filter(|_| self.is_probed_code(to)) {
                Some(function) if function.start == to => BranchKind::IndirectCall,
                Some(_) => BranchKind::Return,
                None => BranchKind::Unknown,
            }
        };
        Branch { kind, ..branch }
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
#[path = "arch/x86_64/hardware_tests.rs"]
mod tests;
