//! What is known of a file that is to be symbolized.

use std::path::PathBuf;
use std::sync::Arc;

use rootward_elf::{ElfAddress, ElfFile, FileOffset, Identity};

use crate::Root;

/// A file that is to be symbolized.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    /// The identity of what ran. No file with another identity is used.
    pub identity: Option<Identity>,
    /// Its path as the target saw it, or `[vdso]`.
    pub path: PathBuf,
    /// The very file that ran. Without it, one of equal identity is looked for.
    pub elf: Option<ElfFile>,
    /// The target's root directory. Without it, paths resolve in our own.
    pub root: Option<Arc<Root>>,
    /// [`CodeSegment::all_of`] the file that ran. May be empty when `elf` is given.
    ///
    /// A stored profile must keep these. A debug file knows only addresses, so without them an
    /// offset can be symbolized only if the program itself is found too.
    pub segments: Vec<CodeSegment>,
}

/// An executable segment: what turns a file offset into the address that debug files use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CodeSegment {
    /// Where it starts in the file.
    pub offset: FileOffset,
    /// Where it starts in memory, before any load bias.
    pub address: ElfAddress,
    /// Its size in bytes.
    pub size: u64,
}

impl CodeSegment {
    /// The executable segments of a program or library. Most have one.
    pub fn all_of(elf: &ElfFile) -> Vec<Self> {
        let code = elf.loaded_segments().filter(|segment| segment.executable);
        code.map(|segment| Self {
            offset: segment.offset,
            address: segment.address,
            size: segment.size,
        })
        .collect()
    }

    pub(crate) fn address_of(&self, offset: FileOffset) -> Option<u64> {
        let within = offset.0.checked_sub(self.offset.0)?;
        (self.address.0.checked_add(within)).filter(|_| within < self.size)
    }

    pub(crate) fn offset_of(&self, address: u64) -> Option<FileOffset> {
        let within = address.checked_sub(self.address.0)?;
        let offset = self.offset.0.checked_add(within)?;
        (within < self.size).then_some(FileOffset(offset))
    }
}
