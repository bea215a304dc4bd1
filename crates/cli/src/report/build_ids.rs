//! Makes up for the build IDs that perf leaves out, where the file that ran is still in place.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use rootward_elf::ElfFile;
use rootward_profile::MappedFile;
use rustix::fs::OFlags;

/// The identity of the file at `mapped`'s path, if that is the inode that perf saw and it has not
/// changed since `recording` was written.
pub fn identify(mapped: &MappedFile, recording: &Metadata) -> Option<String> {
    let is_same = |status: Metadata| {
        let is_older =
            (status.ctime(), status.ctime_nsec()) <= (recording.mtime(), recording.mtime_nsec());
        (status.is_file() && status.ino() == mapped.inode && is_older).then_some(())
    };
    // A pipe's mtime does not say when the recording was made.
    recording.is_file().then_some(())?;
    // Check before opening, since merely opening a device or a pipe can have side effects.
    is_same(fs::metadata(&mapped.path).ok()?)?;
    let flags = OFlags::NONBLOCK.bits() as i32;
    let file = File::options()
        .read(true)
        .custom_flags(flags)
        .open(&mapped.path)
        .ok()?;
    is_same(file.metadata().ok()?)?;
    Some(ElfFile::parse(file).ok()?.identity().ok()?.to_string())
}
