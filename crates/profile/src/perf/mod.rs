//! perf.data, as `perf record` writes it to a file or a pipe, and as `perf script` prints it.
//!
//! The layout around the kernel's records is that of perf's `perf.data-file-format.txt`.

mod assemble;
mod event;
mod facts;
mod file;
mod held;
mod mapped_file;
mod measures;
mod packed;
mod script;
mod script_lines;
mod surroundings;

use std::io::Read;

pub use event::PerfSample;
pub(crate) use file::MAGIC;
pub use mapped_file::MappedFile;
pub(crate) use script::read_script;
pub(crate) use script_lines::{bare_script, is_script};
pub use surroundings::{MappedCode, StackCopy, Surroundings, Walked, listed_build_ids};

use crate::{Error, Profile, ReadOptions};

pub(crate) fn read(input: &mut dyn Read, options: ReadOptions<'_>) -> Result<Profile, Error> {
    let mut assembler = assemble::Assembler::new(options.surroundings);
    let facts = file::read(input, &mut |record| assembler.add(record))?;
    assembler.finish(&facts, options.identify)
}

/// Passes each sample of a perf.data file to `visit` as it was recorded, in the order of time.
pub fn perf_samples(input: &mut dyn Read, mut visit: impl FnMut(PerfSample)) -> Result<(), Error> {
    let read = file::read(input, &mut |record| {
        if let held::Held::Sample(sample, _) = record {
            visit(sample);
        }
        Ok(())
    });
    read.map(drop)
}

impl From<rootward_perf::Damaged> for Error {
    fn from(damaged: rootward_perf::Damaged) -> Self {
        Self::Perf(damaged.0)
    }
}

fn damaged(cause: &'static str) -> Error {
    Error::Perf(cause)
}
