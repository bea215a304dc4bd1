//! Events that come with registers and a copy of the stack, and get their keys only once walked.

use std::hash::{Hash, Hasher};
use std::sync::Mutex;

use rootward_kernel::UserStack;
use rootward_kernel::abi::{GENERATION_SHIFT, KEY_RECORDED, WeightRecord};
use rootward_unwind::state::{FRAME_ANONYMOUS, FRAME_ITEM};

use crate::lock;
use crate::process::Pages;
use crate::store::{Stacks, UserFrames, Weights};

/// An event whose stack is yet to be walked.
pub(crate) struct Copied {
    pub(crate) begun: Box<UserStack>,
    pub(crate) pages: Pages,
    pub(crate) unkeyed: Box<Unkeyed>,
}

/// All of an event but its user frames. With a count of 0, it only makes its process known.
pub(crate) struct Unkeyed {
    pub(crate) record: WeightRecord,
    /// Leaf first.
    pub(crate) kernel: Vec<u64>,
}

impl Unkeyed {
    /// Stores the stack under a key that equal stacks share, and counts the event under it.
    pub(super) fn count(
        &self,
        begun: &UserStack,
        half: UserFrames,
        stacks: &Stacks,
        weights: &Mutex<Weights>,
    ) {
        if self.record.weight.count == 0 {
            return;
        }
        let (mut header, mut record) = (begun.header, self.record);
        let is_generated = |frame: &u64| frame & (FRAME_ANONYMOUS | FRAME_ITEM) == FRAME_ANONYMOUS;
        // An address of generated code means something only in one process, and for a while.
        let place = (half.frames.iter().any(is_generated)).then_some((
            begun.cursor.address_space,
            header.time_ns >> GENERATION_SHIFT,
        ));
        header.key = key_of((&half, place));
        stacks.add_user(&header, half);
        record.event.place.stack = header.key;
        if !self.kernel.is_empty() {
            record.event.place.stack = key_of((&self.kernel, header.key));
            stacks.add_kernel(
                record.event.place.stack,
                self.kernel.clone(),
                header.key,
                u64::MAX,
            );
        }
        lock(weights).add(&record, stacks);
    }
}

fn key_of(stack: impl Hash) -> u64 {
    let mut hasher = std::hash::DefaultHasher::new();
    stack.hash(&mut hasher);
    hasher.finish() << 1 | KEY_RECORDED
}
