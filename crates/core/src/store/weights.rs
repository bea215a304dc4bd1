//! The weights that have been taken from the kernel.

use std::collections::hash_map::Entry;
use std::time::Duration;

use rootward_kernel::abi::{Event, KEY_NONE, TIME_BUCKET_SHIFT, Weight, WeightRecord};
use rootward_profile::{Occurrence, State, Timeline, Times};
use rustc_hash::FxHashMap;

use crate::store::Stacks;
use crate::support::memory::LIMIT_REACHED;

/// The weight of the events that were counted without a stack, for each reason.
pub(crate) type Losses = [(&'static str, Weight); 2];

/// Past this many, times get coarser. They take 80 MiB.
pub(super) const MOST_OCCURRENCES: usize = 2 << 20;

/// An event, and all that was counted of it.
pub(crate) struct Counted {
    pub(crate) event: Event,
    pub(crate) weight: Weight,
    /// When it was sampled or hit, or when it was blocked.
    pub(crate) times: Times,
    /// When it was waiting for a CPU.
    pub(crate) runnable: Times,
}

#[derive(Default)]
pub(crate) struct Weights {
    /// Each with its number.
    by_event: FxHashMap<Event, (u32, Weight)>,
    /// Event N owns 2N for its `times`, and 2N + 1 for when it was `runnable`.
    times: Timeline,
    /// Whether hits have weights of their own, which their times then keep.
    pub(crate) keeps_amounts: bool,
    /// Whether BPF has summed some events over a bucket of time.
    has_buckets: bool,
    /// The weight for which the kernel had no room.
    pub(crate) overflow: Weight,
    /// The weight that was dropped here, at the memory limit.
    unkept: Weight,
    pub(crate) events: u64,
    /// Every event before this time has been taken, and none after it from a count map.
    pub(crate) until_ns: u64,
    /// When the two count maps were last swapped.
    pub(crate) turned_ns: u64,
}

impl Weights {
    pub(crate) fn add(&mut self, record: &WeightRecord, stacks: &Stacks) {
        let WeightRecord {
            time_ns,
            event,
            weight,
            ..
        } = *record;
        self.events += weight.count;
        let (known, room) = (self.by_event.len(), stacks.budget.events());
        let (number, sum) = match self.by_event.entry(event) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) if known < room && !stacks.is_shut_out(event.place.stack) => {
                entry.insert((known as u32, Weight::default()))
            }
            Entry::Vacant(_) => return self.unkept += weight,
        };
        *sum += weight;
        if time_ns == 0 {
            return;
        }
        self.has_buckets |= record.kind == 0;
        let (owner, limit) = (2 * *number, room.min(MOST_OCCURRENCES));
        if event.waker.stack == KEY_NONE {
            let occurrence = Occurrence {
                amount: if self.keeps_amounts {
                    weight.total.min(i64::MAX as u64) as i64
                } else {
                    0
                },
                ..Occurrence::at(time_ns, weight.count)
            };
            return self.times.add(owner, occurrence, limit);
        }
        let woken_ns = time_ns.saturating_sub(weight.runnable_ns);
        for (owner, end_ns, length_ns, waker) in [
            (owner, woken_ns, weight.total, event.waker.thread.tid),
            (owner + 1, time_ns, weight.runnable_ns, 0),
        ] {
            if length_ns > 0 {
                let begun = Occurrence::at(end_ns.saturating_sub(length_ns), weight.count);
                let length_us = ((length_ns + 500) / 1000).max(1);
                self.times.add(
                    owner,
                    Occurrence {
                        length_us,
                        waker,
                        ..begun
                    },
                    limit,
                );
            }
        }
    }

    /// All that has come since the last call, and how exact its times are.
    pub(crate) fn take(&mut self) -> (Vec<Counted>, Losses, Duration) {
        let losses = [
            ("count map full", std::mem::take(&mut self.overflow)),
            (LIMIT_REACHED, std::mem::take(&mut self.unkept)),
        ];
        let bucket_ns = u64::from(std::mem::take(&mut self.has_buckets)) << TIME_BUCKET_SHIFT;
        let resolution = self.times.resolution().max(Duration::from_nanos(bucket_ns));
        let mut times = std::mem::take(&mut self.times).finish(2 * self.by_event.len());
        let events =
            std::mem::take(&mut self.by_event)
                .into_iter()
                .map(|(event, (number, weight))| {
                    let mut take = |half, state| Times {
                        state,
                        all: std::mem::take(&mut times[2 * number as usize + half]),
                    };
                    let state = if event.waker.stack == KEY_NONE {
                        State::Running
                    } else {
                        State::Blocked
                    };
                    Counted {
                        event,
                        weight,
                        times: take(0, state),
                        runnable: take(1, State::Runnable),
                    }
                });
        (events.collect(), losses, resolution)
    }
}
