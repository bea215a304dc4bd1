//! The pprof format: a gzipped protocol buffer.

mod mappings;
mod message;
mod read;
mod times;
mod unpack;
mod write;

pub(crate) use read::read;
pub(crate) use times::pack as pack_times;
pub(crate) use write::write;

/// Stands between a note's key and its value in a comment.
const NOTE_SEPARATOR: &str = ": ";
