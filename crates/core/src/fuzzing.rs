//! The ways in for `fuzz/`, to parsers that are otherwise reached only through a live process.

pub use crate::branches::fuzzing::branch_paths;
pub use crate::modes::probe::fuzz_usdt as usdt;
pub use crate::modules::fuzz_linking as linking;
pub use crate::process::fuzz_maps as proc_maps;
pub use crate::runtimes::fuzzing::*;

/// Shows a file to each of the recorder's runtimes.
pub fn recognize(recorder: &crate::Recorder, elf: &rootward_elf::ElfFile) {
    show_to_all(&recorder.pipeline.runtimes, elf);
}
