//! Finishes the walks that BPF has parked, when their own threads do not resume them in time.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use rootward_kernel::{Parking, UserStack};
use rustc_hash::FxHashSet;

use super::snapshot::Snapshot;
use super::unwinder::{Job, Queue};
use crate::process::{AddressSpace, Processes, live_stack};
use crate::{Error, spawn};

/// How long a thread has to finish its own walk.
pub(super) const PATIENCE_NS: u64 = 5_000_000;
/// A stack on a file system that does not answer must not hold up the recording's end.
const LAST_WAIT: Duration = Duration::from_secs(2);

enum Task {
    /// A walk to finish. If its thread has kept running, the last field is the address that BPF
    /// could not read. The callers' frames are intact only while that page is still absent.
    Overdue(usize, Box<UserStack>, Arc<AddressSpace>, Option<u64>),
    /// Passed on to the unwinder, after the walks before it.
    Mark(Sender<()>),
}

/// Reads the stacks of overdue walks, on a thread of its own because paging in waits for the disk.
pub(super) struct DeferredWalks {
    parking: Option<Arc<Parking>>,
    overdue: Sender<Task>,
    handed_over: FxHashSet<u64>,
    /// Carries no messages. It disconnects when the thread ends.
    ended: Receiver<()>,
}

impl DeferredWalks {
    pub(super) fn start(parking: Option<Parking>, unwinder: Queue) -> Result<Self, Error> {
        let parking = parking.map(Arc::new);
        let ((overdue, queue), (running, ended)) = (mpsc::channel(), mpsc::channel());
        let shared = parking.clone();
        spawn("deferred", move || {
            let take = |place, key| shared.as_ref().is_some_and(|it| it.take(place, key));
            let _running: Sender<()> = running;
            for task in queue {
                let (place, begun, space, guard) = match task {
                    Task::Overdue(place, begun, space, guard) => (place, begun, space, guard),
                    Task::Mark(done) => {
                        unwinder.send(Job::Mark(done));
                        continue;
                    }
                };
                if guard.is_some_and(|address| !live_stack::is_absent(begun.header.tid, address)) {
                    take(place, begun.header.key);
                    continue;
                }
                let pages = live_stack::copy(&begun.header, true);
                if take(place, begun.header.key) {
                    unwinder.finish(Snapshot {
                        begun,
                        pages,
                        space,
                        stillness: None,
                        unkeyed: None,
                    });
                }
            }
        })?;
        Ok(Self {
            parking,
            overdue,
            handed_over: FxHashSet::default(),
            ended,
        })
    }

    pub(super) fn has_work(&self) -> bool {
        self.parking.as_deref().is_some_and(Parking::is_in_use)
    }

    /// Hands over the walks that were parked before `time_ns`.
    pub(super) fn take_over(&mut self, time_ns: u64, processes: &mut Processes) {
        let earlier = std::mem::take(&mut self.handed_over);
        let walks = self.parking.iter().flat_map(|parking| parking.walks());
        for (place, parked) in walks.filter(|(_, parked)| parked.time_ns < time_ns) {
            self.handed_over.insert(parked.key);
            if !earlier.contains(&parked.key) {
                let begun = live_stack::begin(
                    parked.key,
                    (parked.pid, parked.tid),
                    parked.cursor,
                    parked.stack_end,
                );
                let space = processes.space_of(&begun.header, 0);
                let guard = (parked.is_guarded != 0).then_some(parked.absent);
                let _ = self.overdue.send(Task::Overdue(place, begun, space, guard));
            }
        }
    }

    /// Drops `done` once the walks handed over so far, and all snapshots before them, are finished.
    pub(super) fn mark(&self, done: Sender<()>) {
        let _ = self.overdue.send(Task::Mark(done));
    }

    pub(super) fn stop(self) {
        drop(self.overdue);
        let _ = self.ended.recv_timeout(LAST_WAIT);
    }
}
