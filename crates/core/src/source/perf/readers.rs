//! A thread on each CPU, which empties that CPU's ring.
//!
//! perf copies only the top of the stack. A deep stack's rest and a runtime's heap must be read
//! from the process, before the thread changes them. A sample wakes the reader on its own CPU, which
//! takes that CPU from the thread, so the thread stands still while the reader captures.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use rootward_kernel::abi::Thread;
use rootward_kernel::event::Plan;
use rootward_kernel::{CopyRing, stand_by_on};
use rootward_unwind::Walker;
use rustix::event::{PollFd, PollFlags, poll};

use super::records::{Happening, Sample, What};
use super::stops::Stops;
use crate::pipeline::{Capturer, Sighting};
use crate::support::Bell;
use crate::{Error, lock, monotonic_ns, spawn};

/// The collector is woken once a reader holds this much.
const BATCH_BYTES: usize = 256 << 10;
/// Beyond this, a reader keeps no copies until the collector has come.
const MOST_BYTES: usize = 32 << 20;
const LONGEST_NAP: Duration = Duration::from_millis(20);
/// Samples are thinned once captures take more than one part in this many of a thread's time.
const BUDGET_PARTS: u64 = 10;
const LONGEST_STRIDE: u64 = 6;
/// How long after a new mapping each sample goes to the unwinder at once, which may find a runtime.
const ALERT_NS: u64 = 30_000_000;
/// A stack of this size may soon outgrow its copy, or have an untouched page that ends the copy.
const LARGE_STACK: usize = 16 << 10;
/// How long a reader stays awake for each sample, after one that may have needed a capture.
const WATCH_NS: u64 = 200_000_000;

#[derive(Default)]
pub(super) struct Counts {
    pub(super) captures: AtomicU64,
    pub(super) capturing_ns: AtomicU64,
    pub(super) passed_over: AtomicU64,
    pub(super) overflows: AtomicU64,
    pub(super) throttles: AtomicU64,
    /// Samples of processes whose memory we may not read.
    pub(super) denials: AtomicU64,
}

/// A ring, and what has been taken out of it.
struct Inbox {
    ring: CopyRing,
    taken: Vec<Happening>,
    bytes: usize,
}

impl Inbox {
    fn fill(&mut self, period: u64) {
        self.ring.drain(|attr, header, body| {
            let happening = Happening::parse(attr, header, body, period, self.bytes < MOST_BYTES);
            self.bytes += happening.as_ref().map_or(0, Happening::size);
            self.taken.extend(happening);
        });
    }
}

/// What the readers and the collector have in common.
pub(super) struct Shared {
    inboxes: Vec<Mutex<Inbox>>,
    /// What the engine itself has to tell.
    notices: Mutex<Vec<Happening>>,
    /// That of the samples, or 0 if there are none, or they carry their own.
    pub(super) period: u64,
    /// `None` if the target decides how fast samples come.
    pub(super) frequency: Option<u32>,
    /// Readable when the collector should come.
    pub(super) bell: Bell,
    alert_until_ns: AtomicU64,
    pub(super) capturer: OnceLock<Capturer>,
    pub(super) counts: Counts,
}

impl Shared {
    pub(super) fn new(rings: Vec<CopyRing>, plan: Option<&Plan>) -> Result<Self, Error> {
        let inbox = |ring| Inbox {
            ring,
            taken: Vec::new(),
            bytes: 0,
        };
        Ok(Self {
            inboxes: rings.into_iter().map(inbox).map(Mutex::new).collect(),
            notices: Mutex::default(),
            period: plan.and_then(Plan::period).unwrap_or(0),
            frequency: plan
                .filter(|it| it.is_paced())
                .map(|it| it.frequency().max(1)),
            bell: Bell::new()?,
            alert_until_ns: 0.into(),
            capturer: OnceLock::new(),
            counts: Counts::default(),
        })
    }

    pub(super) fn each_ring<E>(
        &self,
        mut act: impl FnMut(&CopyRing) -> Result<(), E>,
    ) -> Result<(), E> {
        self.inboxes.iter().try_for_each(|it| act(&lock(it).ring))
    }

    /// Tells of the threads that are there as the recording begins.
    pub(super) fn begin(&self, threads: &[Thread]) {
        let found = threads
            .iter()
            .map(|&it| Happening::now(it.pid, it.tid, What::Found(it)));
        lock(&self.notices).extend(found);
        self.alert();
    }

    pub(super) fn end(&self) {
        lock(&self.notices).push(Happening::now(0, 0, What::End));
    }

    pub(super) fn alert(&self) {
        self.alert_until_ns.store(monotonic_ns() + ALERT_NS, SeqCst);
    }

    /// Adds all that has happened so far, in no order.
    pub(super) fn take(&self, all: &mut Vec<Happening>) {
        self.bell.silence();
        all.append(&mut lock(&self.notices));
        for inbox in &self.inboxes {
            let inbox = &mut *lock(inbox);
            inbox.fill(self.period);
            all.append(&mut inbox.taken);
            inbox.bytes = 0;
        }
    }
}

/// Dropping it ends the threads.
pub(super) struct Readers {
    stop: Arc<Bell>,
    threads: Vec<JoinHandle<()>>,
}

impl Readers {
    pub(super) fn start(shared: &Arc<Shared>, capturer: Capturer) -> Result<Self, Error> {
        let capturer = shared.capturer.get_or_init(|| capturer);
        let mut readers = Self {
            stop: Bell::new()?.into(),
            threads: Vec::new(),
        };
        for (index, inbox) in shared.inboxes.iter().enumerate() {
            let samples = lock(inbox).ring.bell();
            let samples = samples.map_err(|error| Error::system("watch a ring", error))?;
            let reader = Reader {
                shared: shared.clone(),
                capturer: capturer.clone(),
                index,
                walker: None,
                capture_ns: 0,
                skipped: 0,
                watch_until_ns: 0,
                stops: Stops::default(),
            };
            let stop = readers.stop.clone();
            readers
                .threads
                .push(spawn("reader", move || reader.run(&samples, &stop))?);
        }
        Ok(readers)
    }

    pub(super) fn stop(&mut self) {
        self.stop.ring();
        self.threads.drain(..).for_each(|it| drop(it.join()));
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        self.stop();
    }
}

struct Reader {
    shared: Arc<Shared>,
    capturer: Capturer,
    index: usize,
    walker: Option<Walker>,
    /// A slow average of what captures take. Thinning by the last one's would favour some stacks.
    capture_ns: u64,
    /// How many samples have been passed over since the last one that was kept.
    skipped: u64,
    watch_until_ns: u64,
    stops: Stops,
}

impl Reader {
    fn run(mut self, samples: &OwnedFd, stop: &Bell) {
        let shared = self.shared.clone();
        let inbox = &shared.inboxes[self.index];
        let (cpu, capacity) = {
            let ring = &lock(inbox).ring;
            (ring.cpu, ring.capacity as u32)
        };
        stand_by_on(cpu);
        let nap = shared.frequency.map_or(LONGEST_NAP, |hertz| {
            (Duration::from_secs(1) * capacity / 3 / hertz).min(LONGEST_NAP)
        });
        let (nap, mut may_nap) = (nap.try_into().ok(), false);
        loop {
            let mut both = [
                PollFd::new(stop, PollFlags::IN),
                PollFd::new(samples, PollFlags::IN),
            ];
            let _ = match may_nap {
                true => poll(&mut both[..1], nap.as_ref()),
                false => poll(&mut both, None),
            };
            if !both[0].revents().is_empty() {
                return;
            }
            // The thread that owns the ring has ended, so polling it would never wait again.
            let is_hung_up = both[1].revents().contains(PollFlags::HUP);
            may_nap = self.read(&mut lock(inbox)) && shared.frequency.is_some() || is_hung_up;
        }
    }

    /// Returns whether samples are coming that need no capture, and so can wait.
    fn read(&mut self, inbox: &mut Inbox) -> bool {
        let known = inbox.taken.len();
        inbox.fill(self.shared.period);
        let mut is_urgent = monotonic_ns() < self.shared.alert_until_ns.load(SeqCst);
        let (mut has_samples, mut stop) = (false, None);
        for Happening {
            pid,
            tid,
            time_ns,
            what,
        } in inbox.taken[known..].iter_mut().rev()
        {
            let sample = match what {
                What::Sample(sample) => sample,
                What::SwitchedOut { .. } => {
                    stop = Some((*tid, *time_ns));
                    continue;
                }
                _ => continue,
            };
            let is_last = !std::mem::replace(&mut has_samples, true);
            let sighting = self.capturer.sighting(*pid);
            is_urgent |= sighting.is_none();
            let is_large = sample.pages.size() >= LARGE_STACK;
            // All of a process's samples are treated alike, or thinning would shift weight among them.
            if sighting
                .as_ref()
                .map_or(is_large, |it| self.wants(it, *tid, is_large))
            {
                self.watch_until_ns = *time_ns + WATCH_NS;
                (sample.ticks, sample.lacks_capture) = (self.thin(), true);
            }
            let stop = stop.filter(|it| it.0 == *tid && is_last && sample.ticks > 0);
            let before = sample.pages.size();
            if stop.is_some_and(|it| self.stops.is_at_once(it.1.saturating_sub(*time_ns), before)) {
                is_urgent |= !self.capture(sample, sighting.as_deref());
                sample.captured_bytes = sample.pages.size() - before;
                inbox.bytes += sample.captured_bytes;
            }
        }
        if is_urgent {
            self.watch_until_ns = monotonic_ns() + WATCH_NS;
        }
        if is_urgent || inbox.bytes > BATCH_BYTES {
            self.shared.bell.ring();
        }
        has_samples && monotonic_ns() > self.watch_until_ns
    }

    /// Whether a process's walks need captures, and can have them.
    fn wants(&self, sighting: &Sighting, tid: u32, has_large_stack: bool) -> bool {
        let needs = sighting.needs_memory.fetch_or(has_large_stack, SeqCst) || has_large_stack;
        let is_denied = needs && self.capturer.memory(sighting, tid).is_denied.load(SeqCst);
        self.shared
            .counts
            .denials
            .fetch_add(is_denied.into(), SeqCst);
        needs && !is_denied
    }

    /// How many ticks the next sample stands for. With 0 it is passed over.
    fn thin(&mut self) -> u64 {
        let hertz = u64::from(self.shared.frequency.unwrap_or(0));
        let stride = (BUDGET_PARTS * self.capture_ns * hertz).div_ceil(1_000_000_000);
        self.skipped += 1;
        match self.skipped >= stride.min(LONGEST_STRIDE) {
            true => std::mem::take(&mut self.skipped),
            false => 0,
        }
    }

    /// Returns whether that gave a whole stack.
    fn capture(&mut self, sample: &mut Sample, sighting: Option<&Sighting>) -> bool {
        let Sample { begun, pages, .. } = sample;
        let begun_ns = monotonic_ns();
        let walker = self.walker.get_or_insert_default();
        let Some(is_whole) = self.capturer.capture(walker, sighting, begun, pages) else {
            return false;
        };
        (sample.read_until_ns, sample.lacks_capture) = (monotonic_ns(), false);
        let took_ns = sample.read_until_ns - begun_ns;
        self.capture_ns = self.capture_ns - self.capture_ns / 64 + took_ns / 64;
        self.shared.counts.captures.fetch_add(1, SeqCst);
        self.shared.counts.capturing_ns.fetch_add(took_ns, SeqCst);
        is_whole
    }
}
