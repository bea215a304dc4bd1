//! Cached readings of `/proc/PID/maps`. A reading takes time in proportion to the mappings, and
//! each mapping may need one, so a reading is shared by all mappings that were seen before it.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rootward_kernel::MappedCode;
use rustc_hash::FxHashMap;

use super::READING_LIFE;
use super::maps::read_maps;
use crate::monotonic_ns;

/// How many of the file mappings on each side of some memory are its neighbours.
const NEIGHBOURS: usize = 4;

pub(super) struct Neighbour {
    pub(super) code: MappedCode,
    /// The addresses at which its file's text would lie, once that has been looked into.
    pub(super) text: OnceLock<Vec<Range<u64>>>,
}

/// One reading of a process's mappings, in order of address.
pub(super) struct MapsScan {
    all: Vec<Range<u64>>,
    files: Vec<Neighbour>,
    begun_ns: u64,
    expires_ns: u64,
}

impl MapsScan {
    /// `None` if the thread has gone, since its reading may then have stopped short.
    pub(super) fn take(tid: u32) -> Option<Self> {
        let (begun_ns, maps) = (monotonic_ns(), read_maps(tid));
        let taken_ns = monotonic_ns() - begun_ns;
        is_alive(tid).then_some(())?;
        let all = Vec::from_iter(maps.iter().map(|(code, _)| code.range.clone()));
        let files = maps.into_iter().filter(|(code, _)| code.numbers.inode != 0);
        let files = files.map(|(code, _)| Neighbour {
            code,
            text: OnceLock::new(),
        });
        Some(Self {
            all,
            files: files.collect(),
            begun_ns,
            expires_ns: begun_ns + taken_ns * READING_LIFE,
        })
    }

    pub(super) fn has(&self, range: &Range<u64>) -> bool {
        let next = self.all.partition_point(|other| other.end <= range.start);
        self.all.get(next).is_some_and(|it| overlap(it, range))
    }

    pub(super) fn neighbours(&self, start: u64) -> impl Iterator<Item = &Neighbour> {
        let files = &self.files;
        let place = files.partition_point(|it| it.code.range.start < start);
        let near = place.saturating_sub(NEIGHBOURS)..files.len().min(place + NEIGHBOURS + 1);
        let others = files[near].iter();
        others.filter(move |it| it.code.range.start != start)
    }
}

pub(super) fn is_alive(tid: u32) -> bool {
    std::fs::read_link(format!("/proc/{tid}/exe")).is_ok()
}

pub(super) fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

/// The readings that are still good, by process.
#[derive(Default)]
pub(crate) struct MapsScans(FxHashMap<u32, Arc<MapsScan>>);

impl MapsScans {
    /// A scan begun after `time_ns`. An older one may show what was mapped at an address before.
    pub(super) fn since(&mut self, time_ns: u64, pid: u32, tid: u32) -> Option<Arc<MapsScan>> {
        let now_ns = monotonic_ns();
        self.0.retain(|_, scan| now_ns < scan.expires_ns);
        if let Some(kept) = self.0.get(&pid).filter(|it| it.begun_ns > time_ns) {
            return Some(kept.clone());
        }
        let scan = Arc::new(MapsScan::take(tid)?);
        self.0.insert(pid, scan.clone());
        Some(scan)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reading_serves_only_the_mappings_that_were_met_before_it() {
        let (mut scans, pid) = (MapsScans::default(), std::process::id());
        let before_ns = monotonic_ns() - 1;
        let kept = Arc::new(MapsScan {
            expires_ns: u64::MAX,
            ..MapsScan::take(pid).unwrap()
        });
        scans.0.insert(pid, kept.clone());
        let mut is_reused = |time_ns| Arc::ptr_eq(&scans.since(time_ns, pid, pid).unwrap(), &kept);
        assert!(is_reused(before_ns) && !is_reused(monotonic_ns()));
    }
}
