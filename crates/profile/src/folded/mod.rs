//! Folded stacks: `THREAD;root;...;leaf WEIGHT`, one a line.

mod flatten;
mod lines;
mod read;
mod write;

pub(crate) use lines::has_weights;
pub(crate) use read::read;
pub(crate) use write::write;
