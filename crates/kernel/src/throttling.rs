//! Measures how long the kernel throttles events that sample too fast. It reports that only through
//! records in their perf rings.

use std::collections::hash_map::{Entry, HashMap};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rootward_perf::{Bytes, Header, Record};

use crate::perf::Ring;

/// An event is throttled at most once a tick, so a ring holds half a second's records.
const RING_BYTES: usize = 32 << 10;
const READ_EVERY: Duration = Duration::from_millis(250);
/// The cap on one pause. The next scheduler tick ends throttling, so a later record only means that
/// the task was not running or the CPU was idle.
const LONGEST_TICK_NS: u64 = 10_000_000;

/// A ring for each CPU, and a thread that empties them.
pub(crate) struct Throttling {
    rings: Arc<Mutex<Rings>>,
    reader: Option<(Sender<()>, JoinHandle<()>)>,
}

#[derive(Default)]
struct Rings {
    by_cpu: HashMap<u32, Ring>,
    pauses: Pauses,
}

#[derive(Default)]
struct Pauses {
    /// When each unfinished pause began, by the ID of its event.
    open: HashMap<u64, u64>,
    total_ns: u64,
}

impl Throttling {
    /// Starts watching events, each given with its CPU.
    pub(crate) fn watch(events: &[(u32, OwnedFd)]) -> io::Result<Self> {
        let mut rings = Rings::default();
        for (cpu, event) in events {
            match rings.by_cpu.entry(*cpu) {
                Entry::Occupied(ring) => ring.get().receive_from(event)?,
                Entry::Vacant(new) => _ = new.insert(Ring::new(event.try_clone()?, RING_BYTES)?),
            }
        }
        let (rings, (line, hangup)) = (Arc::new(Mutex::new(rings)), mpsc::channel());
        let shared = rings.clone();
        let thread = thread::Builder::new().name("rw-throttling".into());
        let thread = thread.spawn(move || {
            while hangup.recv_timeout(READ_EVERY) == Err(RecvTimeoutError::Timeout) {
                total_ns(&shared);
            }
        })?;
        Ok(Self {
            rings,
            reader: Some((line, thread)),
        })
    }

    /// The sum over the events so far.
    pub(crate) fn total_ns(&self) -> u64 {
        total_ns(&self.rings)
    }
}

impl Drop for Throttling {
    fn drop(&mut self) {
        if let Some((line, thread)) = self.reader.take() {
            drop(line);
            let _ = thread.join();
        }
    }
}

fn total_ns(rings: &Mutex<Rings>) -> u64 {
    let Rings { by_cpu, pauses } = &mut *rings.lock().unwrap_or_else(PoisonError::into_inner);
    for ring in by_cpu.values_mut() {
        ring.drain(|header, body| pauses.add(header, body));
    }
    pauses.total_ns
}

impl Pauses {
    fn add(&mut self, header: Header, body: Bytes) {
        let Ok(Some(Record::Throttle {
            time_ns,
            stream_id,
            is_stopped,
        })) = Record::parse(header, body)
        else {
            return;
        };
        if is_stopped {
            self.open.insert(stream_id, time_ns);
        } else {
            let since_ns = self.open.remove(&stream_id).unwrap_or(time_ns);
            self.total_ns += time_ns.saturating_sub(since_ns).min(LONGEST_TICK_NS);
        }
    }

    #[cfg(any(test, fuzzing))]
    fn read(&mut self, records: &[u8]) {
        let mut rest = Bytes(records);
        while let Ok(Some((header, body))) = rest.record() {
            self.add(header, body);
        }
    }
}

#[cfg(fuzzing)]
pub(crate) fn fuzz(records: &[u8]) {
    Pauses::default().read(records);
}

#[cfg(test)]
mod tests {
    use perf_event_open_sys::bindings::{PERF_RECORD_THROTTLE, PERF_RECORD_UNTHROTTLE};
    use zerocopy::IntoBytes;

    use super::*;

    #[test]
    fn pauses_are_paired_by_event_and_last_a_tick_at_most() {
        let record = |kind: u32, time_ns, event| [32 << 48 | u64::from(kind), time_ns, 1, event];
        let (stop, go) = (PERF_RECORD_THROTTLE, PERF_RECORD_UNTHROTTLE);
        let mut pauses = Pauses::default();
        pauses.read([record(go, 5, 7), record(stop, 100, 7), record(stop, 150, 8)].as_bytes());
        pauses.read([24 << 48 | 2u64, 1, 1].as_bytes());
        pauses.read([record(go, 400, 7), record(go, u64::MAX, 8)].as_bytes());
        assert_eq!(pauses.total_ns, 300 + LONGEST_TICK_NS);
    }
}
