//! Follows a listing, that is, a perf map or a jitdump. Its process may append to it, rewrite it or
//! replace it.

use std::fs::{File, Metadata};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::SystemTime;

use super::history::{Entries, Period};
use super::{jitdump, perf_map};
use crate::monotonic_ns;

/// How many of the last bytes read must be unchanged for the file to count as only appended to.
const TAIL_SIZE: u64 = 256;
/// Slack for comparing file times with process start times, which both come from coarse clocks.
const TICK_NS: u64 = 20_000_000;

/// What is known of a listing's process.
#[derive(Clone, Copy)]
pub(super) struct Writer {
    pub(super) age_ns: u64,
    /// Whether its `CLOCK_MONOTONIC` is ours.
    pub(super) shares_clock: bool,
    pub(super) has_ended: bool,
}

/// All that has been taken from a file since it was last written anew.
#[derive(Default)]
struct Progress {
    entries: Entries,
    dump: jitdump::Reader,
    inode: u64,
    /// The file's size and time at the last reading.
    seen: Option<(u64, SystemTime)>,
    used: u64,
    tail: Vec<u8>,
}

pub(super) struct Listing {
    /// Its path as its process sees it.
    path: String,
    is_dump: bool,
    file: Option<File>,
    progress: Progress,
    looked_ns: u64,
    trouble: Option<io::Error>,
}

impl Listing {
    pub(super) fn new(path: String, is_dump: bool) -> Self {
        Self {
            path,
            is_dump,
            file: None,
            progress: Progress::default(),
            looked_ns: 0,
            trouble: None,
        }
    }

    pub(super) fn entries(&self) -> &Entries {
        &self.progress.entries
    }

    pub(super) fn release(&mut self) {
        self.progress.entries.release();
    }

    pub(super) fn trouble(&self) -> Option<String> {
        let is_garbled = !self.is_dump && self.progress.used > 0 && self.entries().is_empty();
        let garbled =
            || is_garbled.then(|| "no line of it reads `START SIZE NAME`, in hex and UTF-8".into());
        let cause = self
            .trouble
            .as_ref()
            .map(ToString::to_string)
            .or_else(garbled)?;
        let path = &self.path;
        Some(format!("cannot use {path}: {cause}"))
    }

    /// Switches to the file that is at the path now. If there is none, the old one is still read.
    pub(super) fn reopened(&mut self, opened: io::Result<File>) {
        match opened {
            Ok(file) => self.file = Some(file),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => self.trouble = Some(error),
        }
    }

    /// Reads what is new. `begun_ns` is a time before the file was last reopened.
    pub(super) fn look(&mut self, writer: Writer, begun_ns: u64) {
        let since_ns = std::mem::replace(&mut self.looked_ns, begun_ns);
        if let Some(file) = self.file.take() {
            if let Err(error) = self.read(&file, writer, since_ns) {
                // What was left unread may have replaced any of the code before it.
                self.progress.discard();
                self.trouble = Some(error);
            }
            self.file = Some(file).filter(|_| !writer.has_ended);
        }
    }

    fn read(&mut self, mut file: &File, writer: Writer, since_ns: u64) -> io::Result<()> {
        let (status, now_ns) = (file.metadata()?, monotonic_ns());
        let seen = Some((status.len(), status.modified()?));
        let is_unchanged = self.progress.seen == seen && self.progress.inode == status.ino();
        if is_unchanged && (self.trouble.is_some() || !writer.has_ended) {
            return Ok(());
        }
        if !self.progress.is_continued_by(file, &status) {
            self.progress = Progress::default();
        }
        let progress = &mut self.progress;
        (progress.seen, progress.inode) = (seen, status.ino());

        let age_ns = status.modified()?.elapsed().unwrap_or_default().as_nanos();
        let age_ns = u64::try_from(age_ns)
            .unwrap_or(u64::MAX)
            .saturating_sub(TICK_NS);
        if age_ns > writer.age_ns {
            return Err(io::Error::other(
                "it is older than the process, and so is another's",
            ));
        }
        let limit = if self.is_dump {
            jitdump::SIZE_LIMIT
        } else {
            perf_map::SIZE_LIMIT
        };
        if status.len() > limit {
            return Err(io::Error::other(format!("it is over {} MiB", limit >> 20)));
        }
        let listed = match since_ns {
            0 => 0..now_ns.saturating_sub(age_ns),
            _ => since_ns..now_ns,
        };
        let credible: Period = match writer.shares_clock {
            true => now_ns.saturating_sub(writer.age_ns)..now_ns,
            false => 0..0,
        };

        let (available, into) = (status.len() - progress.used, &mut progress.entries);
        file.seek(SeekFrom::Start(progress.used))?;
        let from = BufReader::with_capacity(1 << 16, file.take(available));
        let read = match self.is_dump {
            true => progress
                .dump
                .read(from, available, [&listed, &credible], into),
            false => perf_map::read(from, available, writer.has_ended, &listed, into),
        };
        let read = read?;
        progress.entries.is_timely |=
            self.is_dump || (progress.used > 0 && read > 0 && !writer.has_ended);
        progress.used += read;
        if progress.entries.is_overfull() {
            return Err(io::Error::other("its names would take over 512 MiB"));
        }
        progress.tail = tail(file, progress.used)?;
        self.trouble = None;
        Ok(())
    }
}

impl Progress {
    fn is_continued_by(&self, file: &File, status: &Metadata) -> bool {
        status.ino() == self.inode
            && status.len() >= self.used
            && tail(file, self.used).is_ok_and(|tail| tail == self.tail)
    }

    fn discard(&mut self) {
        *self = Self {
            inode: self.inode,
            seen: self.seen,
            ..Self::default()
        };
    }
}

fn tail(file: &File, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; end.min(TAIL_SIZE) as usize];
    file.read_exact_at(&mut bytes, end.saturating_sub(TAIL_SIZE))?;
    Ok(bytes)
}
