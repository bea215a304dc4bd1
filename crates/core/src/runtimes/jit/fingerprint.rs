//! Watches the bytes at sampled addresses, to notice when code is replaced with no new entry in a
//! perf map or jitdump.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use rootward_unwind::state::BLOCK_SIZE;

use super::history::Period;
use crate::monotonic_ns;

/// How many bytes are compared. JIT compilers patch calls and constants in live code, so only a
/// change to most of them counts.
const WATCHED: usize = 32;
const MOST_ADDRESSES: usize = 1 << 20;
const MOST_CHANGES: usize = 32;

#[derive(Default)]
struct Fingerprint {
    /// The bytes, and a time before they were read.
    last: Option<([u8; WATCHED], u64)>,
    /// A time after the first reading, if there has been one.
    watched_ns: Option<u64>,
    changes: Vec<Period>,
    /// How many releases there have been since the address was last sampled.
    idle: u8,
}

#[derive(Default)]
pub(super) struct Fingerprints(BTreeMap<u64, Fingerprint>);

impl Fingerprints {
    pub(super) fn watch(&mut self, address: u64) {
        if self.0.len() < MOST_ADDRESSES {
            self.0.entry(address).or_default().idle = 0;
        }
    }

    /// Forgets the addresses that two intervals of a continuous recording have not had.
    pub(super) fn release(&mut self) {
        self.0.retain(|_, fingerprint| {
            fingerprint.idle += 1;
            fingerprint.idle <= 2
        });
    }

    /// Since when an address has been watched, and when its code changed.
    pub(super) fn changes(&self, address: u64) -> (Option<u64>, &[Period]) {
        let fingerprint = self.0.get(&address);
        fingerprint.map_or((None, &[]), |it| (it.watched_ns, &it.changes))
    }

    /// `memory` is the process's `/proc/PID/mem`.
    pub(super) fn check(&mut self, memory: &File) {
        let (mut page, mut held) = ([0; BLOCK_SIZE], None);
        let (mut is_read, mut reading) = (false, 0..0);
        for (&address, fingerprint) in &mut self.0 {
            let within = address as usize % BLOCK_SIZE;
            let start = address - within as u64;
            if held.replace(start) != Some(start) {
                reading.start = monotonic_ns();
                is_read = memory.read_exact_at(&mut page, start).is_ok();
                reading.end = monotonic_ns();
            }
            let bytes =
                page[within.saturating_sub(WATCHED / 2).min(BLOCK_SIZE - WATCHED)..].first_chunk();
            // Memory that a runtime has given back reads as zeros, which replace no code.
            if let Some(bytes) = bytes.filter(|it| is_read && **it != [0; WATCHED]) {
                fingerprint.see(bytes, &reading);
            }
        }
    }
}

impl Fingerprint {
    fn see(&mut self, bytes: &[u8; WATCHED], reading: &Period) {
        self.watched_ns.get_or_insert(reading.end);
        let Some((before, then_ns)) = self.last.replace((*bytes, reading.start)) else {
            return;
        };
        let differing = before.iter().zip(bytes).filter(|(old, new)| old != new);
        if before != *bytes && differing.count() > WATCHED / 2 {
            self.changes.push(then_ns..reading.end);
        }
        if self.changes.len() > MOST_CHANGES {
            self.changes[0].end = self.changes.remove(1).end;
        }
    }
}
