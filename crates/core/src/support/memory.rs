//! How much a recording may gather, and still have the memory to make its profile.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::monotonic_ns;

/// Why an event that came after the room was used up has no stack.
pub(crate) const LIMIT_REACHED: &str = "memory limit reached";

/// Others take and free memory too, so what is available is looked up this often. For each `AMPLE`
/// bytes of room the pause is as long again, up to a limit.
const LOOK_EVERY_NS: u64 = 200_000_000;
const AMPLE: u64 = 512 << 20;
const LONGEST_PAUSE_NS: u64 = 2_000_000_000;
/// The least budget, however little memory is free, so that a profile still gets some stacks.
const LEAST_ROOM: u64 = 4 << 20;

/// The peak bytes for each key, stack, frame and event while a profile is built and written.
pub(crate) const KEY_COST: usize = 96;
const STACK_COST: usize = 320;
const FRAME_COST: usize = 48;
const EVENT_COST: usize = 256;

pub(crate) fn cost_of_stack(frames: &[u64]) -> usize {
    STACK_COST + FRAME_COST * frames.len()
}

/// Half of the memory that is available. Tables and debug information may take from the other half.
#[derive(Default)]
pub(crate) struct MemoryBudget {
    bytes: AtomicU64,
    next_look_ns: AtomicU64,
}

impl MemoryBudget {
    /// For stacks and their keys, in bytes.
    pub(crate) fn stacks(&self) -> usize {
        self.bytes() / 4 * 3
    }

    /// How many distinct events there may be.
    pub(crate) fn events(&self) -> usize {
        self.bytes() / 4 / EVENT_COST
    }

    /// For the snapshots that wait, in bytes.
    pub(crate) fn snapshots() -> usize {
        (rootward_memory::available() / 4).min(64 << 20) as usize
    }

    fn bytes(&self) -> usize {
        let now_ns = monotonic_ns();
        if now_ns >= self.next_look_ns.load(Relaxed) {
            let room = (rootward_memory::available() / 2).max(LEAST_ROOM);
            self.bytes.store(room, Relaxed);
            let pause_ns = (LOOK_EVERY_NS * (1 + room / AMPLE)).min(LONGEST_PAUSE_NS);
            self.next_look_ns.store(now_ns + pause_ns, Relaxed);
        }
        self.bytes.load(Relaxed) as usize
    }
}

/// A warning if a file could not be read for lack of memory since the count was `refusals`, which
/// it updates.
pub(crate) fn take_warning(refusals: &mut u64) -> Option<String> {
    (std::mem::replace(refusals, rootward_memory::refusals()) < *refusals).then(|| {
        "too little memory was available for some unwind tables or debug information, so stacks \
         may be cut and names missing: `rootward report` can name frames later"
            .into()
    })
}
