//! What a recording has gathered: each key's stack, and each event's weight.

mod heap;
mod stacks;
mod weights;

pub(crate) use heap::{HeapLedger, HeapSampling, HeapTotals};
pub(crate) use stacks::{
    Answer, FinishedBy, LocatedBranch, NewFrames, Site, StackFrames, Stacks, UserFrames,
};
pub(crate) use weights::{Counted, Losses, Weights};
