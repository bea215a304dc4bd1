//! The ways in for `fuzz/`.

pub use rootward_branches::fuzzing::branch_paths;
pub use rootward_core::fuzzing::*;

/// Shows a file to each of the recorder's runtimes.
pub fn recognize(recorder: &crate::Recorder, elf: &rootward_elf::ElfFile) {
    rootward_core::fuzzing::recognize_with(&recorder.options, elf);
}
