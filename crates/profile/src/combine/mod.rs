//! New profiles from old ones: merged, filtered or compared.

mod compare;
mod filter;
mod merge;
mod rebuilt;
mod simplify;

pub use compare::Scale;
pub use filter::Filter;
pub use merge::Merger;
