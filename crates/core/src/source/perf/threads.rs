//! Follows each thread through perf's records, and makes events of its samples and waits.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rootward_kernel::UserStack;
use rootward_kernel::abi::{
    KEY_LOST_RING, KEY_NO_WAKER, KEY_SHORT_WAIT, RECORD_WEIGHT, Thread, Weight, WeightRecord,
};
use rootward_unwind::state::Cursor;
use rootward_unwind::{Ending, Walker};
use rustc_hash::{FxHashMap, FxHashSet};

use super::missed::Missed;
use super::readers::Shared;
use super::records::{Happening, Sample, What};
use super::sleepers::{self, Sleeper};
use crate::monotonic_ns;
use crate::pipeline::{Copied, Unkeyed};
use crate::process::{Pages, live_stack};

/// How often blocked threads are looked for.
const LOOK_NS: u64 = 2_000_000;
/// A wait that was not seen is a short one, up to this long.
const SHORT_NS: u64 = 2 * LOOK_NS;
/// A sleeper whose stack was not whole is read again after 4, 16, 64, 256 and 1,024 looks.
const MOST_READINGS: u32 = 6;
/// Reading sleepers must not keep the collector from its rings for longer than this.
const LONGEST_LOOK_NS: u64 = 5_000_000;

#[derive(Clone, Copy)]
pub(crate) struct WaitSettings {
    /// Whether the time that a preempted thread waits for a CPU counts.
    pub(crate) for_cpu: bool,
    pub(crate) shortest: Duration,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    /// As after a loss of records.
    #[default]
    Unknown,
    Running,
    Runnable,
    Blocked,
}

#[derive(Default)]
struct Task {
    thread: Thread,
    state: State,
    since_ns: u64,
    /// The time that it has run since its last event.
    running_ns: u64,
    missed: Missed,
    sleeper: Option<Sleeper>,
    readings: u32,
}

pub(super) struct Threads {
    waits: Option<WaitSettings>,
    shared: Arc<Shared>,
    tasks: FxHashMap<u32, Task>,
    /// By process, a number that each fork and exec changes.
    address_spaces: FxHashMap<u32, u64>,
    last_address_space: u64,
    /// Blocked threads, and when to read each.
    unread: FxHashMap<u32, u64>,
    walker: Walker,
    pub(super) copies: Vec<Copied>,
    pub(super) stackless: Vec<WeightRecord>,
}

impl Threads {
    pub(super) fn new(waits: Option<WaitSettings>, shared: Arc<Shared>) -> Self {
        Self {
            waits,
            shared,
            tasks: FxHashMap::default(),
            address_spaces: FxHashMap::default(),
            last_address_space: 0,
            unread: FxHashMap::default(),
            walker: Walker::default(),
            copies: Vec::new(),
            stackless: Vec::new(),
        }
    }

    pub(super) fn patience_ns(&self) -> u64 {
        self.waits.map_or(u64::MAX, |_| LOOK_NS)
    }

    /// They must come in order of time.
    pub(super) fn apply(
        &mut self,
        Happening {
            pid,
            tid,
            time_ns,
            what,
        }: Happening,
    ) {
        match what {
            What::Sample(sample) => self.add_sample(sample),
            What::SwitchedIn => self.enter(pid, tid, State::Running, time_ns),
            What::SwitchedOut { is_preempted: true } => {
                self.enter(pid, tid, State::Runnable, time_ns)
            }
            What::SwitchedOut { .. } => self.enter(pid, tid, State::Blocked, time_ns),
            What::Found(thread) => {
                self.task(pid, tid).thread = thread;
                self.enter(pid, tid, State::Blocked, time_ns);
            }
            What::Named { thread, is_exec } => {
                self.task(pid, tid).thread = thread;
                if is_exec {
                    self.task(pid, tid).missed = Missed::default();
                    self.address_spaces.remove(&pid);
                    self.enter(pid, tid, State::Running, time_ns);
                }
            }
            What::Begun { parent_tid } => {
                let name = self.tasks.get(&parent_tid).map(|it| it.thread.name);
                self.tasks.remove(&tid);
                self.task(pid, tid).thread.name = name.unwrap_or_default();
                if pid == tid {
                    self.address_spaces.remove(&pid);
                }
                self.enter(pid, tid, State::Runnable, time_ns);
            }
            What::Exited => self.end(tid, time_ns),
            What::Lost(count) => self.lose(count, time_ns),
            What::Throttled => _ = self.shared.counts.throttles.fetch_add(1, SeqCst),
            What::End => {
                let all = Vec::from_iter(self.tasks.keys().copied());
                all.into_iter().for_each(|tid| self.end(tid, time_ns));
            }
        }
    }

    pub(super) fn forget_ended(&mut self) {
        let running = FxHashSet::from_iter(self.tasks.values().map(|it| it.thread.pid));
        self.address_spaces.retain(|pid, _| running.contains(pid));
        if let Some(capturer) = self.shared.capturer.get() {
            capturer.keep_only(|pid| running.contains(&pid));
        }
    }

    /// Reads the stacks of blocked threads, for when their waits end.
    pub(super) fn read_sleepers(&mut self) {
        let (shared, now_ns) = (self.shared.clone(), monotonic_ns());
        let due = self.unread.iter().filter(|it| *it.1 <= now_ns);
        for tid in Vec::from_iter(due.map(|it| *it.0)) {
            let both = self.tasks.get_mut(&tid).zip(shared.capturer.get());
            let Some((task, capturer)) = both.filter(|_| monotonic_ns() < now_ns + LONGEST_LOOK_NS)
            else {
                return;
            };
            let thread = task.thread;
            let read = sleepers::read(thread.pid, tid, capturer, &mut self.walker);
            let unfinished = read.as_ref().filter(|it| !it.is_whole);
            let probe = unfinished.map(|it| (it.begun.clone(), it.pages.clone()));
            (task.sleeper, task.readings) = (read.or(task.sleeper.take()), task.readings + 1);
            self.unread.remove(&tid);
            // A walk of no weight has the unwinder ready the tables that the next trial needs.
            if let Some((begun, pages)) = probe.filter(|_| task.readings < MOST_READINGS) {
                self.unread
                    .insert(tid, now_ns + (LOOK_NS << (2 * task.readings)));
                self.send(
                    begun,
                    pages,
                    record(thread, 0, Weight::default()),
                    Vec::new(),
                );
            }
        }
    }

    fn task(&mut self, pid: u32, tid: u32) -> &mut Task {
        let task = self.tasks.entry(tid).or_default();
        (task.thread.pid, task.thread.tid) = (pid, tid);
        task
    }

    fn add_sample(&mut self, mut sample: Box<Sample>) {
        let header = sample.begun.header;
        // No occurrence of an event may stand for another.
        sample.lacks_capture &= self.shared.frequency.is_some();
        let is_passed_over = sample.ticks == 0 || sample.lacks_capture;
        self.shared
            .counts
            .passed_over
            .fetch_add(is_passed_over.into(), SeqCst);
        let task = self.task(header.pid, header.tid);
        // A thread that was found running has had no switch yet.
        if task.state != State::Running {
            task.state = State::Running;
            task.since_ns = task
                .since_ns
                .max(header.time_ns.saturating_sub(sample.period));
        }
        let kept = (sample.ticks > 0).then(|| task.missed.pass(sample));
        if let Some((sample, mut weight)) = kept.flatten() {
            let since_ns = std::mem::replace(&mut task.since_ns, header.time_ns);
            weight.running_ns =
                std::mem::take(&mut task.running_ns) + header.time_ns.saturating_sub(since_ns);
            let record = record(task.thread, header.time_ns, weight);
            self.send(sample.begun, sample.pages, record, sample.kernel);
        }
    }

    fn enter(&mut self, pid: u32, tid: u32, state: State, time_ns: u64) {
        let Some(waits) = self.waits else {
            self.task(pid, tid);
            return;
        };
        let task = self.task(pid, tid);
        let length_ns = time_ns.saturating_sub(std::mem::replace(&mut task.since_ns, time_ns));
        let (mut weight, sleeper) = (Weight::default(), task.sleeper.take());
        task.readings = 0;
        match (std::mem::replace(&mut task.state, state), state) {
            // Only a thread that runs can be switched out, whatever we took it to be doing.
            (State::Running, _) | (State::Blocked, State::Blocked | State::Runnable) => {
                task.running_ns += length_ns;
            }
            (State::Blocked, _) => (weight.total, weight.longest_ns) = (length_ns, length_ns),
            (State::Runnable, _) if waits.for_cpu => weight.runnable_ns = length_ns,
            _ => {}
        }
        let (thread, shortest_ns) = (task.thread, waits.shortest.as_nanos() as u64);
        let has_waited = weight.total + weight.runnable_ns > 0;
        if has_waited {
            (weight.count, weight.running_ns) = (1, std::mem::take(&mut task.running_ns));
        }
        match state {
            State::Blocked => self.unread.insert(tid, time_ns.saturating_add(shortest_ns)),
            _ => self.unread.remove(&tid),
        };
        if has_waited {
            let sleeper = sleeper.filter(|it| it.read_until_ns < time_ns);
            let is_short = length_ns < shortest_ns || sleeper.is_none() && length_ns < SHORT_NS;
            self.add_wait(record(thread, time_ns, weight), sleeper, is_short);
        }
    }

    fn add_wait(&mut self, mut record: WeightRecord, sleeper: Option<Sleeper>, is_short: bool) {
        record.event.waker.stack = KEY_NO_WAKER;
        if is_short {
            record.event.place.stack = KEY_SHORT_WAIT;
            return self.stackless.push(record);
        }
        let unread = || {
            let Thread { pid, tid, .. } = record.event.place.thread;
            let mut begun = live_stack::begin(0, (pid, tid), Cursor::of_some([]), 0);
            begun.ending = Ending::WaitUnread;
            (begun, Pages::default())
        };
        let (mut begun, pages) = sleeper.map_or_else(unread, |it| (it.begun, it.pages));
        // The wait may end with the thread, whose mappings it still needs.
        begun.header.time_ns = record.time_ns - 1;
        self.send(begun, pages, record, Vec::new());
    }

    fn end(&mut self, tid: u32, time_ns: u64) {
        if let Some(thread) = self.tasks.get(&tid).map(|it| it.thread) {
            self.enter(thread.pid, tid, State::Unknown, time_ns);
            for (sample, weight) in std::mem::take(&mut self.task(thread.pid, tid).missed).finish()
            {
                let record = record(thread, sample.begun.header.time_ns, weight);
                self.send(sample.begun, sample.pages, record, sample.kernel);
            }
        }
        let task = self.tasks.remove(&tid).filter(|it| it.running_ns > 0);
        if let Some(Task {
            thread, running_ns, ..
        }) = task.filter(|_| self.waits.is_some())
        {
            let weight = Weight {
                running_ns,
                ..Weight::default()
            };
            self.add_wait(record(thread, 0, weight), None, true);
        }
    }

    /// What is lost is nearly all samples, since the other records are small enough to fit still.
    fn lose(&mut self, count: u64, time_ns: u64) {
        self.shared.counts.overflows.fetch_add(1, SeqCst);
        if self.waits.is_none() {
            let total = count.saturating_mul(self.shared.period);
            let weight = Weight {
                count,
                total,
                ..Weight::default()
            };
            let mut lost = record(Thread::default(), time_ns, weight);
            lost.event.place.stack = KEY_LOST_RING;
            self.stackless.push(lost);
        }
    }

    fn send(
        &mut self,
        mut begun: Box<UserStack>,
        pages: Pages,
        record: WeightRecord,
        kernel: Vec<u64>,
    ) {
        let next = || {
            self.last_address_space += 1;
            self.last_address_space
        };
        begun.cursor.address_space = *self
            .address_spaces
            .entry(begun.header.pid)
            .or_insert_with(next);
        let unkeyed = Box::new(Unkeyed { record, kernel });
        self.copies.push(Copied {
            begun,
            pages,
            unkeyed,
        });
    }
}

fn record(thread: Thread, time_ns: u64, weight: Weight) -> WeightRecord {
    let mut record = WeightRecord {
        kind: RECORD_WEIGHT.into(),
        time_ns,
        weight,
        ..WeightRecord::default()
    };
    record.event.place.thread = thread;
    record
}
