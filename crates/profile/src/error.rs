//! Why a profile could not be read, or a format not chosen.

use std::io;

/// A failure of this crate. Messages leave out the file's name, which the caller adds.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A path's extension names no format.
    #[error(
        "the name does not tell the format; end it in .pb.gz, .folded, .svg or .html, or for other viewers .json.gz, .pftrace or .speedscope.json"
    )]
    UnknownFormat,
    /// The input could not be read.
    #[error(transparent)]
    Read(#[from] io::Error),
    /// The input opens like gzip but does not unpack.
    #[error("the gzip data is cut short or damaged ({0}); copy or record the file again")]
    Gzip(io::Error),
    /// The input is not a pprof message, or is truncated.
    #[error("not a pprof profile, or one that is cut short ({0})")]
    NotPprof(String),
    /// The input is a pprof message that contradicts itself.
    #[error("damaged pprof profile: {0}")]
    Damaged(String),
    /// The input is text, but one line of it is no folded stack.
    #[error(
        "not pprof, perf.data or folded stacks, or cut short: line {number} ends in {ending:?}, and not in a space and a weight"
    )]
    NotFolded {
        /// The line's number, from 1.
        number: u64,
        /// Its last characters.
        ending: String,
    },
    /// The input was read as differential folded stacks, but this line has only one weight.
    #[error(
        "it is read as a comparison, but line {0} has only one weight; if its names end in numbers, pass --folded-weights 1"
    )]
    OneWeight(u64),
    /// The input starts like `perf script` output, but one line is neither a sample nor a frame.
    #[error(
        "line {number}, which ends in {ending:?}, is no sample or frame of `perf script`; run that without -F, and keep its messages out of the file"
    )]
    NotScript {
        /// The line's number, from 1.
        number: u64,
        /// Its last characters.
        ending: String,
    },
    /// The input starts like perf.data, but is truncated or damaged.
    #[error("the perf.data is cut short or damaged ({0}); copy or record the file again")]
    Perf(&'static str),
    /// The input is in a format that we recognize but cannot read.
    #[error("it is {0}")]
    Foreign(&'static str),
    /// Profiles that were to be merged or compared measure different things.
    #[error("it measures {0}, and not {1}; record all in the same way")]
    NothingInCommon(String, String),
    /// One side of a comparison is already a differential profile.
    #[error("one of them is a comparison already; pass the recordings themselves")]
    AlreadyDifferential,
    /// The base of a comparison has no samples.
    #[error("it holds no samples")]
    EmptyBase,
    /// A span was asked of a profile that has only sums.
    #[error(
        "it holds no times, so no part of it can be chosen; `record`, `trace` and perf keep them, but the agent, comparisons and folded stacks do not"
    )]
    NoTimes,
    /// A span starts after the profile's end.
    #[error("it lasts only {0:.3?}; choose an earlier start")]
    PastTheEnd(std::time::Duration),
    /// The input exceeds one of the reader's limits.
    #[error("the profile holds more than {limit} {what}; record a shorter one")]
    TooLarge {
        /// What was counted.
        what: &'static str,
        /// The most that is read.
        limit: usize,
    },
}

pub(crate) fn at_most(count: usize, limit: usize, what: &'static str) -> Result<(), Error> {
    if count > limit {
        return Err(Error::TooLarge { what, limit });
    }
    Ok(())
}
