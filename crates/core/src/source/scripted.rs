//! A source whose events a test writes, so that the pipeline runs with no BPF and no root.

use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};

use rootward_kernel::abi::{Weight, WeightRecord};
use rootward_kernel::{Error, Record, SideBandEvent};

use crate::lock;
use crate::pipeline::Source;

/// What the collector has yet to take.
#[derive(Default)]
pub(crate) struct Script {
    pub(crate) records: Vec<Record>,
    pub(crate) changes: Vec<SideBandEvent>,
    pub(crate) weights: Vec<WeightRecord>,
    pub(crate) overflow: Weight,
}

impl Source for Arc<Mutex<Script>> {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn take_records(&mut self, limit: usize) -> (Vec<Record>, bool) {
        let records = &mut lock(self).records;
        let taken = Vec::from_iter(records.drain(..limit.min(records.len())));
        (taken, !records.is_empty())
    }

    fn take_changes(&mut self) -> Vec<SideBandEvent> {
        std::mem::take(&mut lock(self).changes)
    }

    fn take_weights(&mut self) -> Result<(Vec<WeightRecord>, Weight), Error> {
        let script = &mut *lock(self);
        Ok((
            std::mem::take(&mut script.weights),
            std::mem::take(&mut script.overflow),
        ))
    }
}
