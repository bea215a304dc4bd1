//! Reads what the BPF programs and perf have left in their rings and maps.

use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};

use rootward_kernel::abi::{Weight, WeightRecord};
use rootward_kernel::{
    Bpf, Change, Counts, Error, Hotplug, Parking, Record, Records, SamplerExtender, SideBand,
    SideBandEvent, SyscallExitHook, Tables,
};

use super::publisher::Publisher;
use crate::modules::Locate;
use crate::pipeline::{RuleSink, Source};
use crate::{lock, monotonic_ns};

/// Lets the collector's thread extend the sampler to a CPU that comes online.
#[derive(Default)]
pub(super) struct NewCpus {
    pub(super) sampler: Option<SamplerExtender>,
    /// Whether that has happened since this was last cleared.
    pub(super) has_one: bool,
}

pub(super) struct Rings {
    bpf: Arc<Bpf>,
    records: Records,
    side_band: SideBand,
    counts: Counts,
    syscall_exit_hook: SyscallExitHook,
    hotplug: Hotplug,
    new_cpus: Arc<Mutex<NewCpus>>,
    /// When a CPU was found to have come online without a perf ring, so that its changes were lost.
    changes_lost_ns: Option<u64>,
}

impl Rings {
    pub(super) fn new(
        bpf: &Arc<Bpf>,
        side_band: SideBand,
        new_cpus: Arc<Mutex<NewCpus>>,
    ) -> Result<Self, Error> {
        Ok(Self {
            bpf: bpf.clone(),
            records: Records::new(bpf)?,
            side_band,
            counts: Counts::new(bpf.clone()),
            syscall_exit_hook: SyscallExitHook::new(bpf.clone()),
            hotplug: Hotplug::watch(),
            new_cpus,
            changes_lost_ns: None,
        })
    }
}

impl Source for Rings {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::from_iter(
            self.side_band
                .descriptors()
                .chain(self.records.descriptors()),
        )
    }

    fn take_records(&mut self, limit: usize) -> (Vec<Record>, bool) {
        self.records.take(limit)
    }

    fn take_changes(&mut self) -> Vec<SideBandEvent> {
        let mut changes = self.side_band.take();
        changes.extend(self.changes_lost_ns.take().map(|time_ns| SideBandEvent {
            time_ns,
            pid: 0,
            change: Change::Lost,
        }));
        changes
    }

    fn take_weights(&mut self) -> Result<(Vec<WeightRecord>, Weight), Error> {
        Ok((self.counts.turn()?, self.counts.take_overflow()))
    }

    fn tend(&mut self, now_ns: u64) -> Result<(), Error> {
        self.syscall_exit_hook.tend(now_ns)
    }

    fn follow_new_cpus(&mut self) -> Result<(), Error> {
        for cpu in self.hotplug.arrivals() {
            self.side_band.revive(cpu)?;
            self.changes_lost_ns = Some(monotonic_ns());
            let new_cpus = &mut *lock(&self.new_cpus);
            if let Some(sampler) = &new_cpus.sampler {
                sampler.revive(cpu)?;
                new_cpus.has_one = true;
            }
        }
        Ok(())
    }

    fn set_backlog(&self, sixteenths: u64) {
        self.bpf.set_backlog(sixteenths);
    }

    fn file_locator(&self) -> Locate {
        let bpf = self.bpf.clone();
        Box::new(move |file| bpf.locate(file))
    }

    fn parking(&self) -> Result<Option<Parking>, Error> {
        Parking::new(self.bpf.clone()).map(Some)
    }

    fn rule_sink(&self) -> Option<Box<dyn RuleSink>> {
        Some(Box::new(Publisher::new(Tables::new(self.bpf.clone()))))
    }
}
