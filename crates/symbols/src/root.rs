//! Paths inside a target's root directory.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rootward_elf::ElfFile;
use rustix::fs::{AtFlags, StatxFlags, statx};

use crate::Unopened;

/// No program or debug file is larger.
pub(crate) const FILE_LIMIT: u64 = 32 << 30;

pub(crate) const SYSTEM_DEBUG_DIR: &str = "/usr/lib/debug";

/// A target's root directory, which can still be searched once the target has gone.
#[derive(Debug)]
pub struct Root {
    directory: OwnedFd,
    /// Its debug directory, if that is a mount of its own. The kernel detaches mounts from each
    /// other when their namespace ends: see put_mnt_ns(). Holding the namespace instead would keep
    /// all of a container's volumes busy.
    debug_mount: Option<Arc<Root>>,
}

impl Root {
    /// Takes the directory, while the target lives.
    pub fn new(directory: impl Into<OwnedFd>) -> Self {
        let directory = directory.into();
        let mount = |place: BorrowedFd<'_>| {
            statx(place, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).map(|it| it.stx_mnt_id)
        };
        let debug = Unopened::within(&directory, SYSTEM_DEBUG_DIR).ok();
        let debug = debug.filter(|it| mount(it.as_fd()) != mount(directory.as_fd()));
        Self {
            directory,
            debug_mount: debug.map(|it| {
                Arc::new(Self {
                    directory: it.into(),
                    debug_mount: None,
                })
            }),
        }
    }
}

impl AsFd for Root {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
    }
}

/// A path, and the root directory that it cannot leave.
#[derive(Clone, Debug, Default)]
pub(crate) struct RootedPath {
    /// `None` is our own root.
    pub root: Option<Arc<Root>>,
    pub path: PathBuf,
}

impl RootedPath {
    /// A path in our own root.
    pub fn ours(path: impl Into<PathBuf>) -> Self {
        Self {
            root: None,
            path: path.into(),
        }
    }

    /// Another path in the same root.
    pub fn with_path(&self, path: impl Into<PathBuf>) -> Self {
        Self {
            root: self.root.clone(),
            path: path.into(),
        }
    }

    /// The ways to the debug directory of a root that is not ours.
    pub fn debug_directories(&self) -> impl Iterator<Item = Self> {
        let mount = self.root.iter().filter_map(|it| it.debug_mount.clone());
        let by_path = self.root.iter().map(|_| self.with_path(SYSTEM_DEBUG_DIR));
        by_path.chain(mount.map(|mount| Self {
            root: Some(mount),
            path: "/".into(),
        }))
    }

    /// As [`Path::join`].
    pub fn join(&self, path: impl AsRef<Path>) -> Self {
        self.with_path(self.path.join(path))
    }

    /// Resolves `path` from the directory that holds this file.
    pub fn beside(&self, path: impl AsRef<Path>) -> Self {
        self.with_path(self.path.parent().unwrap_or(&self.path).join(path))
    }

    /// The same path with `.suffix` appended.
    pub fn with_suffix(&self, suffix: &str) -> Self {
        self.with_path(self.path.with_added_extension(suffix))
    }

    pub fn open_elf(&self) -> Option<ElfFile> {
        ElfFile::parse(self.open().ok()?).ok()
    }

    /// Opens a regular file.
    pub fn open(&self) -> io::Result<File> {
        let file = self.resolve()?.open()?;
        if file.metadata()?.len() > FILE_LIMIT {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Ok(file)
    }

    /// The names in a directory.
    pub fn list(&self) -> io::Result<impl Iterator<Item = PathBuf> + use<>> {
        let entries = std::fs::read_dir(self.resolve()?.link())?;
        Ok(entries.map_while(|entry| Some(entry.ok()?.file_name().into())))
    }

    fn resolve(&self) -> io::Result<Unopened> {
        match &self.root {
            Some(root) => Unopened::within(root, &self.path),
            None => Unopened::at(&self.path),
        }
    }
}
