//! How long one program runs under a process ID, and who is told as it does.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rootward_kernel::MappedCode;
use rootward_kernel::abi::GENERATION_SHIFT;
use rootward_symbols::Unopened;
use rootward_unwind::Frame;
use rustix::fs::AtFlags;

use super::AddressSpace;
use crate::{lock, monotonic_ns};

/// Stacks of a program that has ended may be on their way for this long.
pub(crate) const LINGER_NS: u64 = 10_000_000_000;

/// Bounds on when something happened, by `CLOCK_MONOTONIC`.
pub(crate) type Period = Range<u64>;

/// Where and when a stack was taken.
#[derive(Clone, Copy, Default)]
pub(crate) struct Moment {
    pub(crate) pid: u32,
    pub(crate) time_ns: u64,
}

impl Moment {
    /// The period whose events can share this stack's key. BPF gives a stack with generated code a
    /// new key in each such period, since the code may be replaced.
    pub(crate) fn generation(self) -> Period {
        let start = self.time_ns >> GENERATION_SHIFT << GENERATION_SHIFT;
        start..start + (1 << GENERATION_SHIFT)
    }
}

/// Is told what the target's processes do, while they may still be alive. `tid` is the thread that
/// did it. No call may block.
pub(crate) trait Watcher: Send + Sync {
    fn mapped(&self, moment: Moment, tid: u32, code: &MappedCode);

    /// It has mapped anonymous code, and now has these mappings.
    fn generated(&self, moment: Moment, tid: u32, space: &Arc<AddressSpace>);

    /// A fork or an exec, after which the PID stands for another program.
    fn replaced(&self, moment: Moment);

    /// A stack with these packed frames was seen.
    fn sampled(&self, moment: Moment, tid: u32, frames: &[u64]);
}

/// A program's run in one process, up to its exit or exec.
pub(crate) struct Lifetime {
    pub(crate) pid: u32,
    met_ns: u64,
    ended_ns: AtomicU64,
    /// Its directory in `/proc`, which empties when it exits, even if its PID is reused.
    entry: Mutex<Option<Unopened>>,
}

impl Lifetime {
    pub(crate) fn new(moment: Moment) -> Self {
        let entry = Unopened::at(format!("/proc/{}", moment.pid)).ok();
        let ended_ns = entry
            .as_ref()
            .map_or(monotonic_ns() + LINGER_NS, |_| u64::MAX);
        Self {
            pid: moment.pid,
            met_ns: moment.time_ns,
            ended_ns: ended_ns.into(),
            entry: Mutex::new(entry),
        }
    }

    pub(crate) fn lasts_until(&self, time_ns: u64) -> bool {
        time_ns < self.ended_ns.load(Relaxed)
    }

    /// Ends it at a fork or exec, unless it was first seen after that. The event may be handled
    /// later than the first samples of the program that it started.
    pub(crate) fn end_at(&self, time_ns: u64) {
        if time_ns > self.met_ns {
            self.ended_ns.fetch_min(time_ns, Relaxed);
        }
    }

    /// Looks whether it is still running.
    pub(crate) fn is_running(&self) -> bool {
        let (mut entry, now_ns) = (lock(&self.entry), monotonic_ns());
        let has_exited = |entry: &mut Unopened| {
            !self.lasts_until(now_ns)
                || rustix::fs::statat(&*entry, "stat", AtFlags::empty()).is_err()
        };
        if entry.take_if(has_exited).is_some() {
            self.ended_ns.fetch_min(now_ns, Relaxed);
        }
        entry.is_some()
    }
}

/// The address of a packed frame, if it lies in generated code.
pub(crate) fn address_of(packed: u64) -> Option<u64> {
    match Frame::unpack(packed) {
        Frame::Anonymous(address) => Some(address),
        _ => None,
    }
}
