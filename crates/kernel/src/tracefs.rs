//! Defining uprobes in tracefs. Only a uprobe defined there has perf events that
//! children can inherit.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rustix::fs::{Mode, OFlags, openat};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use crate::guardian::Guardian;
use crate::{UserSite, monotonic_ns};

const GROUP: &str = "rootward";
/// An unused definition older than this was left behind by a rootward that was killed together with
/// its guardian process.
const ABANDONED_AFTER_NS: u64 = 60_000_000_000;

/// The root of tracefs.
pub(crate) struct Tracefs(OwnedFd);

/// One event with a probe at each of some sites. It sets no breakpoint until a perf event opens it.
pub(crate) struct Definition {
    pub(crate) id: u64,
    _remover: Guardian,
}

impl Tracefs {
    /// Uses the usual mount, or else makes a detached one that disappears when this process ends.
    pub(crate) fn open() -> io::Result<Self> {
        let mounted = File::open("/sys/kernel/tracing").map(|root| Self(root.into()));
        let usable = |tracefs: Self| tracefs.definitions().map(|_| tracefs);
        mounted.and_then(usable).or_else(|_| {
            let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
            fsconfig_create(&context)?;
            let flags = FsMountFlags::FSMOUNT_CLOEXEC;
            usable(Self(fsmount(&context, flags, MountAttrFlags::empty())?))
        })
    }

    pub(crate) fn define(&self, file: &File, sites: &[UserSite]) -> io::Result<Definition> {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        self.remove_abandoned()?;
        let (pid, serial) = (std::process::id(), SERIAL.fetch_add(1, Relaxed));
        let name = format!("{GROUP}/at_{}_{pid}_{serial}", monotonic_ns());
        let mut definitions = self.definitions()?;
        let remover = Guardian::new(&definitions, format!("-:{name}\n"))?;
        for UserSite { offset, semaphore } in sites {
            let place = format!("/proc/self/fd/{}:{offset:#x}", file.as_raw_fd());
            definitions.write_all(format!("p:{name} {place}({semaphore:#x})\n").as_bytes())?;
        }
        let id = self.read(&format!("events/{name}/id"))?.trim().parse();
        Ok(Definition {
            id: id.map_err(io::Error::other)?,
            _remover: remover,
        })
    }

    /// Tries to remove every old definition of ours. That is safe, since the kernel refuses to
    /// remove one that is in use.
    fn remove_abandoned(&self) -> io::Result<()> {
        let (all, prefix) = (self.read("uprobe_events")?, format!("p:{GROUP}/"));
        let names = all
            .lines()
            .filter_map(|line| line.strip_prefix(&prefix)?.split(' ').next());
        let mut names = Vec::from_iter(names);
        names.dedup();
        for name in names {
            let made_ns = name.split('_').nth(1).and_then(|it| it.parse::<u64>().ok());
            if made_ns.is_some_and(|it| it.abs_diff(monotonic_ns()) > ABANDONED_AFTER_NS) {
                let _ = (self.definitions()?).write_all(format!("-:{GROUP}/{name}\n").as_bytes());
            }
        }
        Ok(())
    }

    /// Opens `uprobe_events` for appending. Truncating it would remove every program's uprobes.
    fn definitions(&self) -> io::Result<File> {
        self.file("uprobe_events", OFlags::WRONLY | OFlags::APPEND)
    }

    pub(crate) fn read(&self, path: &str) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.file(path, OFlags::RDONLY)?.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn file(&self, path: &str, flags: OFlags) -> io::Result<File> {
        Ok(openat(&self.0, path, flags | OFlags::CLOEXEC, Mode::empty())?.into())
    }
}
