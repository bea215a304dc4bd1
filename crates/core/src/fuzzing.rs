//! The ways in for `fuzz/`, to parsers that are otherwise reached only through a live process.

pub use crate::modes::probe::{fuzz_expression as expression, fuzz_usdt as usdt};
pub use crate::modules::fuzz_linking as linking;
pub use crate::process::fuzz_maps as proc_maps;
pub use crate::runtimes::fuzzing::*;

/// Shows a file to each of the chosen runtimes.
pub fn recognize_with(options: &crate::api::Options, elf: &rootward_elf::ElfFile) {
    show_to_all(&options.pipeline().runtimes, elf);
}
