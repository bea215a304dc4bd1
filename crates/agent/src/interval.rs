//! Merges slices, the profiles from each flush of the recording, into one interval's profile.

use std::collections::HashMap;
use std::time::{SystemTime, UNIX_EPOCH};

use rootward::Summary;
use rootward_profile::{Merger, Profile};

use crate::tally::Tally;

#[derive(Default)]
pub(crate) struct Interval {
    merger: Option<Merger>,
    /// The last slice's.
    summary: Option<Summary>,
    tally: Tally,
    hashes: Hashes,
}

/// OpenTelemetry's hash of each file, by path and identity.
pub(crate) type Hashes = HashMap<(String, String), [u8; 16]>;

pub(crate) struct Finished {
    pub(crate) profile: Profile,
    pub(crate) hashes: Hashes,
}

impl Interval {
    pub(crate) fn add(&mut self, slice: Profile, mut summary: Summary) -> anyhow::Result<()> {
        match &mut self.merger {
            Some(merger) => merger.add(&slice)?,
            None => self.merger = Some(Merger::new(&slice)),
        }
        self.tally.add(&summary);
        self.hashes.extend(summary.head_tail_hashes.drain(..));
        self.summary = Some(summary);
        Ok(())
    }

    /// `None` if it has no slice.
    pub(crate) fn finish(self) -> Option<Finished> {
        let (summary, mut profile) = (self.summary?, self.merger?.finish());
        let host = rustix::system::uname().nodename().to_string_lossy().into();
        profile.notes = vec![
            ("command".into(), summary.target),
            ("event".into(), summary.event),
            ("host".into(), host),
        ];
        profile.notes.extend(self.tally.notes());
        Some(Finished {
            profile,
            hashes: self.hashes,
        })
    }
}

impl Finished {
    pub(crate) fn start(&self) -> SystemTime {
        self.profile.start.unwrap_or(UNIX_EPOCH)
    }
}
