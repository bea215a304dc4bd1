//! The thread that builds tables and finishes snapshots. It may lag; the collector may not.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, TryRecvError};
use std::sync::{Arc, Mutex};

use rootward_kernel::abi::MAPPING_VDSO;
use rootward_unwind::{Ending, FileId, Frame, Walker};

use super::locate::Unlocated;
use super::snapshot::{Snapshot, SnapshotView};
use super::{Capturer, Resolver, RuleSink, Unkeyed};
use crate::modules::{ModuleFile, OpenedFile};
use crate::process::{AddressSpace, KnownFiles, Pages};
use crate::store::{FinishedBy, UserFrames, Weights};
use crate::support::Urgency;

pub(super) enum Job {
    /// A target has mapped this file.
    Meet(Arc<OpenedFile>),
    Finish(Snapshot),
    /// A sample with bare addresses, and the mappings of its moment.
    Locate(Unlocated, Arc<AddressSpace>),
    /// Dropped once the jobs before it are done.
    Mark(Sender<()>),
    /// Withdraw these files' tables from BPF, and reply with the bytes that its tables now take.
    Withdraw(Vec<FileId>, Sender<usize>),
    End,
}

/// Sends jobs to the unwinder, and accounts for the memory that they take while queued.
#[derive(Clone)]
pub(super) struct Queue {
    pub(super) jobs: Sender<Job>,
    pub(super) backlog: Arc<AtomicUsize>,
    /// The most memory that snapshots may take while they wait for a table to be built.
    pub(super) backlog_limit: usize,
}

impl Queue {
    pub(super) fn send(&self, job: Job) {
        let _ = self.jobs.send(job);
    }

    pub(super) fn has_room_for(&self, pages: &Pages) -> bool {
        self.backlog.load(Relaxed) + pages.size() <= self.backlog_limit
    }

    /// A snapshot with no pages still gives the leaf, so those may exceed the limit by a quarter.
    pub(super) fn has_room_for_a_leaf(&self) -> bool {
        self.sixteenths_used() < 20
    }

    pub(super) fn sixteenths_used(&self) -> u64 {
        (16 * self.backlog.load(Relaxed) / self.backlog_limit.max(1)) as u64
    }

    /// Adds to the backlog, if there is room.
    pub(super) fn reserve(&self, bytes: usize) -> bool {
        let grown = |backlog| Some(backlog + bytes).filter(|&it| it <= self.backlog_limit);
        self.backlog.fetch_update(Relaxed, Relaxed, grown).is_ok()
    }

    pub(super) fn finish(&self, snapshot: Snapshot) {
        self.backlog.fetch_add(snapshot.size(), Relaxed);
        self.send(Job::Finish(snapshot));
    }
}

pub(super) struct Unwinder {
    pub(super) known_files: KnownFiles,
    pub(super) sink: Option<Box<dyn RuleSink>>,
    pub(super) resolver: Resolver,
    /// The bytes of the snapshots that wait.
    pub(super) backlog: Arc<AtomicUsize>,
    /// Whether a file gets its table when it is mapped, not only when it is sampled.
    pub(super) eager: bool,
    pub(super) walker: Walker,
    pub(super) capturer: Capturer,
    pub(super) weights: Arc<Mutex<Weights>>,
    /// The first failure to give BPF a table. Stacks stay correct, since BPF then sends snapshots.
    pub(super) trouble: Option<rootward_kernel::Error>,
}

impl Unwinder {
    /// Works until it is told to end. Tables that no walk has needed yet are built only when idle.
    pub(super) fn run(mut self, jobs: &Receiver<Job>) -> Option<rootward_kernel::Error> {
        // BPF sends snapshots until it has been told what they lack. Under load, more would come
        // than can be finished while their runtime's memory still holds.
        let mut urgency = self.sink.is_some().then(Urgency::begin);
        let mut unprepared = VecDeque::new();
        loop {
            let job = match jobs.try_recv() {
                Err(TryRecvError::Empty) => match unprepared.pop_front() {
                    Some(file) => {
                        drop(urgency);
                        self.prepare(&file);
                        urgency = self.sink.is_some().then(Urgency::begin);
                        continue;
                    }
                    None => jobs.recv().ok(),
                },
                received => received.ok(),
            };
            match job {
                Some(Job::Meet(file)) => {
                    let contents = self.known_files.catalog.contents(&file);
                    if self.eager || contents.rules_in_use().is_some() {
                        unprepared.push_back(file);
                    }
                }
                Some(Job::Finish(snapshot)) => {
                    match &snapshot.unkeyed {
                        Some(unkeyed) => self.walk_copy(&snapshot, unkeyed),
                        None => self.finish(&snapshot),
                    }
                    self.backlog.fetch_sub(snapshot.size(), Relaxed);
                }
                Some(Job::Locate(sample, space)) => self.locate(&sample, &space),
                Some(Job::Mark(done)) => drop(done),
                Some(Job::Withdraw(files, done)) => {
                    self.tell_sink(|sink| sink.withdraw(&files));
                    let _ = done.send(self.sink.as_ref().map_or(0, |sink| sink.size()));
                }
                Some(Job::End) | None => return self.trouble.take(),
            }
        }
    }

    /// Builds a file's table, and gives it to BPF.
    pub(super) fn prepare(&mut self, file: &Arc<OpenedFile>) {
        let contents = self.known_files.catalog.contents(file);
        match file.located {
            _ if !contents.is_whole_program() => {}
            Some(located) => self.publish(located.vma.key, &contents),
            None => _ = self.known_files.rules(&contents),
        }
    }

    pub(super) fn prepare_vdso(&mut self) {
        self.publish(MAPPING_VDSO, &self.known_files.catalog.vdso());
    }

    pub(super) fn tell_sink(
        &mut self,
        tell: impl FnOnce(&mut dyn RuleSink) -> Result<(), rootward_kernel::Error>,
    ) {
        let failure = self.sink.as_deref_mut().and_then(|sink| tell(sink).err());
        self.trouble = self.trouble.take().or(failure);
    }

    fn publish(&mut self, key: u64, contents: &ModuleFile) {
        if let Some(rules) = self.known_files.rules(contents) {
            self.tell_sink(|sink| sink.publish_file(key, contents.id, rules, 0));
        }
    }

    fn finish(&mut self, snapshot: &Snapshot) {
        let mut view = SnapshotView::new(snapshot, &self.known_files, &self.resolver);
        let begun = &snapshot.begun;
        let stack = self.walker.walk(&mut view, begun.cursor, &begun.frames);
        let is_uncaptured = stack.is_in_runtime && view.has_missed && !snapshot.pages.has_lines();
        let (met, claims, address_space) = (view.met, view.claims, begun.cursor.address_space);
        for ended in self.resolver.programs.take_ended() {
            self.tell_sink(|sink| sink.publish_claims(ended, &[]));
        }
        for (mapping, owner) in met {
            self.tell_sink(|sink| {
                // BPF would walk generated code by frame pointer if it knew it without the claims.
                let claims = claims.as_deref().unwrap_or_default();
                if owner.is_none() {
                    sink.publish_claims(address_space, claims)?;
                }
                sink.publish_mapping(mapping, owner.as_ref(), !claims.is_empty())?;
                owner.map_or(Ok(()), |owner| sink.publish_runtime(address_space, &owner))
            });
        }
        let frames = stack.frames.into_iter().map(Frame::pack).collect();
        let had_no_room = begun.header.stack_start == begun.header.stack_end;
        let ending = match stack.ending {
            Ending::BeyondSnapshot if had_no_room && begun.ending != Ending::PageAbsent => {
                Ending::SnapshotDropped
            }
            Ending::BeyondSnapshot | Ending::RuntimeLost if is_uncaptured => Ending::RuntimeUnready,
            ending => ending,
        };
        let half = UserFrames::new(frames, ending, FinishedBy::Snapshot);
        self.resolver.stacks.add_user(&begun.header, half);
    }

    fn walk_copy(&mut self, snapshot: &Snapshot, unkeyed: &Unkeyed) {
        let Snapshot { begun, space, .. } = snapshot;
        let (mut frames, mut ending) = (Vec::new(), begun.ending);
        // Any other ending says why there is nothing to walk.
        if matches!(ending, Ending::PageAbsent | Ending::SnapshotDropped) {
            let mut view = SnapshotView::new(snapshot, &self.known_files, &self.resolver);
            let stack = self.walker.walk(&mut view, begun.cursor, &[]);
            let is_uncaptured = stack.is_in_runtime && view.has_missed;
            let needed_more = view.has_missed && stack.ending != Ending::Whole;
            self.capturer
                .note(begun, space, view.claims.as_deref(), needed_more);
            frames.extend(stack.frames.into_iter().map(Frame::pack));
            ending = match stack.ending {
                Ending::BeyondSnapshot if ending == Ending::SnapshotDropped => ending,
                Ending::BeyondSnapshot | Ending::RuntimeLost | Ending::PageAbsent
                    if is_uncaptured =>
                {
                    Ending::RanOn
                }
                other => other,
            };
            self.resolver.programs.take_ended();
        }
        let half = UserFrames::new(frames.into(), ending, FinishedBy::Snapshot);
        unkeyed.count(begun, half, &self.resolver.stacks, &self.weights);
    }
}
