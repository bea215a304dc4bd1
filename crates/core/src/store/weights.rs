//! The weights that have been taken from the kernel.

use std::time::Duration;

use indexmap::map::Entry;
use indexmap::{IndexMap, IndexSet};
use rootward_kernel::abi::{Event, KEY_NONE, TIME_BUCKET_SHIFT, Weight, WeightRecord};
use rootward_profile::{Occurrence, State, Timeline, Times};
use rustc_hash::FxBuildHasher;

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
    /// Events without their stacks. There are far fewer of these, and they are large.
    contexts: IndexSet<Event, FxBuildHasher>,
    /// By stack and context. An event's number is its index here.
    by_event: IndexMap<(u64, usize), Weight, FxBuildHasher>,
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
            mut event,
            weight,
            ..
        } = *record;
        self.events += weight.count;
        let (known, room) = (self.by_event.len(), stacks.budget.events());
        let stack = std::mem::take(&mut event.place.stack);
        let (context, is_new) = self.contexts.insert_full(event);
        let entry = self.by_event.entry((stack, context));
        let number = entry.index() as u32;
        if matches!(entry, Entry::Vacant(_)) && (known >= room || stacks.is_shut_out(stack)) {
            self.contexts
                .truncate(self.contexts.len() - usize::from(is_new));
            return self.unkept += weight;
        }
        *entry.or_default() += weight;
        if time_ns == 0 {
            return;
        }
        self.has_buckets |= record.kind == 0;
        let (owner, limit) = (2 * number, room.min(MOST_OCCURRENCES));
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
        let contexts = std::mem::take(&mut self.contexts);
        let numbered = std::mem::take(&mut self.by_event).into_iter().enumerate();
        let mut events = Vec::from_iter(numbered.map(|(number, ((stack, context), weight))| {
            let mut event = contexts[context];
            event.place.stack = stack;
            let mut take = |half, state| Times {
                state,
                all: std::mem::take(&mut times[2 * number + half]),
            };
            let state = match event.waker.stack {
                KEY_NONE => State::Running,
                _ => State::Blocked,
            };
            Counted {
                event,
                weight,
                times: take(0, state),
                runnable: take(1, State::Runnable),
            }
        }));
        // Threads often share a stack, which then is resolved once.
        events.sort_unstable_by_key(|it| it.event.place.stack);
        (events, losses, resolution)
    }
}
