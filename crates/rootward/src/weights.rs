//! The weights that have been taken from the kernel.

use rootward_kernel::abi::{Event, Weight};
use rustc_hash::FxHashMap;

use crate::memory::LIMIT_REACHED;
use crate::stacks::Stacks;

/// The events that were not told apart, for each reason.
pub(crate) type Losses = [(&'static str, Weight); 2];

#[derive(Default)]
pub(crate) struct Weights {
    by_event: FxHashMap<Event, Weight>,
    /// What found no room in the kernel.
    pub(crate) overflow: Weight,
    /// What found none here.
    unkept: Weight,
    pub(crate) events: u64,
    /// Every event before this time has been taken, and none after it from a count map.
    pub(crate) until_ns: u64,
    /// When the maps last changed places.
    pub(crate) turned_ns: u64,
    /// Whether a CPU has come online meanwhile.
    pub(crate) has_new_cpu: bool,
}

impl Weights {
    pub(crate) fn add(&mut self, event: Event, weight: Weight, stacks: &Stacks) {
        self.events += weight.count;
        let has_room = self.by_event.len() < stacks.room.events();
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

    pub(crate) fn take_warning(&mut self) -> Option<String> {
        std::mem::take(&mut self.has_new_cpu)
            .then(|| "a CPU came online, and up to two seconds of its time have no samples".into())
    }
}
