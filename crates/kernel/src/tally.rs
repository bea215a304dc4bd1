//! What the walks have cost, and what the probes have left out.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use libbpf_rs::{MapCore, MapFlags};
use zerocopy::FromBytes;

use crate::Bpf;
use crate::abi::Tally;
use crate::bpf::state;

/// What the walks have cost the threads that they ran in.
#[derive(Clone, Copy, Debug, Default)]
pub struct WalkCosts {
    /// How many there have been. A deferred part counts as one.
    pub walks: u64,
    /// How long they have taken.
    pub time: Duration,
    /// The longest in a hook that may not sleep, since this was last asked.
    pub longest_hook: Duration,
}

/// What the probes have met so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProbeTotals {
    /// How many calls were entered, and have not been seen to return.
    pub unreturned: u64,
    /// How many values could not be read.
    pub unread_values: u64,
    /// How many times any process has hit a heap's probes.
    pub heap_traps: u64,
    /// How long the walks have taken.
    pub walks: Duration,
    /// How many of a heap's events were lost.
    pub lost_heap_events: u64,
}

impl Bpf {
    /// Since the programs were loaded.
    pub fn probe_totals(&self) -> ProbeTotals {
        let tallies = self.tallies();
        let sum = |field: fn(&Tally) -> u64| tallies.iter().map(field).sum::<u64>();
        ProbeTotals {
            unreturned: sum(|it| it.calls_begun).saturating_sub(sum(|it| it.calls_ended)),
            unread_values: sum(|it| it.unread_values),
            heap_traps: sum(|it| it.heap_traps),
            walks: Duration::from_nanos(sum(|it| it.walks_ns)),
            lost_heap_events: state!(self, lost_heap_events).load(SeqCst),
        }
    }

    /// Starts the heap's events if they are stopped, or else stops them.
    pub fn switch_heap(&self) {
        state!(self, heap_epoch).fetch_add(1, SeqCst);
    }

    /// Stops the heap's events for good. What is live now stays so.
    pub fn end_heap(&self) {
        state!(self, ended_ns).store(crate::monotonic_ns(), SeqCst);
    }

    /// See [`State::heap_epoch`](crate::abi::State::heap_epoch).
    pub fn heap_epoch(&self) -> u64 {
        state!(self, heap_epoch).load(SeqCst)
    }

    /// Tells BPF how full the queue of snapshots is. The fuller it is, the fewer ticks are walked.
    pub fn set_backlog(&self, sixteenths: u64) {
        state!(self, sixteenths_of_backlog).store(sixteenths, SeqCst);
    }

    /// What the walks have cost since the programs were loaded.
    pub fn walk_costs(&self) -> WalkCosts {
        let tallies = self.tallies();
        WalkCosts {
            walks: tallies.iter().map(|tally| tally.walks).sum(),
            time: Duration::from_nanos(tallies.iter().map(|tally| tally.walks_ns).sum()),
            longest_hook: Duration::from_nanos(state!(self, longest_hook_ns).swap(0, SeqCst)),
        }
    }

    /// Each CPU's tally, in order of CPU number.
    pub(crate) fn tallies(&self) -> Vec<Tally> {
        let all = self.map("rw_tally").lookup_percpu(&[0; 4], MapFlags::ANY);
        let all = all.ok().flatten().unwrap_or_default();
        Vec::from_iter(all.iter().flat_map(|it| Tally::read_from_bytes(it)))
    }
}
