//! Keeps the names that a runtime has for a process's threads, which the kernel cuts to 15 bytes.

#![allow(dead_code, reason = "any runtime may be removed")]

use std::fs;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::time::{ClockId, clock_gettime};

/// The pause between two readings is this many times the CPU time of one. It also grows with the
/// process's age, since most threads start early. A thread that is new to us cuts it short.
const REST: u32 = 500;
const SHORT_REST: u32 = 50;
const LONGEST_IDLE_PAUSE: Duration = Duration::from_secs(2);
/// How many pauses one thread may cut short. A reading fails while a collector moves the name.
const MOST_TRIES: u32 = 16;
const KERNEL_NAME_SIZE: usize = 15;
/// How many of a thread's names are kept.
const MOST_NAMES: usize = 4;
/// Past this many threads, those that have ended are forgotten.
const MOST_THREADS: usize = 1 << 14;

pub(super) struct ThreadNames {
    pid: u32,
    /// The name that a thread has if nobody has told the kernel of another.
    inherited: String,
    /// Oldest first, by the thread's ID in our namespace.
    names: FxHashMap<u32, Vec<String>>,
    /// Threads' IDs in our namespace, by those in their own.
    ids: FxHashMap<u32, u32>,
    met: Instant,
    next_reading: Instant,
    earliest_reading: Instant,
    /// The last thread that cut a pause short, and how many it has.
    noticed: (u32, u32),
}

impl ThreadNames {
    pub(super) fn new(pid: u32) -> Self {
        let name = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
        Self {
            pid,
            inherited: String::from_utf8_lossy(name.trim_ascii_end()).into(),
            names: FxHashMap::default(),
            ids: FxHashMap::default(),
            met: Instant::now(),
            next_reading: Instant::now(),
            earliest_reading: Instant::now(),
            noticed: (0, 0),
        }
    }

    pub(super) fn is_due(&self) -> bool {
        Instant::now() >= self.next_reading
    }

    /// This thread is running the language's code.
    pub(super) fn notice(&mut self, tid: u32) {
        if self.names.contains_key(&tid) || self.next_reading <= self.earliest_reading {
            return;
        }
        let (last, tries) = self.noticed;
        let tries = if last == tid { tries } else { 0 };
        if tries < MOST_TRIES {
            (self.noticed, self.next_reading) = ((tid, tries + 1), self.earliest_reading);
        }
    }

    /// Takes the threads that were read since the calling thread's [`cpu_time`] was `begun`, by
    /// their IDs in the process's namespace.
    pub(super) fn add(&mut self, begun: Duration, threads: Vec<(u32, String)>) {
        if threads.iter().any(|(own, _)| !self.ids.contains_key(own)) {
            self.read_ids();
        }
        for (own, name) in threads {
            let Some(&tid) = self.ids.get(&own) else {
                continue;
            };
            let names = self.names.entry(tid).or_default();
            names.retain(|it| *it != name);
            names.push(name);
            names.drain(..names.len().saturating_sub(MOST_NAMES));
        }
        if self.names.len() > MOST_THREADS.max(2 * self.ids.len()) {
            let live = rustc_hash::FxHashSet::from_iter(self.ids.values());
            self.names.retain(|tid, _| live.contains(tid));
        }
        let idle = (self.met.elapsed() / 8).min(LONGEST_IDLE_PAUSE);
        let (now, cost) = (Instant::now(), cpu_time().saturating_sub(begun));
        self.next_reading = now + idle.max(cost * REST);
        self.earliest_reading = now + cost * SHORT_REST;
    }

    /// The one name that the kernel's is a cut copy of, or that the kernel was never told of.
    pub(super) fn get(&self, tid: u32, kernel_name: &str) -> Option<String> {
        // The cut may lie in the midst of a character.
        let start = kernel_name.trim_end_matches(char::REPLACEMENT_CHARACTER);
        let is_cut = kernel_name.len() >= KERNEL_NAME_SIZE;
        let fits =
            |name: &&String| kernel_name == self.inherited || (is_cut && name.starts_with(start));
        let mut fitting = self.names.get(&tid)?.iter().filter(fits);
        fitting.next().filter(|_| fitting.next().is_none()).cloned()
    }

    fn read_ids(&mut self) {
        let known = FxHashMap::from_iter(self.ids.drain().map(|(own, tid)| (tid, own)));
        let tasks = fs::read_dir(format!("/proc/{}/task", self.pid))
            .into_iter()
            .flatten();
        let ids = tasks.filter_map(|task| {
            let task = task.ok()?;
            let tid = task.file_name().to_str()?.parse().ok()?;
            let read = || {
                let status = fs::read(task.path().join("status")).ok()?;
                let status = String::from_utf8_lossy(&status);
                let ids = status
                    .split('\n')
                    .find_map(|line| line.strip_prefix("NSpid:"))?;
                ids.split_whitespace().last()?.parse().ok()
            };
            Some((known.get(&tid).copied().or_else(read)?, tid))
        });
        self.ids = ids.collect();
    }
}

pub(super) fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_thread_whose_name_was_not_read_is_tried_again_but_not_for_ever() {
        let mut threads = super::ThreadNames::new(0);
        let is_hurried = |_: &u32| {
            threads.next_reading = threads.earliest_reading + super::LONGEST_IDLE_PAUSE;
            threads.notice(7);
            threads.next_reading == threads.earliest_reading
        };
        assert_eq!((0..100).filter(is_hurried).count(), 16);
    }

    #[test]
    fn a_renamed_thread_never_gets_a_name_of_another_time() {
        let mut threads = super::ThreadNames::new(0);
        let names = [
            "worker",
            "worker: GET /checkout",
            "request-handler-0",
            "request-handler-1",
        ];
        threads.names.insert(7, names.map(String::from).into());
        assert_eq!(threads.get(7, "worker"), None);
        assert_eq!(threads.get(7, "worker: GET /ch").unwrap(), names[1]);
        assert_eq!(threads.get(7, "request-handler"), None);
    }
}
