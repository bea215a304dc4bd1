//! Running totals, of which each interval reports only the increase since the one before.

use std::sync::{Arc, Mutex};

use rootward_kernel::{Bpf, UprobeFilter, WalkCosts};

use super::rings::NewCpus;
use crate::pipeline::Batch;
use crate::support::memory;
use crate::{Overhead, lock};

pub(super) struct Totals {
    pub(super) uprobe_filter: Option<UprobeFilter>,
    new_cpus: Arc<Mutex<NewCpus>>,
    missed_runs: u64,
    memory_refusals: u64,
    costs: WalkCosts,
}

impl Totals {
    pub(super) fn new(new_cpus: Arc<Mutex<NewCpus>>) -> Self {
        Self {
            uprobe_filter: None,
            new_cpus,
            missed_runs: 0,
            memory_refusals: rootward_memory::refusals(),
            costs: WalkCosts::default(),
        }
    }

    pub(super) fn add_to(&mut self, batch: &mut Batch, bpf: &Bpf) {
        batch.warnings.extend(self.take_warnings(bpf));
        batch.overhead = self.take_overhead(bpf);
    }

    fn take_warnings(&mut self, bpf: &Bpf) -> Vec<String> {
        let all = bpf.missed_runs();
        let missed = all.saturating_sub(std::mem::replace(&mut self.missed_runs, all));
        let mut warnings = Vec::from_iter((missed > 0).then(|| {
            format!("the kernel skipped {missed} events, of any process, that came while a hook was running")
        }));
        warnings.extend(memory::take_warning(&mut self.memory_refusals));
        warnings.extend(self.uprobe_filter.iter().flat_map(UprobeFilter::warnings));
        let unraised = bpf.unraised_semaphores();
        warnings.extend((unraised > 0).then(|| {
            format!(
                "the probe could not be switched on in {unraised} processes, whose hits are missing: \
                 link the file with `-z separate-loadable-segments`"
            )
        }));
        let has_new_cpu = std::mem::take(&mut lock(&self.new_cpus).has_one);
        warnings.extend(has_new_cpu.then(|| {
            "a CPU came online, and up to two seconds of its time have no samples".into()
        }));
        warnings
    }

    fn take_overhead(&mut self, bpf: &Bpf) -> Overhead {
        let now = bpf.walk_costs();
        let before = std::mem::replace(&mut self.costs, now);
        Overhead {
            walks: now.walks.saturating_sub(before.walks),
            seconds: now.time.saturating_sub(before.time).as_secs_f64(),
            share: None,
            longest_hook_seconds: now.longest_hook.as_secs_f64(),
        }
    }
}
