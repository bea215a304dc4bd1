//! Tells the files that hold Haskell code from all others, with or without symbols.

use memchr::memmem;
use rootward_elf::{ElfFile, FileOffset};

use super::arch::{RUNTIME_SIGNS, STG_RUN};

/// How much is read at a time.
const BLOCK: u64 = 256 << 10;
/// How much of a section is searched, from its end.
const SEARCH_LIMIT: u64 = 64 << 20;

/// Whether the file holds GHC's runtime, or is linked to a library of Haskell code.
pub(super) fn is_haskell(elf: &ElfFile) -> bool {
    runtime_start(elf).is_some() || find_last(elf, ".dynstr", b"\0libHS").is_some()
}

/// Where `StgRun` is. GHC's runtime is linked last, so Haskell code past this offset belongs to the
/// runtime and not to the program.
pub(super) fn runtime_start(elf: &ElfFile) -> Option<FileOffset> {
    (RUNTIME_SIGNS.iter()).find_map(|(section, sign)| find_last(elf, section, sign))?;
    find_last(elf, ".text", STG_RUN)
}

fn find_last(elf: &ElfFile, section: &str, wanted: &[u8]) -> Option<FileOffset> {
    let section = elf.section(section)?;
    let mut end = section.offset.0.checked_add(section.size)?;
    let floor = end - section.size.min(SEARCH_LIMIT);
    loop {
        let start = end.saturating_sub(BLOCK).max(floor);
        let block = elf.source().read(FileOffset(start), end - start, BLOCK);
        if let Some(at) = memmem::find(&block.ok()?, wanted) {
            return Some(FileOffset(start + at as u64));
        }
        if start == floor {
            return None;
        }
        end = start + wanted.len() as u64;
    }
}
