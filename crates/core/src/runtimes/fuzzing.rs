//! Entry points for the targets in `fuzz/`.

use std::path::Path;

use rootward_elf::ElfFile;

pub use super::ghc::{fuzz_places as ghc_places, fuzz_symbol as ghc_symbol};
pub use super::locator::fuzz_map as locator_map;
pub use super::python::{fuzz_lines as python_lines, fuzz_memory as python_memory};
use super::symbols::Symbols;
use super::{RuntimeOptions, Runtimes};

/// Has each runtime describe the file, then makes each kind of symbol lookup that locators use.
pub(crate) fn show_to_all(options: &RuntimeOptions, elf: &ElfFile) {
    for runtime in Runtimes::new(options).iter() {
        runtime.describe(Path::new("linked-vm"), elf);
    }
    let symbols = Symbols::read(elf);
    let _ = (symbols.function("run"), symbols.address("calls"));
    let _ = symbols.thread_local("job");
}
