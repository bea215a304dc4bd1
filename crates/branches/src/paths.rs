//! Counts calls by their path, value and stack, for probes and hardware records alike.

use rootward_profile::{Branch, BranchCount, BranchKind, BranchTally};
use rustc_hash::FxHashMap;

use super::Gap;
use super::condition::Filter;
use super::site::Site;

const MOST_STEPS_KEPT: usize = 1 << 20;
const MOST_ENDINGS: usize = 1 << 17;

/// Marks a packed frame, which stands for an address outside the probed file.
pub(super) const FOREIGN: u64 = 1 << 62;

/// Encodes a packed frame as an address for a [`Branch`]. 0 means unknown, and stays 0.
pub(super) fn foreign(frame: u64) -> u64 {
    if frame == 0 { 0 } else { frame | FOREIGN }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Step {
    /// How many calls below the traced function it lies.
    pub(super) depth: u32,
    pub(super) event: Event,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Event {
    Taken(Branch),
    Gap(Gap),
}

impl Step {
    pub(super) fn branch(depth: usize, site: &Site, to: u64) -> Self {
        Self::taken(depth, site.kind, site.address(), to)
    }

    pub(super) fn taken(depth: usize, kind: BranchKind, from: u64, to: u64) -> Self {
        let event = Event::Taken(Branch {
            from,
            to,
            kind,
            ..Branch::default()
        });
        let depth = depth as u32;
        Self { depth, event }
    }

    pub(super) fn gap(depth: usize, gap: Gap) -> Self {
        let (depth, event) = (depth as u32, Event::Gap(gap));
        Self { depth, event }
    }
}

/// How calls ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Ending {
    /// The number of their steps' entry in [`Paths::histories`].
    pub(super) history: usize,
    pub(super) value: Option<i64>,
    pub(super) is_tail_call: bool,
    pub(super) stack: u64,
}

pub(super) struct Paths {
    filter: Filter,
    /// Each distinct sequence of steps, and the number that identifies it.
    pub(super) histories: FxHashMap<Vec<Step>, usize>,
    /// For each ending, the count of calls, and the hardware's measurements of each step.
    pub(super) endings: FxHashMap<Ending, (u64, Vec<BranchTally>)>,
    steps_kept: usize,
    pub(super) returns: u64,
    pub(super) matched: u64,
    pub(super) tail_calls: u64,
    pub(super) unfinished: u64,
    pub(super) missed: u64,
    /// Calls that matched, but whose paths there was no room to keep.
    pub(super) unkept: u64,
}

impl Paths {
    pub(super) fn new(filter: Filter) -> Self {
        Self {
            filter,
            histories: FxHashMap::default(),
            endings: FxHashMap::default(),
            steps_kept: 0,
            returns: 0,
            matched: 0,
            tail_calls: 0,
            unfinished: 0,
            missed: 0,
            unkept: 0,
        }
    }

    /// Counts a call. `register` is its return register, or `None` if it left by a tail call.
    pub(super) fn add(&mut self, mut steps: Vec<Step>, register: Option<u64>, stack: u64) {
        self.returns += u64::from(register.is_some());
        match register {
            Some(register) if !self.filter.accepts(register) => return,
            Some(_) => self.matched += 1,
            None => self.tail_calls += 1,
        }
        let measures = take_measures(&mut steps);
        let is_full = self.steps_kept >= MOST_STEPS_KEPT || self.endings.len() >= MOST_ENDINGS;
        let next = self.histories.len();
        let ending = Ending {
            history: self.histories.get(&steps).copied().unwrap_or(next),
            value: register.and_then(|register| self.filter.value(register)),
            is_tail_call: register.is_none(),
            stack,
        };
        if is_full && !self.endings.contains_key(&ending) {
            return self.unkept += 1;
        }
        if ending.history == next {
            self.steps_kept += steps.len();
            self.histories.insert(steps, next);
        }
        let (count, sums) = self.endings.entry(ending).or_default();
        self.steps_kept += measures.len().saturating_sub(sums.len());
        *count += 1;
        add_measures(sums, &measures);
    }
}

pub(super) fn add_measures(sums: &mut Vec<BranchTally>, more: &[BranchTally]) {
    sums.resize(sums.len().max(more.len()), BranchTally::default());
    sums.iter_mut()
        .zip(more)
        .for_each(|(sum, more)| *sum += *more);
}

/// Moves cycle counts and mispredictions out of the steps, so that calls along one path compare
/// equal. Only hardware records have them.
fn take_measures(steps: &mut [Step]) -> Vec<BranchTally> {
    let mut measures = Vec::new();
    for (index, step) in steps.iter_mut().enumerate() {
        if let Event::Taken(branch) = &mut step.event
            && (branch.cycles.is_some() || branch.mispredicted.is_some())
        {
            measures.resize(index, BranchTally::default());
            measures.push(BranchCount::of(branch, 0, 0).tally);
            (branch.cycles, branch.mispredicted) = (None, None);
        }
    }
    measures
}
