//! The weights that have been taken from the kernel.

use rootward_kernel::abi::{Event, Weight};
use rustc_hash::FxHashMap;

use crate::store::Stacks;
use crate::support::memory::LIMIT_REACHED;

/// The weight of the events that were counted without a stack, for each reason.
pub(crate) type Losses = [(&'static str, Weight); 2];

#[derive(Default)]
pub(crate) struct Weights {
    by_event: FxHashMap<Event, Weight>,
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
    pub(crate) fn add(&mut self, event: Event, weight: Weight, stacks: &Stacks) {
        self.events += weight.count;
        let has_room = self.by_event.len() < stacks.budget.events();
        match self.by_event.get_mut(&event) {
            Some(sum) => *sum += weight,
            None if has_room && !stacks.is_shut_out(event.place.stack) => {
                self.by_event.insert(event, weight);
            }
            None => self.unkept += weight,
        }
    }

    /// All that has come since the last call.
    pub(crate) fn take(&mut self) -> (Vec<(Event, Weight)>, Losses) {
        let losses = [
            ("count map full", std::mem::take(&mut self.overflow)),
            (LIMIT_REACHED, std::mem::take(&mut self.unkept)),
        ];
        (Vec::from_iter(std::mem::take(&mut self.by_event)), losses)
    }
}
