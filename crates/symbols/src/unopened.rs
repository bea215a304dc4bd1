//! Safely opens a path that someone else controls.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// procfs, sysfs, debugfs and tracefs: reading their regular files can block or have effects.
const KERNEL_FILE_SYSTEMS: [u64; 4] = [0x9fa0, 0x6265_6572, 0x6462_6720, 0x7472_6163];

/// An `O_PATH` descriptor, so that a file's type can be checked before it is opened. Merely opening
/// a device or a FIFO can block or have side effects.
#[derive(Debug)]
pub struct Unopened(OwnedFd);

impl Unopened {
    /// Follows a path in our own root.
    pub fn at(path: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self(fs::open(path.as_ref(), PATH_ONLY, Mode::empty())?))
    }

    /// Follows a path as if `root` were the root, so that no link or `..` leads out of it.
    pub fn within(root: impl AsFd, path: impl AsRef<Path>) -> io::Result<Self> {
        let inside = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        // A concurrent rename or mount anywhere makes the lookup of ".." fail with EAGAIN, so
        // retry. See handle_dots() in the kernel's fs/namei.c.
        let mut tries =
            (0..16).map(|_| fs::openat2(&root, path.as_ref(), PATH_ONLY, Mode::empty(), inside));
        let settled = tries.find(|result| !matches!(result, Err(Errno::AGAIN)));
        Ok(Self(settled.unwrap_or(Err(Errno::AGAIN))?))
    }

    /// Resolves a path from `folder`, without following a symbolic link in its last component.
    pub fn unfollowed(folder: impl AsFd, path: impl AsRef<Path>) -> io::Result<Self> {
        let flags = PATH_ONLY | OFlags::NOFOLLOW;
        Ok(Self(fs::openat(
            folder,
            path.as_ref(),
            flags,
            Mode::empty(),
        )?))
    }

    /// Its path under `/proc/self/fd`, which is valid while `self` lives.
    pub fn link(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// Opens it for reading, if it is a regular file.
    pub fn open(&self) -> io::Result<File> {
        let is_kernels = |system: fs::StatFs| KERNEL_FILE_SYSTEMS.contains(&(system.f_type as u64));
        if !FileType::from_raw_mode(fs::fstat(self)?.st_mode).is_file()
            || fs::fstatfs(self).is_ok_and(is_kernels)
        {
            return Err(io::Error::other("it is no regular file"));
        }
        // Without NONBLOCK, the open would wait for the holder of any lease on the file.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(fs::open(self.link(), flags, Mode::empty())?.into())
    }
}

impl AsFd for Unopened {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<Unopened> for OwnedFd {
    fn from(unopened: Unopened) -> Self {
        unopened.0
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn only_regular_files_open_and_no_link_leaves_a_root() {
        let folder = tempfile::tempdir().unwrap();
        let root = Unopened::at(folder.path()).unwrap();
        std::fs::write(folder.path().join("file"), "inside").unwrap();
        symlink("/../file", folder.path().join("link")).unwrap();
        fs::mknodat(&root, "pipe", FileType::Fifo, Mode::RWXU, 0).unwrap();

        let read = |place: io::Result<Unopened>| io::read_to_string(place.unwrap().open()?);
        assert_eq!(read(Unopened::within(&root, "link")).unwrap(), "inside");
        assert_eq!(read(Unopened::unfollowed(&root, "file")).unwrap(), "inside");
        for refused in [
            Unopened::unfollowed(&root, "link"),
            Unopened::within(&root, "pipe"),
            Unopened::within(&root, "."),
            Unopened::at("/proc/self/status"),
        ] {
            assert_eq!(
                read(refused).unwrap_err().to_string(),
                "it is no regular file"
            );
        }
    }
}
