//! A source whose events a test writes, so that the pipeline runs with no BPF and no root.

use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};

use rootward_kernel::abi::{MemoryRecord, UserRecord, Weight, WeightRecord};
use rootward_kernel::{Error, Record, SideBandEvent, UserStack};
use rootward_unwind::state::{Cursor, ITEM_TEXT, RUNTIME_FIRST_LOCATOR};
use rootward_unwind::{Ending, Frame, Item};
use zerocopy::FromZeros;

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

impl Script {
    /// Sends a stack whose frames, leaf first, are named by one letter each.
    pub(crate) fn stack(&mut self, key: u64, letters: &str, ending: Ending, rest: u64) {
        let text = |letter: char| {
            let header = MemoryRecord {
                key: letter.into(),
                ..MemoryRecord::new_zeroed()
            };
            Record::Bytes(header, letter.to_string().into())
        };
        let frame = |letter: char| {
            Frame::Item(Item::new(RUNTIME_FIRST_LOCATOR, 0, letter.into())).pack() | ITEM_TEXT
        };
        self.records.extend(letters.chars().map(text));
        self.records.push(Record::User(Box::new(UserStack {
            header: UserRecord {
                key,
                rest,
                ..UserRecord::new_zeroed()
            },
            ending,
            cursor: Cursor::new_zeroed(),
            frames: letters.chars().map(frame).collect(),
        })));
    }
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
