//! The thread that empties the kernel's rings and count maps. It builds no tables, so it keeps up.

use std::os::fd::AsFd;
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, Mutex};

use rootward_kernel::abi::{QUESTION_WAIT_NS, QuestionRecord};
use rootward_kernel::{Record, SideBandEvent, UserStack};
use rootward_unwind::Ending;
use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::deferred::{DeferredWalks, PATIENCE_NS};
use super::locate::Unlocated;
use super::snapshot::{Snapshot, Stillness};
use super::unwinder::{Job, Queue};
use super::{Copied, Source};
use crate::modules::Opener;
use crate::process::{Pages, ProcessLabels, ProcessTable, Processes};
use crate::runtimes::{Programs, Question};
use crate::store::{FinishedBy, HeapLedger, Stacks, UserFrames, Weights};
use crate::support::{Bell, Urgency};
use crate::{Error, lock, monotonic_ns};

pub(super) const TURN_NS: u64 = 250_000_000;
/// The time between turns at low sampling rates. A turn swaps the two count maps and scans one
/// whole, which is much of the cost at such rates.
pub(super) const SLOW_TURN_NS: u64 = 1_000_000_000;
/// The least time between turns. Any BPF program that still writes to the old map ends within it.
const HURRIED_TURN_NS: u64 = 50_000_000;
/// A flood of records must not keep the other rings waiting.
const RECORDS_AT_ONCE: usize = 4096;

pub(crate) enum Request {
    /// Walk the stack of a blocked thread, which user space has copied.
    Walk(Box<UserStack>, Pages, Stillness),
    /// Drop this sender once every stack sent so far is in the store.
    CatchUp(Sender<()>),
    /// Drop this sender once the weight of every event so far has been read.
    Weigh(Sender<()>),
    /// Take all that is left. The hooks must have been detached.
    Stop,
}

/// Records that must be handled in order of time, since they change or depend on the mappings.
enum Timed {
    Change(SideBandEvent),
    Snapshot(Box<UserStack>, Pages),
    Copy(Copied),
    Sample(Unlocated),
    Question(QuestionRecord, Vec<u8>),
}

impl Timed {
    fn time_ns(&self) -> u64 {
        match self {
            Self::Change(event) => event.time_ns,
            Self::Snapshot(begun, _) => begun.header.time_ns,
            Self::Copy(copied) => copied.begun.header.time_ns,
            Self::Sample(sample) => sample.record.time_ns,
            Self::Question(record, _) => record.time_ns,
        }
    }
}

pub(super) struct Collector {
    pub(super) source: Box<dyn Source>,
    pub(super) turn_ns: u64,
    pub(super) processes: Processes,
    pub(super) process_labels: Option<Arc<Mutex<ProcessLabels>>>,
    pub(super) process_table: Option<Arc<Mutex<ProcessTable>>>,
    pub(super) opener: Arc<Mutex<Opener>>,
    pub(super) stacks: Arc<Stacks>,
    pub(super) programs: Arc<Programs>,
    pub(super) weights: Arc<Mutex<Weights>>,
    pub(super) heap: Arc<Mutex<HeapLedger>>,
    pub(super) unwinder: Queue,
    pub(super) deferred: DeferredWalks,
    pub(super) waiting: Waiting,
}

/// What has been read, and cannot be used yet.
#[derive(Default)]
pub(super) struct Waiting {
    timed: Vec<Timed>,
    /// Stack pages whose snapshot's last record has not come, and whether they have already waited
    /// through a turn. Those are dropped at the next one.
    pages: FxHashMap<u64, (Pages, bool)>,
    /// Until when BPF may send questions without waking the collector.
    questions_until_ns: Option<u64>,
    /// All that happened up to this time has been handled.
    handled_ns: u64,
}

impl Collector {
    /// Works until it is asked to stop. `bell` is readable when there are requests.
    pub(super) fn run(mut self, requests: &Receiver<Request>, bell: &Bell) -> Result<(), Error> {
        // Even under load, a short-lived process's files must be opened in time.
        let _urgency = Urgency::begin();
        let served = self.serve(requests, bell);
        while self.collect(u64::MAX) {}
        self.deferred.take_over(u64::MAX, &mut self.processes);
        let turned = self.turn().and_then(|()| self.turn());
        self.deferred.stop();
        self.unwinder.send(Job::End);
        served.and(turned)
    }

    fn serve(&mut self, requests: &Receiver<Request>, bell: &Bell) -> Result<(), Error> {
        let (mut next_turn, mut next_takeover) = (monotonic_ns() + self.turn_ns, 0);
        let (mut more, mut weighing) = (false, Vec::new());
        loop {
            let until = match () {
                () if more || !self.waiting.timed.is_empty() => 0,
                () if self.deferred.has_work() => next_takeover.min(next_turn),
                () => next_turn,
            };
            let until = until.min(self.waiting.questions_until_ns.unwrap_or(u64::MAX));
            let left_ns = until.saturating_sub(monotonic_ns());
            self.wait(bell, left_ns.min(self.source.patience_ns()))?;
            let now = monotonic_ns();
            self.waiting
                .questions_until_ns
                .take_if(|until| *until <= now);
            self.source.tend(now)?;
            for request in requests.try_iter() {
                match request {
                    // The backlog limit is not applied: these are all in memory already.
                    Request::Walk(begun, pages, still) => self.pass_on(begun, pages, Some(still)),
                    Request::CatchUp(done) => {
                        let asked = monotonic_ns();
                        while self.collect(asked) && self.waiting.timed.is_empty() {}
                        self.deferred.take_over(asked, &mut self.processes);
                        self.deferred.mark(done);
                    }
                    Request::Weigh(done) => {
                        next_turn = lock(&self.weights).turned_ns + HURRIED_TURN_NS;
                        weighing.push((now, done));
                    }
                    Request::Stop => return Ok(()),
                }
            }
            more = self.collect(now);
            self.source
                .set_backlog(self.unwinder.sixteenths_used().min(16));
            if now >= next_takeover {
                self.deferred
                    .take_over(now - PATIENCE_NS, &mut self.processes);
                next_takeover = now + PATIENCE_NS / 2;
            }
            if now >= next_turn {
                self.turn()?;
                self.source.follow_new_cpus()?;
                self.processes.forget_ended(self.waiting.handled_ns);
                if let Some(table) = &self.process_table {
                    lock(table).read_pending();
                }
                self.waiting
                    .pages
                    .retain(|_, (_, old)| !std::mem::replace(old, true));
                weighing.retain(|(asked, _)| lock(&self.weights).until_ns < *asked);
                let pause = if weighing.is_empty() {
                    self.turn_ns
                } else {
                    HURRIED_TURN_NS
                };
                next_turn = monotonic_ns() + pause;
            }
        }
    }

    fn wait(&self, bell: &Bell, timeout_ns: u64) -> Result<(), Error> {
        let all = self.source.descriptors().into_iter().chain([bell.as_fd()]);
        let mut all: Vec<_> = all
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        let timeout = Timespec {
            tv_sec: (timeout_ns / 1_000_000_000) as _,
            tv_nsec: (timeout_ns % 1_000_000_000) as _,
        };
        match poll(&mut all, Some(&timeout)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(Error::system("wait for the kernel's records", error)),
        }
        if all.last().is_some_and(|bell| !bell.revents().is_empty()) {
            bell.silence();
        }
        Ok(())
    }

    /// Reads the rings, and handles all that happened up to `now_ns`. That time must be taken
    /// before the call, so that every earlier mapping change is already in a ring. Returns whether
    /// more records may be waiting.
    fn collect(&mut self, mut now_ns: u64) -> bool {
        let (records, more) = self.source.take_records(RECORDS_AT_ONCE);
        if more {
            // Hold later mapping changes back: snapshots still in the ring need the older state.
            now_ns = now_ns.min(records.iter().rev().find_map(Record::time_ns).unwrap_or(0));
        }
        for record in records {
            self.accept(record);
        }
        self.waiting
            .timed
            .extend(self.source.take_copies().into_iter().map(Timed::Copy));
        let changes = self.source.take_changes().into_iter().map(Timed::Change);
        self.waiting.timed.extend(changes);
        self.waiting.timed.sort_by_key(Timed::time_ns);

        let ripe = self
            .waiting
            .timed
            .partition_point(|item| item.time_ns() <= now_ns);
        for item in self.waiting.timed.drain(..ripe).collect::<Vec<_>>() {
            match item {
                Timed::Change(event) => {
                    if let Some(process_labels) = &self.process_labels {
                        lock(process_labels).note(&event);
                    }
                    if let Some(table) = &self.process_table {
                        lock(table).note(&event);
                    }
                    self.processes.apply(event);
                }
                Timed::Snapshot(begun, pages) if self.unwinder.has_room_for(&pages) => {
                    self.pass_on(begun, pages, None)
                }
                Timed::Snapshot(mut begun, _) if self.unwinder.has_room_for_a_leaf() => {
                    begun.header.stack_end = begun.header.stack_start;
                    self.pass_on(begun, Pages::default(), None)
                }
                Timed::Snapshot(begun, _) => {
                    self.keep(*begun, Ending::SnapshotDropped, FinishedBy::Snapshot)
                }
                Timed::Copy(copied) => self.pass_on_copy(copied),
                Timed::Sample(sample) => {
                    sample.pass_on(&mut self.processes, &self.unwinder, &self.stacks)
                }
                Timed::Question(record, bytes) => self.programs.ask(Question {
                    space: self.processes.space_at(record.pid, record.tid),
                    stacks: self.stacks.clone(),
                    record,
                    bytes,
                }),
            }
            for file in lock(&self.opener).take_newly_opened() {
                self.unwinder.send(Job::Meet(file));
            }
        }
        self.waiting.handled_ns = now_ns;
        more
    }

    fn accept(&mut self, record: Record) {
        match record {
            Record::Kernel(header, addresses) => {
                self.stacks
                    .add_kernel(header.key, addresses, header.user_key, header.boot_ns);
            }
            Record::Memory(header, bytes) => {
                let (pages, _) = self.waiting.pages.entry(header.key).or_default();
                pages.add(header.address, bytes);
            }
            Record::Sample(record, branches) => {
                let unlocated = Unlocated { record, branches }.keep_if_located(&self.stacks);
                self.waiting.timed.extend(unlocated.map(Timed::Sample));
            }
            Record::Bytes(header, part) => self.stacks.add_bytes(header.key, header.address, &part),
            Record::Question(record, bytes) => {
                let until_ns = record.time_ns + QUESTION_WAIT_NS;
                self.waiting.questions_until_ns.get_or_insert(until_ns);
                self.waiting.timed.push(Timed::Question(record, bytes));
            }
            Record::Weight(record) => lock(&self.weights).add(&record, &self.stacks),
            Record::Heap(record) => {
                lock(&self.weights).events += u64::from(record.place.stack != 0);
                lock(&self.heap).add(&record, self.stacks.budget.events());
            }
            Record::Snapshot(begun) => {
                let (pages, _) = self
                    .waiting
                    .pages
                    .remove(&begun.header.key)
                    .unwrap_or_default();
                self.waiting.timed.push(Timed::Snapshot(begun, pages));
            }
            Record::User(stack) => {
                let ending = stack.ending;
                let wanted_snapshot = ending == Ending::SnapshotDropped;
                self.keep(
                    *stack,
                    ending,
                    if wanted_snapshot {
                        FinishedBy::Snapshot
                    } else {
                        FinishedBy::Bpf
                    },
                );
            }
        }
    }

    fn pass_on(&mut self, begun: Box<UserStack>, pages: Pages, stillness: Option<Stillness>) {
        let space = self
            .processes
            .space_of(&begun.header, begun.cursor.address());
        self.unwinder.finish(Snapshot {
            begun,
            pages,
            space,
            stillness,
            unkeyed: None,
        });
    }

    fn pass_on_copy(
        &mut self,
        Copied {
            mut begun,
            mut pages,
            unkeyed,
        }: Copied,
    ) {
        if !self.unwinder.has_room_for(&pages) {
            (begun.ending, pages) = (Ending::SnapshotDropped, Pages::default());
            if !self.unwinder.has_room_for_a_leaf() {
                let half = UserFrames::new([].into(), begun.ending, FinishedBy::Snapshot);
                return unkeyed.count(&begun, half, &self.stacks, &self.weights);
            }
        }
        self.unwinder.finish(Snapshot {
            space: self
                .processes
                .space_of(&begun.header, begun.cursor.address()),
            begun,
            pages,
            stillness: None,
            unkeyed: Some(unkeyed),
        });
    }

    fn keep(&self, stack: UserStack, ending: Ending, finished_by: FinishedBy) {
        let header = stack.header;
        let mut half = UserFrames::new(stack.frames.into(), ending, finished_by);
        half.pending_frame = if header.rest == 0 {
            0
        } else {
            header.pending_frame
        };
        self.stacks.add_parked(&header, half, header.rest);
    }

    fn turn(&mut self) -> Result<(), Error> {
        let (taken, overflow) = self.source.take_weights()?;
        let mut weights = lock(&self.weights);
        weights.until_ns = std::mem::replace(&mut weights.turned_ns, monotonic_ns());
        weights.overflow += overflow;
        for record in &taken {
            weights.add(record, &self.stacks);
        }
        Ok(())
    }
}
