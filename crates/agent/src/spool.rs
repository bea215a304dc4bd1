//! The on-disk queue of requests for the receiver, and a ledger of what became of earlier ones.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::SystemTime;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::Storage;
use crate::folder::Folder;

pub(crate) const LEDGER: &str = "ledger.json";

/// What became of an interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Delivered,
    /// The receiver took it, and rejected a part.
    Partial,
    /// It had no samples, so nothing was sent.
    Empty,
    /// The receiver refused it for good.
    Refused,
    /// It was dropped from a full spool to make room for newer ones.
    Overflowed,
    /// It could not be written, or read back.
    Unstored,
}

impl Outcome {
    pub(crate) const ALL: [Self; 6] = [
        Self::Delivered,
        Self::Partial,
        Self::Empty,
        Self::Refused,
        Self::Overflowed,
        Self::Unstored,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Delivered => "delivered",
            Self::Partial => "partial",
            Self::Empty => "empty",
            Self::Refused => "dropped_refused",
            Self::Overflowed => "dropped_spool_full",
            Self::Unstored => "dropped_disk_error",
        }
    }
}

/// The spool's saved state. It is written before a request's file is removed, so that a kill in
/// between neither loses a count nor sends the request again.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Ledger {
    outcomes: BTreeMap<String, u64>,
    /// The files that have been counted, and may not have been removed.
    settled: Vec<String>,
    /// The progress of each file that has been sent in part.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    begun: BTreeMap<String, Progress>,
}

/// How much of an interval needs no more sending.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Progress {
    /// By the profile's number in the stored request.
    profiles: BTreeMap<usize, Settled>,
    pub(crate) has_taken: bool,
    pub(crate) has_rejected: bool,
}

/// How many of a profile's first samples need no more sending, and how many requests they took.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Settled {
    pub(crate) samples: usize,
    pub(crate) pieces: u32,
}

impl Progress {
    pub(crate) fn of(&self, profile: usize) -> Settled {
        self.profiles.get(&profile).copied().unwrap_or_default()
    }

    pub(crate) fn advance(&mut self, profile: usize, samples: usize) {
        let pieces = self.of(profile).pieces.saturating_add(1);
        self.profiles.insert(profile, Settled { samples, pieces });
    }

    pub(crate) fn outcome(&self) -> Outcome {
        match (self.has_taken, self.has_rejected) {
            (true, false) => Outcome::Delivered,
            (true, true) => Outcome::Partial,
            (false, _) => Outcome::Refused,
        }
    }
}

/// An interval that is being sent.
pub(crate) struct Taken {
    pub(crate) name: String,
    pub(crate) body: std::io::Result<Vec<u8>>,
    pub(crate) progress: Progress,
}

/// What waits to be sent.
pub(crate) struct Backlog {
    pub(crate) intervals: usize,
    pub(crate) bytes: u64,
}

pub(crate) struct Spool {
    folder: Folder,
    ledger: Ledger,
    /// Each file's size, by its name.
    waiting: BTreeMap<String, u64>,
    /// The one that is being sent.
    taken: Option<String>,
}

impl Spool {
    pub(crate) fn open(storage: &Storage) -> anyhow::Result<Self> {
        let folder = Folder::open(storage, ".otlp.gz", true)?;
        let path = storage.path.display();
        let ledger: Ledger = match folder.read(LEDGER) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Ledger::default()),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        }
        .with_context(|| format!("cannot read {path}/{LEDGER}; remove it to count from 0"))?;
        for name in ledger.settled.iter().filter(|name| !name.contains('/')) {
            folder.remove(name)?;
        }
        Ok(Self {
            waiting: folder.list()?.into_iter().collect(),
            folder,
            ledger,
            taken: None,
        })
    }

    /// Adds a request, and returns how many older ones were dropped to make room.
    pub(crate) fn add(&mut self, start: SystemTime, body: &[u8]) -> anyhow::Result<usize> {
        let name = self.folder.name_at(start);
        let mut store = || {
            self.folder.restore()?;
            let old = self
                .folder
                .in_the_way_of(body.len(), self.taken.as_deref())?;
            let dropped = old.len();
            if dropped > 0 {
                // Ignore errors: on a full disk, the ledger may fit only once these are removed.
                let _ = self.settle(old, Outcome::Overflowed);
            }
            self.folder.write(&name, body).map(|()| dropped)
        };
        let stored = store();
        match stored {
            Ok(_) => drop(self.waiting.insert(name, body.len() as u64)),
            Err(_) => drop(self.settle(vec![name], Outcome::Unstored)),
        }
        stored
    }

    /// Counts an interval that has nothing to send.
    pub(crate) fn add_empty(&mut self, start: SystemTime) -> anyhow::Result<()> {
        self.settle(vec![self.folder.name_at(start)], Outcome::Empty)
    }

    /// The oldest request for which `is_aside` is false, or else the oldest of all. It is not
    /// dropped to make room until it is [given back](Self::give_back).
    pub(crate) fn take(&mut self, is_aside: impl Fn(&str) -> bool) -> Option<Taken> {
        let next = self.waiting.keys().find(|name| !is_aside(name));
        self.taken = next.or(self.waiting.keys().next()).cloned();
        let name = self.taken.clone()?;
        Some(Taken {
            body: self.folder.read(&name),
            progress: self.ledger.begun.get(&name).cloned().unwrap_or_default(),
            name,
        })
    }

    /// Gives back the request, of which a part is still to be sent, in this run or the next.
    pub(crate) fn give_back_rest(&mut self, progress: Progress) -> anyhow::Result<()> {
        (self.ledger.begun).extend(self.taken.take().map(|name| (name, progress)));
        self.write_ledger()
    }

    pub(crate) fn holds(&self, name: &str) -> bool {
        self.waiting.contains_key(name)
    }

    /// Gives back the taken request. With an outcome it is counted and removed;
    /// without, it stays queued.
    pub(crate) fn give_back(&mut self, outcome: Option<Outcome>) -> anyhow::Result<()> {
        match self.taken.take().zip(outcome) {
            Some((name, outcome)) => self.settle(vec![name], outcome),
            None => Ok(()),
        }
    }

    pub(crate) fn backlog(&self) -> Backlog {
        Backlog {
            intervals: self.waiting.len(),
            bytes: self.waiting.values().sum(),
        }
    }

    pub(crate) fn count(&self, outcome: Outcome) -> u64 {
        self.ledger
            .outcomes
            .get(outcome.name())
            .copied()
            .unwrap_or(0)
    }

    fn settle(&mut self, names: Vec<String>, outcome: Outcome) -> anyhow::Result<()> {
        let count = self
            .ledger
            .outcomes
            .entry(outcome.name().into())
            .or_default();
        *count = count.saturating_add(names.len() as u64);
        for name in &names {
            self.waiting.remove(name);
        }
        self.ledger.settled = names;
        let mut result = self.write_ledger();
        for name in &self.ledger.settled {
            result = result.and(self.folder.remove(name));
        }
        result
    }

    fn write_ledger(&mut self) -> anyhow::Result<()> {
        (self.ledger.begun).retain(|name, _| self.waiting.contains_key(name));
        let ledger = serde_json::to_vec(&self.ledger)?;
        self.folder.restore()?;
        self.folder.write(LEDGER, &ledger)
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    fn open(folder: &tempfile::TempDir) -> Spool {
        let path = folder.path().join("spool");
        Spool::open(&Storage {
            path,
            limit: 3 * 4096,
        })
        .unwrap()
    }

    fn add(spool: &mut Spool, second: u8) -> usize {
        let start = UNIX_EPOCH + Duration::from_secs(second.into());
        spool.add(start, &[second]).unwrap()
    }

    #[test]
    fn the_oldest_go_first_but_never_the_one_being_sent() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = open(&folder);
        assert_eq!([1, 2, 3].map(|second| add(&mut spool, second)), [0; 3]);
        assert_eq!(spool.take(|_| false).unwrap().body.unwrap(), [1]);
        assert_eq!(add(&mut spool, 4), 1);
        spool.give_back(Some(Outcome::Delivered)).unwrap();
        assert_eq!(spool.take(|_| false).unwrap().body.unwrap(), [3]);
        let counts = [Outcome::Delivered, Outcome::Overflowed].map(|it| spool.count(it));
        assert_eq!((counts, spool.backlog().intervals), ([1, 1], 2));
    }

    #[test]
    fn a_spool_that_is_removed_is_made_again_and_keeps_its_counts() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = open(&folder);
        spool.add_empty(UNIX_EPOCH).unwrap();
        add(&mut spool, 1);
        std::fs::remove_dir_all(folder.path().join("spool")).unwrap();
        add(&mut spool, 2);
        assert!(spool.take(|_| false).unwrap().body.is_err());
        spool.give_back(Some(Outcome::Unstored)).unwrap();
        drop(spool);

        let mut spool = open(&folder);
        assert_eq!(spool.take(|_| false).unwrap().body.unwrap(), [2]);
        assert_eq!(
            [Outcome::Empty, Outcome::Unstored].map(|it| spool.count(it)),
            [1, 1]
        );
    }

    #[test]
    fn a_kill_between_counting_and_removing_repeats_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = open(&folder);
        add(&mut spool, 1);
        add(&mut spool, 2);
        spool.take(|_| false);
        spool.give_back(Some(Outcome::Delivered)).unwrap();
        std::fs::write(
            folder.path().join("spool/19700101T000001.000Z.otlp.gz"),
            [1],
        )
        .unwrap();
        drop(spool);

        let mut spool = open(&folder);
        assert_eq!(spool.take(|_| false).unwrap().body.unwrap(), [2]);
        assert_eq!(
            (spool.count(Outcome::Delivered), spool.backlog().intervals),
            (1, 1)
        );
    }
}
