//! The profile data model, its file formats and the viewer. Internal to rootward.

mod analysis;
mod branch;
mod builder;
mod combine;
mod error;
mod export;
mod folded;
mod foreign;
mod format;
mod frames;
mod graph;
mod html;
mod input;
mod model;
mod perf;
mod pprof;
mod printable;
mod prune;
mod stacks;
mod svg;
mod time;

pub use analysis::*;
pub use branch::{Branch, BranchCount, BranchKind, BranchTally};
pub use builder::Builder;
pub use combine::{Filter, Merger, Scale};
pub use error::Error;
pub use format::Format;
pub use frames::DisplayFrame;
pub use input::{FoldedWeights, Identify, ReadOptions};
pub use model::*;
pub use perf::{
    MappedCode, MappedFile, PerfSample, StackCopy, Surroundings, Walked, listed_build_ids,
    perf_samples,
};
pub use printable::printable;
pub use prune::Pruning;
pub use time::{Occurrence, Process, State, Timeline, Times};

type IndexSet<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;
type IndexMap<K, V> = indexmap::IndexMap<K, V, rustc_hash::FxBuildHasher>;
