//! Makes up for the build IDs that perf leaves out, where the file that ran is still in place.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use rootward_elf::ElfFile;
use rootward_profile::MappedFile;
use rootward_symbols::Unopened;

/// The identity of the file at `mapped`'s path, if that is the inode that perf saw and it has not
/// changed since `recording` was written.
pub fn identify(mapped: &MappedFile, recording: &Metadata) -> Option<String> {
    let is_same = |status: Metadata| {
        let is_older =
            (status.ctime(), status.ctime_nsec()) <= (recording.mtime(), recording.mtime_nsec());
        (status.ino() == mapped.inode && is_older).then_some(())
    };
    // A pipe's mtime does not say when the recording was made.
    recording.is_file().then_some(())?;
    let file = Unopened::at(&mapped.path).ok()?.open().ok()?;
    is_same(file.metadata().ok()?)?;
    Some(ElfFile::parse(file).ok()?.identity().ok()?.to_string())
}
