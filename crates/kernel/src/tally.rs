//! What the walks have cost.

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

impl Bpf {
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
