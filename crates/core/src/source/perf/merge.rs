//! Puts all CPUs' records in order of time, for the collector.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rootward_kernel::abi::{Weight, WeightRecord};
use rootward_kernel::{Change, Error, Record, SideBand, SideBandEvent};
use rustc_hash::FxHashMap;

use super::readers::Shared;
use super::records::{Happening, What};
use super::threads::Threads;
use crate::monotonic_ns;
use crate::pipeline::{Copied, Source};

pub(super) struct Merger {
    shared: Arc<Shared>,
    side_band: SideBand,
    threads: Threads,
    /// What came while the rings were read, when an earlier record might yet be missed.
    held: Vec<Happening>,
    held_changes: Vec<SideBandEvent>,
}

impl Merger {
    pub(super) fn new(shared: Arc<Shared>, side_band: SideBand, threads: Threads) -> Self {
        Self {
            shared,
            side_band,
            threads,
            held: Vec::new(),
            held_changes: Vec::new(),
        }
    }
}

impl Source for Merger {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::from_iter(
            self.side_band
                .descriptors()
                .chain([self.shared.bell.as_fd()]),
        )
    }

    fn patience_ns(&self) -> u64 {
        self.threads.patience_ns()
    }

    fn take_records(&mut self, _limit: usize) -> (Vec<Record>, bool) {
        (Vec::new(), false)
    }

    fn take_copies(&mut self) -> Vec<Copied> {
        let now_ns = monotonic_ns();
        self.shared.take(&mut self.held);
        self.held.sort_by_key(|it| it.time_ns);
        void_overtaken_captures(&mut self.held);
        let ripe = self
            .held
            .iter()
            .take_while(|it| it.settled_ns() <= now_ns)
            .count();
        self.held
            .drain(..ripe)
            .for_each(|it| self.threads.apply(it));
        if !self.held.is_empty() {
            self.shared.bell.ring();
        }
        self.threads.read_sleepers();
        std::mem::take(&mut self.threads.copies)
    }

    fn take_changes(&mut self) -> Vec<SideBandEvent> {
        let new = self.side_band.take();
        if new.iter().any(|it| matches!(it.change, Change::Mapped(..))) {
            self.shared.alert();
        }
        self.held_changes.extend(new);
        // A sample must meet the mappings of its own moment.
        let until_ns = self.held.first().map_or(u64::MAX, |it| it.time_ns);
        Vec::from_iter(
            self.held_changes
                .extract_if(.., |it| it.time_ns <= until_ns),
        )
    }

    fn take_weights(&mut self) -> Result<(Vec<WeightRecord>, Weight), Error> {
        self.threads.forget_ended();
        Ok((
            std::mem::take(&mut self.threads.stackless),
            Weight::default(),
        ))
    }
}

/// Drops what was captured for a thread that got a CPU before the capture ended.
fn void_overtaken_captures(in_order: &mut [Happening]) {
    let mut next_run_ns = FxHashMap::default();
    for Happening {
        tid, time_ns, what, ..
    } in in_order.iter_mut().rev()
    {
        match what {
            What::Sample(sample) => {
                let next_ns = next_run_ns.insert(*tid, *time_ns);
                if next_ns.is_some_and(|it| it <= sample.read_until_ns) {
                    sample.lacks_capture |= sample.captured_bytes > 0;
                    sample.pages.keep_only_the_copy();
                }
            }
            What::SwitchedIn => _ = next_run_ns.insert(*tid, *time_ns),
            _ => {}
        }
    }
}
