//! A folder of files that are named by time, with a limit on their total size. Files
//! are written atomically.
//!
//! All access goes through the folder's descriptor and follows no symbolic link, since other users
//! may be able to create links in it.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, bail, ensure};
use rustix::fs::{self, AtFlags, FileType, FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use crate::Storage;

const DRAFT: &str = ".draft";
const LOCK: &str = ".lock";
/// A name, with 0 for each digit.
const SHAPE: &str = "00000000T000000.000Z";
/// Sizes are rounded up to this, so that many small files still count against the limit.
const BLOCK: u64 = 4096;

pub(crate) struct Folder {
    directory: OwnedFd,
    path: PathBuf,
    suffix: &'static str,
    limit: u64,
    is_private: bool,
    _lock: OwnedFd,
}

impl Folder {
    /// With `is_private`, it refuses a folder that anyone else owns or can write to.
    pub(crate) fn open(
        storage: &Storage,
        suffix: &'static str,
        is_private: bool,
    ) -> anyhow::Result<Self> {
        let open = || {
            let path = PathBuf::from_iter(storage.path.components());
            ensure!(
                !path.is_symlink(),
                "it is a symbolic link; give the path that it leads to"
            );
            ensure!(
                path.is_dir() || !path.exists(),
                "it is a file; name a folder"
            );
            let mode = if is_private { 0o700 } else { 0o755 };
            DirBuilder::new().recursive(true).mode(mode).create(&path)?;
            let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let directory = fs::open(&path, flags, Mode::empty())?;
            let status = fs::fstat(&directory)?;
            let is_ours = status.st_uid == rustix::process::geteuid().as_raw();
            ensure!(
                !is_private || (is_ours && status.st_mode & 0o022 == 0),
                "others can write to it, and so could have anything sent: make it the agent's own, \
                 with mode 700"
            );
            let flags = OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let lock = fs::openat(&directory, LOCK, flags, Mode::RUSR)?;
            match fs::flock(&lock, FlockOperation::NonBlockingLockExclusive) {
                Err(Errno::WOULDBLOCK) => {
                    bail!("it is in use; give each agent and each purpose its own")
                }
                locked => locked?,
            }
            let folder = Self {
                directory,
                path,
                suffix,
                limit: storage.limit,
                is_private,
                _lock: lock,
            };
            folder.draft(&[])?;
            folder.remove(DRAFT)?;
            Ok(folder)
        };
        open().with_context(|| format!("cannot use the folder {}", storage.path.display()))
    }

    /// Makes the folder again if it has been removed, as by someone who needed the room.
    pub(crate) fn restore(&mut self) -> anyhow::Result<()> {
        if let Err(Errno::NOENT) = fs::statat(&self.directory, LOCK, AtFlags::SYMLINK_NOFOLLOW) {
            let (path, limit) = (self.path.clone(), self.limit);
            *self = Self::open(&Storage { path, limit }, self.suffix, self.is_private)?;
        }
        Ok(())
    }

    /// Names sort by time, and hold no colon for `scp` to take for a host.
    pub(crate) fn name_at(&self, time: SystemTime) -> String {
        let time = humantime::format_rfc3339_millis(time.max(SystemTime::UNIX_EPOCH));
        time.to_string().replace(['-', ':'], "") + self.suffix
    }

    /// The names and sizes of the files that are named as ours are, oldest first.
    pub(crate) fn list(&self) -> anyhow::Result<Vec<(String, u64)>> {
        let entries = fs::Dir::read_from(&self.directory);
        let entries = entries.with_context(|| format!("cannot list {}", self.path.display()))?;
        let files = entries.map_while(Result::ok).filter_map(|entry| {
            let name = entry.file_name().to_str().ok()?;
            let time = name.strip_suffix(self.suffix)?;
            let is_ours = time.replace(|c: char| c.is_ascii_digit(), "0") == SHAPE;
            let status = fs::statat(&self.directory, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
            let is_file = FileType::from_raw_mode(status.st_mode).is_file();
            (is_ours && is_file).then(|| (name.to_owned(), cost(status.st_size as u64)))
        });
        let mut files = Vec::from_iter(files);
        files.sort_unstable();
        Ok(files)
    }

    /// The oldest files, other than `spared`, that must be removed for `size` more bytes to fit.
    pub(crate) fn in_the_way_of(
        &self,
        size: usize,
        spared: Option<&str>,
    ) -> anyhow::Result<Vec<String>> {
        let files = self.list()?;
        let mut total = cost(size as u64) + files.iter().map(|(_, size)| size).sum::<u64>();
        let candidates = files
            .into_iter()
            .filter(|(name, _)| Some(&**name) != spared);
        let excess = candidates.map_while(|(name, size)| {
            let is_over = total > self.limit;
            total -= size;
            is_over.then_some(name)
        });
        Ok(excess.collect())
    }

    pub(crate) fn write(&self, name: &str, bytes: &[u8]) -> anyhow::Result<()> {
        let publish = || Ok(fs::renameat(&self.directory, DRAFT, &self.directory, name)?);
        let written = self.draft(bytes).and_then(|()| publish());
        written.with_context(|| {
            let _ = self.remove(DRAFT);
            format!("cannot write {}", self.path.join(name).display())
        })
    }

    pub(crate) fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut bytes = Vec::new();
        File::from(fs::openat(&self.directory, name, flags, Mode::empty())?)
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// A file that is not there is no error.
    pub(crate) fn remove(&self, name: &str) -> anyhow::Result<()> {
        match fs::unlinkat(&self.directory, name, AtFlags::empty()) {
            Err(Errno::NOENT) => Ok(()),
            done => {
                done.with_context(|| format!("cannot remove {}", self.path.join(name).display()))
            }
        }
    }

    fn draft(&self, bytes: &[u8]) -> io::Result<()> {
        let _ = self.remove(DRAFT);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(fs::openat(
            &self.directory,
            DRAFT,
            flags,
            Mode::from(0o644),
        )?);
        file.write_all(bytes)?;
        file.sync_data()
    }
}

fn cost(size: u64) -> u64 {
    size.max(1).next_multiple_of(BLOCK)
}
