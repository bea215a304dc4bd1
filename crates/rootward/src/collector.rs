//! The thread that empties the kernel's rings and count maps. It builds no tables, so it keeps up.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, Mutex};

use rootward_kernel::{
    Bpf, Change, Counts, Hotplug, Record, Records, Reviver, SideBand, SideBandEvent,
    SyscallFinisher, UserStack,
};
use rootward_unwind::Ending;
use rootward_unwind::state::{CURSOR_AT_INSTRUCTION, REGISTER_PC};
use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::files::Opener;
use crate::finisher::{Job, Queue};
use crate::processes::{Census, Processes};
use crate::sampling::Unlocated;
use crate::snapshot::{Pages, Snapshot};
use crate::stacks::{FinishedBy, Stacks, UserHalf};
use crate::sweeper::{PATIENCE_NS, Sweeper};
use crate::weights::Weights;
use crate::{Error, lock, monotonic_ns};

pub(crate) const TURN_NS: u64 = 250_000_000;
/// Each turn scans a whole count map, which is much of what slow sampling costs.
pub(crate) const SLOW_TURN_NS: u64 = 1_000_000_000;
/// The least time between turns, in which a program that saw the old choice of map has ended.
const HURRIED_TURN_NS: u64 = 50_000_000;
/// A flood of records must not keep the other rings waiting.
const RECORDS_AT_ONCE: usize = 4096;

pub(crate) enum Request {
    /// Walk a stack that user space has copied.
    Walk(Box<UserStack>, Pages),
    /// Drop this once every stack sent so far is known.
    CatchUp(Sender<()>),
    /// Drop this once the weight of every event so far has been taken.
    Weigh(Sender<()>),
    /// Have this sampler take in the CPUs that come online.
    Extend(Box<Reviver>),
    /// Take all that is left. The hooks must have been detached.
    Stop,
}

/// Whatever must be taken in order of time.
enum Timed {
    Change(SideBandEvent),
    Snapshot(Box<UserStack>, Pages),
    Sample(Unlocated),
}

impl Timed {
    fn time_ns(&self) -> u64 {
        match self {
            Self::Change(event) => event.time_ns,
            Self::Snapshot(begun, _) => begun.header.time_ns,
            Self::Sample(sample) => sample.record.time_ns,
        }
    }
}

pub(crate) struct Collector {
    pub(crate) bpf: Arc<Bpf>,
    pub(crate) records: Records,
    pub(crate) side_band: SideBand,
    pub(crate) hotplug: Hotplug,
    pub(crate) sampler: Option<Box<Reviver>>,
    pub(crate) counts: Counts,
    pub(crate) turn_ns: u64,
    pub(crate) processes: Processes,
    pub(crate) census: Option<Arc<Mutex<Census>>>,
    pub(crate) opener: Arc<Mutex<Opener>>,
    pub(crate) stacks: Arc<Stacks>,
    pub(crate) weights: Arc<Mutex<Weights>>,
    pub(crate) finisher: Queue,
    pub(crate) sweeper: Sweeper,
    pub(crate) syscall_finisher: SyscallFinisher,
    pub(crate) waiting: Waiting,
}

/// What has been read, and cannot be used yet.
#[derive(Default)]
pub(crate) struct Waiting {
    timed: Vec<Timed>,
    /// Pages whose snapshot's last record has not come, and whether they have sat out a turn.
    pages: FxHashMap<u64, (Pages, bool)>,
}

impl Collector {
    /// Works until it is asked to stop. `bell` is readable when there are requests.
    pub(crate) fn run(mut self, requests: &Receiver<Request>, bell: &OwnedFd) -> Result<(), Error> {
        // Busy targets must not keep it from opening a short process's files in time.
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), -10);
        let served = self.serve(requests, bell);
        while self.collect(u64::MAX) {}
        self.sweeper.sweep(u64::MAX, &mut self.processes);
        let turned = self.turn().and_then(|()| self.turn());
        self.sweeper.stop();
        self.finisher.send(Job::End);
        served.and(turned)
    }

    fn serve(&mut self, requests: &Receiver<Request>, bell: &OwnedFd) -> Result<(), Error> {
        let (mut next_turn, mut next_sweep) = (monotonic_ns() + self.turn_ns, 0);
        let (mut more, mut weighing) = (false, Vec::new());
        loop {
            let until = match () {
                () if more || !self.waiting.timed.is_empty() => 0,
                () if self.sweeper.has_work() => next_sweep.min(next_turn),
                () => next_turn,
            };
            self.wait(bell, until.saturating_sub(monotonic_ns()))?;
            let now = monotonic_ns();
            self.syscall_finisher.tend(now)?;
            for request in requests.try_iter() {
                match request {
                    // These were all copied at once, so dropping some would save no memory.
                    Request::Walk(begun, pages) => self.pass_on(begun, pages),
                    Request::CatchUp(done) => {
                        let asked = monotonic_ns();
                        while self.collect(asked) && self.waiting.timed.is_empty() {}
                        self.sweeper.sweep(asked, &mut self.processes);
                        self.sweeper.mark(done);
                    }
                    Request::Weigh(done) => {
                        next_turn = lock(&self.weights).turned_ns + HURRIED_TURN_NS;
                        weighing.push((now, done));
                    }
                    Request::Extend(sampler) => self.sampler = Some(sampler),
                    Request::Stop => return Ok(()),
                }
            }
            more = self.collect(now);
            self.bpf
                .set_backlog(self.finisher.sixteenths_used().min(16));
            if now >= next_sweep {
                self.sweeper.sweep(now - PATIENCE_NS, &mut self.processes);
                next_sweep = now + PATIENCE_NS / 2;
            }
            if now >= next_turn {
                self.turn()?;
                self.take_in_new_cpus()?;
                self.processes.forget_ended(now);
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

    fn take_in_new_cpus(&mut self) -> Result<(), Error> {
        for cpu in self.hotplug.arrivals() {
            self.side_band.revive(cpu)?;
            self.waiting.timed.push(Timed::Change(SideBandEvent {
                time_ns: monotonic_ns(),
                pid: 0,
                change: Change::Lost,
            }));
            if let Some(sampler) = &self.sampler {
                sampler.revive(cpu)?;
                lock(&self.weights).has_new_cpu = true;
            }
        }
        Ok(())
    }

    fn wait(&self, bell: &OwnedFd, timeout_ns: u64) -> Result<(), Error> {
        let all = self
            .side_band
            .descriptors()
            .chain([self.records.as_fd(), bell.as_fd()]);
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
            let _ = rustix::io::read(bell, &mut [0u8; 8]);
        }
        Ok(())
    }

    /// Reads the rings, and acts on all that happened up to `now_ns`, which was read before them.
    /// Whatever led to such an event is then in hand too. Returns whether more records may wait.
    fn collect(&mut self, mut now_ns: u64) -> bool {
        let (records, more) = self.records.take(RECORDS_AT_ONCE);
        if more {
            // Snapshots still in the ring need the mappings as they were then.
            now_ns = now_ns.min(records.iter().rev().find_map(Record::time_ns).unwrap_or(0));
        }
        for record in records {
            self.accept(record);
        }
        let changes = self.side_band.take().into_iter().map(Timed::Change);
        self.waiting.timed.extend(changes);
        self.waiting.timed.sort_by_key(Timed::time_ns);

        let ripe = self
            .waiting
            .timed
            .partition_point(|item| item.time_ns() <= now_ns);
        for item in self.waiting.timed.drain(..ripe).collect::<Vec<_>>() {
            match item {
                Timed::Change(event) => {
                    if let Some(census) = &self.census {
                        lock(census).note(&event);
                    }
                    self.processes.apply(event);
                }
                Timed::Snapshot(begun, pages) if self.finisher.has_room_for(&pages) => {
                    self.pass_on(begun, pages)
                }
                Timed::Snapshot(mut begun, _) if self.finisher.has_room_for_a_leaf() => {
                    begun.header.stack_end = begun.header.stack_start;
                    self.pass_on(begun, Pages::default())
                }
                Timed::Snapshot(begun, _) => {
                    self.keep(*begun, Ending::SnapshotDropped, FinishedBy::Snapshot)
                }
                Timed::Sample(sample) => {
                    sample.pass_on(&mut self.processes, &self.finisher, &self.stacks)
                }
            }
            for file in lock(&self.opener).take_newly_opened() {
                self.finisher.send(Job::Meet(file));
            }
        }
        more
    }

    fn accept(&mut self, record: Record) {
        match record {
            Record::Kernel(header, addresses) => {
                self.stacks
                    .add_kernel(header.key, addresses, header.user_key);
            }
            Record::Memory(header, bytes) => {
                let (pages, _) = self.waiting.pages.entry(header.key).or_default();
                pages.add(header.address, bytes);
            }
            Record::Sample(record, branches) => {
                let unlocated = Unlocated { record, branches }.keep_if_located(&self.stacks);
                self.waiting.timed.extend(unlocated.map(Timed::Sample));
            }
            Record::Text(key, text) => self.stacks.add_text(key, text),
            Record::Bytes(header, part) => self.stacks.add_bytes(header.key, header.address, &part),
            Record::Weight(spilled) => {
                lock(&self.weights).add(spilled.event, spilled.weight, &self.stacks)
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

    fn pass_on(&mut self, begun: Box<UserStack>, pages: Pages) {
        let is_return = begun.cursor.flags & CURSOR_AT_INSTRUCTION == 0;
        let address = begun.cursor.registers[REGISTER_PC].wrapping_sub(is_return.into());
        let space = self.processes.space_of(&begun.header, address);
        self.finisher.finish(Snapshot {
            begun,
            pages,
            space,
        });
    }

    fn keep(&self, stack: UserStack, ending: Ending, finished_by: FinishedBy) {
        let header = stack.header;
        let mut half = UserHalf::new(stack.frames.into(), ending, finished_by);
        half.pending_frame = if header.rest == 0 {
            0
        } else {
            header.pending_frame
        };
        self.stacks.add_parked(&header, half, header.rest);
    }

    fn turn(&mut self) -> Result<(), Error> {
        let taken = self.counts.turn()?;
        let mut weights = lock(&self.weights);
        weights.until_ns = std::mem::replace(&mut weights.turned_ns, monotonic_ns());
        weights.overflow += self.counts.take_overflow();
        for (event, weight) in taken {
            weights.add(event, weight, &self.stacks);
        }
        Ok(())
    }
}
