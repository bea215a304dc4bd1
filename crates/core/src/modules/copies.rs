//! Keeps copies of small programs in memory. An open descriptor does not preserve a file's
//! contents, since `cp` overwrites in place.

use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Weak};

use rootward_elf::{ElfFile, FileOffset, Source};

const LARGEST_COPY: u64 = 8 << 20;
const BUDGET: u64 = 24 << 20;
/// Files here need no copy: package managers replace them by renaming, which spares the old inode.
const PACKAGED: [&str; 3] = ["/usr/lib", "/usr/bin", "/lib"];

/// The copies that something still holds.
#[derive(Default)]
pub(super) struct Copies(Vec<Weak<[u8]>>);

impl Copies {
    /// A copy of the file, if it is a program that needs one and there is room.
    pub(super) fn make(&mut self, file: &Arc<File>, path: &Path) -> Option<Source> {
        if PACKAGED.iter().any(|folder| path.starts_with(folder)) {
            return None;
        }
        self.forget_dropped();
        let source = Source::File(file.clone());
        let size = source.size().ok()?;
        let held: usize = self.0.iter().map(|copy| copy.as_ptr().len()).sum();
        if size > LARGEST_COPY || held as u64 + size > BUDGET {
            return None;
        }
        ElfFile::parse(source.clone()).ok()?;
        let bytes = Arc::from(source.read(FileOffset(0), size, LARGEST_COPY).ok()?);
        self.0.push(Arc::downgrade(&bytes));
        Some(Source::Memory(bytes))
    }

    /// A copy's memory is freed only with its last weak reference.
    pub(super) fn forget_dropped(&mut self) {
        self.0.retain(|copy| copy.strong_count() > 0);
    }
}
