//! What the pipeline needs of whatever takes the samples.

use std::os::fd::BorrowedFd;

use rootward_kernel::abi::{Weight, WeightRecord};
use rootward_kernel::{Error, Parking, Record, SideBandEvent};
use rootward_unwind::state::Descriptor;
use rootward_unwind::{FileId, FileRules};

use super::Copied;
use crate::modules::Locate;
use crate::process::{Mapping, Owner};

/// Yields stacks, the weights of their keys, and changes to the targets' mappings. The collector
/// calls it, and none of these calls may block.
pub(crate) trait Source: Send + 'static {
    /// One of these is readable when records or changes wait.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;

    /// Up to `limit` records in the order sent, and whether more may wait.
    fn take_records(&mut self, limit: usize) -> (Vec<Record>, bool);

    /// The events that come with a copy of their stack. None may be older than a change that
    /// [`take_changes`](Self::take_changes) has given.
    fn take_copies(&mut self) -> Vec<Copied> {
        Vec::new()
    }

    /// How long the collector may sleep while no descriptor is readable.
    fn patience_ns(&self) -> u64 {
        u64::MAX
    }

    /// The mappings, forks, execs and exits since the last call, in any order.
    fn take_changes(&mut self) -> Vec<SideBandEvent>;

    /// The weights of all events from before the previous call, and the total of those for which
    /// there was no room.
    fn take_weights(&mut self) -> Result<(Vec<WeightRecord>, Weight), Error>;

    /// Is called each time the collector wakes.
    fn tend(&mut self, _now_ns: u64) -> Result<(), Error> {
        Ok(())
    }

    /// Is called after each [`take_weights`](Self::take_weights) while recording.
    fn follow_new_cpus(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Tells the source how full the snapshot queue is, in sixteenths, so that it can send fewer.
    fn set_backlog(&self, _sixteenths: u64) {}

    /// Returns a function that gives the key by which this source's records refer to an open file.
    fn file_locator(&self) -> Locate {
        Box::new(|_| None)
    }

    /// The walks that wait for an absent page, if it defers any.
    fn parking(&self) -> Result<Option<Parking>, Error> {
        Ok(None)
    }

    /// Where to send it unwind rules, if it walks stacks itself.
    fn rule_sink(&self) -> Option<Box<dyn RuleSink>> {
        None
    }
}

/// Takes the rules that user space has found, so that the next walk needs no snapshot.
pub(crate) trait RuleSink: Send {
    /// Says that mappings with this key hold the file `id`. Adding `shift` to an offset in such a
    /// mapping's backing gives the offset in that file.
    fn publish_file(
        &mut self,
        key: u64,
        id: FileId,
        rules: &FileRules,
        shift: u64,
    ) -> Result<(), Error>;

    /// Publishes a mapping that a walk in user space has met, and the file its code belongs to.
    /// `is_claimed` says that a runtime claims some of the process's generated code.
    fn publish_mapping(
        &mut self,
        mapping: &Mapping,
        owner: Option<&Owner>,
        is_claimed: bool,
    ) -> Result<(), Error>;

    /// Says that a process has this file, so that its runtime can capture for later snapshots.
    fn publish_runtime(&mut self, address_space: u64, owner: &Owner) -> Result<(), Error>;

    /// Replaces what runtimes claim of a process's generated code.
    fn publish_claims(&mut self, address_space: u64, claims: &[Descriptor]) -> Result<(), Error>;

    /// Withdraws these files' tables, and frees the memory of those withdrawn earlier.
    fn withdraw(&mut self, files: &[FileId]) -> Result<(), Error>;

    /// The memory that its tables take, in bytes.
    fn size(&self) -> usize;
}
