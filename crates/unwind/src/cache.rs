//! Tables kept on disk between recordings.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use rootward_elf::{ElfFile, Identity};
use rustix::fs::{self, AtFlags, Mode, OFlags, Stat};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use crate::{Cfi, Table};

/// Raise this whenever the same file would give another table.
const VERSION: u32 = 6;
const SUFFIX: &str = ".table";
const TOTAL_SIZE_LIMIT: u64 = 256 << 20;
const ENTRY_COUNT_LIMIT: usize = 2048;

/// Tables kept on disk: up to 2,048 in 256 MiB, after which the least recently used are evicted.
///
/// An entry is the table's words and a checksum. Its name is a hash of the file's identity and of
/// all that the table was built from, so a forged build ID cannot plant a table for another file.
#[derive(Debug)]
pub struct TableCache {
    directory: Option<OwnedFd>,
}

impl TableCache {
    /// Opens `directory`, creating it if need be. The cache is disabled if there is none, if
    /// its path has a symbolic link, or if a user other than us or root could change what the
    /// path leads to.
    pub fn new(directory: Option<PathBuf>) -> Self {
        Self {
            directory: directory.and_then(|path| open_private(&path).ok()),
        }
    }

    /// Whether tables are kept.
    pub fn is_on_disk(&self) -> bool {
        self.directory.is_some()
    }

    /// The file's table: from disk if a sound one is there, else built and stored.
    pub fn table(&self, file: &ElfFile, identity: &Identity) -> Table {
        let cfi = Cfi::read(file);
        let Some(directory) = &self.directory else {
            return cfi.table();
        };
        let name = entry_name(identity, &cfi);
        load(directory, &name).unwrap_or_else(|_| {
            let table = cfi.table();
            // If this fails, the next recording just builds the table again.
            let _ = store(directory, &name, &table);
            let _ = evict(directory);
            table
        })
    }
}

fn entry_name(identity: &Identity, cfi: &Cfi) -> String {
    let mut hasher = Sha256::new();
    hasher.update(format!(
        "{} {VERSION} {identity}\0",
        env!("CARGO_PKG_VERSION")
    ));
    cfi.hash(&mut hasher);
    hex::encode(hasher.finalize()) + SUFFIX
}

/// The checksum covers the name too, so that a renamed entry is invalid.
fn checksum(name: &str, words: &[u32]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(name.as_bytes());
    hasher.update(words.as_bytes());
    hasher.finalize()
}

/// Opens the path one component at a time, so that none can be swapped after it is checked.
fn open_private(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let descend = |parent: OwnedFd, name: &OsStr| {
        let status = fs::fstat(&parent)?;
        let is_sticky = Mode::from_raw_mode(status.st_mode).contains(Mode::SVTX);
        require((status.st_uid == 0 || is_ours(&status)) && (is_sticky || !is_shared(&status)))?;
        // The error is ignored, since the directory usually exists already.
        let _ = fs::mkdirat(&parent, name, Mode::RWXU);
        io::Result::Ok(fs::openat(&parent, name, flags, Mode::empty())?)
    };
    let root = fs::open("/", flags, Mode::empty())?;
    let directory = std::path::absolute(path)?
        .iter()
        .skip(1)
        .try_fold(root, descend)?;
    let status = fs::fstat(&directory)?;
    require(is_ours(&status) && !is_shared(&status))?;
    Ok(directory)
}

fn is_ours(status: &Stat) -> bool {
    status.st_uid == rustix::process::geteuid().as_raw()
}

fn is_shared(status: &Stat) -> bool {
    Mode::from_raw_mode(status.st_mode).intersects(Mode::WGRP | Mode::WOTH)
}

fn require(condition: bool) -> io::Result<()> {
    condition
        .then_some(())
        .ok_or(io::ErrorKind::InvalidData.into())
}

fn load(directory: &OwnedFd, name: &str) -> io::Result<Table> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut file = File::from(fs::openat(directory, name, flags, Mode::empty())?);
    let status = fs::fstat(&file)?;
    require(is_ours(&status) && !is_shared(&status))?;
    require(status.st_size as u64 <= TOTAL_SIZE_LIMIT)?;
    let mut words = vec![0u32; status.st_size as usize / 4];
    file.read_exact(words.as_mut_bytes())?;
    require(words.pop() == Some(checksum(name, &words)))?;
    // Eviction goes by this time, so a failure to set it does little harm.
    let _ = file.set_modified(SystemTime::now());
    Table::from_words(words).ok_or(io::ErrorKind::InvalidData.into())
}

/// There is no `fsync`: an entry that a crash tears fails its checksum.
fn store(directory: &OwnedFd, name: &str, table: &Table) -> io::Result<()> {
    static DRAFTS: AtomicU64 = AtomicU64::new(0);
    let number = DRAFTS.fetch_add(1, Ordering::Relaxed);
    let draft = format!("draft-{}-{number}-{name}", std::process::id());
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(fs::openat(
        directory,
        &draft,
        flags,
        Mode::RUSR | Mode::WUSR,
    )?);
    let stored = (file.write_all(table.words().as_bytes()))
        .and_then(|()| file.write_all(checksum(name, table.words()).as_bytes()))
        .and_then(|()| Ok(fs::renameat(directory, &draft, directory, name)?));
    if stored.is_err() {
        fs::unlinkat(directory, &draft, AtFlags::empty())?;
    }
    stored
}

/// Removes the least recently used entries that are over the limits. That includes temporary files
/// left by a killed process, which have the same suffix.
fn evict(directory: &OwnedFd) -> io::Result<()> {
    let mut entries: Vec<(CString, Stat)> = fs::Dir::read_from(directory)?
        .map_while(Result::ok)
        .filter(|entry| entry.file_name().to_bytes().ends_with(SUFFIX.as_bytes()))
        .filter_map(|entry| {
            let status = fs::statat(directory, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW);
            Some((entry.file_name().into(), status.ok()?))
        })
        .collect();
    entries.sort_by_key(|(_, status)| std::cmp::Reverse((status.st_mtime, status.st_mtime_nsec)));
    let mut total_size = 0u64;
    for (newer, (name, status)) in entries.iter().enumerate() {
        total_size = total_size.saturating_add(status.st_size as u64);
        if newer >= ENTRY_COUNT_LIMIT || total_size > TOTAL_SIZE_LIMIT {
            // Another recording may have removed it first.
            let _ = fs::unlinkat(directory, name, AtFlags::empty());
        }
    }
    Ok(())
}
