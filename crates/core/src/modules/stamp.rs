//! Tells whether a file has been written to. Its ctime alone cannot: deleting it changes that too.

use std::fs::File;
use std::hash::BuildHasher;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, SystemTime};

use rustc_hash::FxBuildHasher;

use crate::monotonic_ns;

/// A file's state at one moment.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub(super) changed: SystemTime,
    modified: SystemTime,
    size: u64,
    /// A hash of the page with the build ID, since `cp -p` can keep the time and the size.
    first_page: u64,
}

impl Stamp {
    pub(super) fn of(file: &File) -> Option<Self> {
        let (changed, status) = (changed_at(file)?, file.metadata().ok()?);
        let mut page = [0; 4096];
        let length = file.read_at(&mut page, 0).unwrap_or(0);
        Some(Self {
            changed,
            modified: status.modified().ok()?,
            size: status.len(),
            first_page: FxBuildHasher.hash_one(&page[..length]),
        })
    }

    /// Whether the file still has the contents that it had then.
    pub(super) fn still_describes(&self, file: &File) -> bool {
        let contents = |stamp: &Self| (stamp.modified, stamp.size, stamp.first_page);
        Self::of(file).is_some_and(|now| contents(&now) == contents(self))
    }

    /// Whether the last write came after a moment of `CLOCK_MONOTONIC`.
    pub(super) fn is_written_after(&self, time_ns: u64) -> bool {
        is_after(self.modified, time_ns) && is_after(self.changed, time_ns)
    }
}

pub(super) fn changed_at(file: &File) -> Option<SystemTime> {
    let status = file.metadata().ok()?;
    let since_epoch = Duration::new(status.ctime().max(0) as u64, status.ctime_nsec() as u32);
    SystemTime::UNIX_EPOCH.checked_add(since_epoch)
}

/// Whether a file's timestamp is later than `time_ns` of `CLOCK_MONOTONIC`. A timestamp in the
/// future must come from another clock, so it does not count.
pub(super) fn is_after(time: SystemTime, time_ns: u64) -> bool {
    let age = Duration::from_nanos(monotonic_ns().saturating_sub(time_ns));
    time.elapsed().is_ok_and(|elapsed| elapsed < age)
}
