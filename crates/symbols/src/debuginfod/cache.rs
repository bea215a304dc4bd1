//! Keeps downloads, and remembers what a server did not have.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tempfile::{NamedTempFile, TempPath};

const CACHE_LIMIT: u64 = 4 << 30;
/// The suffix of a download until it is complete. A killed process leaves such a file behind.
const DRAFT: &str = ".draft";
/// The cache's directory is the user's choice, so files with other names are not ours to remove.
const SUFFIXES: [&str; 3] = [".debuginfo", ".executable", DRAFT];
/// The suffix of an empty file that records a "not found". Its mtime says when that was.
const MISS: &str = ".miss";

pub(super) fn draft(folder: &Path) -> io::Result<NamedTempFile> {
    fs::create_dir_all(folder)?;
    NamedTempFile::with_suffix_in(DRAFT, folder)
}

/// Moves a download into the cache. Errors are ignored: the open file is still usable, and the next
/// run will download it again.
pub(super) fn keep(draft: TempPath, path: &Path) {
    let _ = draft.persist(path);
    trim_cache(path, CACHE_LIMIT);
}

/// The requests that were recently answered with "not found".
pub(super) struct Misses {
    folder: Option<PathBuf>,
    lifetime: Duration,
    own: FxHashMap<String, Instant>,
}

impl Misses {
    pub fn new(folder: Option<PathBuf>, lifetime: Duration) -> Self {
        Self {
            folder,
            lifetime,
            own: FxHashMap::default(),
        }
    }

    pub fn has(&self, key: &str) -> bool {
        (self.own.get(key)).is_some_and(|time| time.elapsed() < self.lifetime)
            || self.path(key).is_some_and(|path| self.is_fresh(&path))
    }

    pub fn add(&mut self, key: &str) {
        if let (Some(folder), Some(path)) = (&self.folder, self.path(key)) {
            if self.own.is_empty() {
                let _ = fs::create_dir_all(folder);
                self.remove_stale(folder);
            }
            let _ = fs::remove_file(&path);
            let _ = File::create_new(path);
        }
        self.own.insert(key.into(), Instant::now());
    }

    fn path(&self, key: &str) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(format!("{key}{MISS}")))
    }

    fn is_fresh(&self, path: &Path) -> bool {
        let time = path.symlink_metadata().and_then(|it| it.modified());
        time.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < self.lifetime))
    }

    fn remove_stale(&self, folder: &Path) {
        let entries = fs::read_dir(folder).into_iter().flatten();
        for path in entries.map_while(Result::ok).map(|entry| entry.path()) {
            if path.to_string_lossy().ends_with(MISS) && !self.is_fresh(&path) {
                let _ = fs::remove_file(path);
            }
        }
    }
}

/// Removes the files beside `newest` that were longest unread, until all fit in `limit` bytes.
fn trim_cache(newest: &Path, limit: u64) {
    let listing = newest.parent().and_then(|folder| fs::read_dir(folder).ok());
    let entries = listing.into_iter().flatten().map_while(Result::ok);
    let mut files = Vec::from_iter(entries.filter_map(|entry| {
        let (name, status) = (
            entry.file_name().into_string().ok()?,
            entry.metadata().ok()?,
        );
        let is_ours = status.is_file() && SUFFIXES.iter().any(|end| name.ends_with(end));
        // The mtime counts too, to spare a draft that another process is still writing.
        let used = status.accessed().ok().max(status.modified().ok());
        is_ours.then(|| (entry.path(), used, status.len()))
    }));
    files.sort_by_key(|(path, used, _)| (path != newest, Reverse(*used)));
    let mut total = 0u64;
    for (path, _, size) in files {
        total = total.saturating_add(size);
        if total > limit && path != newest {
            let _ = fs::remove_file(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::FileTimes;
    use std::time::UNIX_EPOCH;

    use super::*;

    #[test]
    fn the_cache_keeps_its_newest_file_and_those_last_read() {
        let folder = tempfile::tempdir().unwrap();
        let names = [
            "new.debuginfo",
            "other",
            "x.draft",
            "a.debuginfo",
            "b.executable",
        ];
        for (second, name) in (0..).zip(names) {
            let file = File::create(folder.path().join(name)).unwrap();
            file.set_len(10).unwrap();
            let times = FileTimes::new().set_accessed(UNIX_EPOCH + Duration::from_secs(second));
            file.set_times(times.set_modified(UNIX_EPOCH)).unwrap();
        }
        let kept_within = |limit| {
            trim_cache(&folder.path().join(names[0]), limit);
            names.map(|name| folder.path().join(name).exists())
        };
        assert_eq!(kept_within(40), [true; 5]);
        assert_eq!(kept_within(25), [true, true, false, false, true]);
        assert_eq!(kept_within(5), [true, true, false, false, false]);
    }
}
