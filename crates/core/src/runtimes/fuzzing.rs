//! Entry points for the targets in `fuzz/`.

use std::path::Path;

use rootward_elf::{ElfFile, FileOffset};
use rootward_symbols::FileNames;

use super::symbols::Symbols;
use super::{RuntimeOptions, RuntimeSet};

pub use super::locator::fuzz_map as locator_map;
pub use super::noise::walk_noise;

/// Has the runtimes open the file, then makes each kind of symbol lookup that locators use.
pub(crate) fn show_to_all(options: &RuntimeOptions, elf: &ElfFile) {
    RuntimeSet::new(options).open(Path::new("linked-vm"), elf);
    let symbols = Symbols::read(elf);
    let _ = (symbols.function("run"), symbols.address("calls"));
    let _ = symbols.thread_local("job");
}

/// Has each runtime name these places of a file.
pub fn runtime_places(elf: &ElfFile, names: &mut FileNames, places: &[FileOffset]) {
    for (_, runtime) in RuntimeSet::new(&RuntimeOptions::default()).iter() {
        runtime.fuzz_file(elf, names, places);
    }
}

/// Offers bytes to each runtime's parser of this kind.
pub fn runtime_bytes(kind: u8, path: &Path, bytes: &[u8]) {
    for (_, runtime) in RuntimeSet::new(&RuntimeOptions::default()).iter() {
        runtime.fuzz(kind, path, bytes);
    }
}
