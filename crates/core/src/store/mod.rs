//! What a recording has gathered: each key's stack, and each event's weight.

mod stacks;
mod weights;

pub(crate) use stacks::{
    Answer, FinishedBy, LocatedBranch, NewFrames, Site, StackFrames, Stacks, UserFrames,
};
pub(crate) use weights::{Counted, Losses, Weights};
