//! What to record, and how to tell when it has ended.

mod command;
mod user;

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use procfs::process::Stat;
use procfs::{FromRead, ProcError};
use rootward_kernel::{Bpf, Follow};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use self::command::Launch;
pub use self::user::User;
use crate::Error;

const CGROUP2: rustix::fs::FsWord = 0x6367_7270;

/// What to record. Threads and children are followed.
#[derive(Debug)]
#[non_exhaustive]
pub enum Target {
    /// A command, from its first instruction. It keeps the standard streams that it was given.
    Command(Command),
    /// Running processes, with the descendants that they have or will have.
    Processes(Vec<u32>),
    /// Every task in and under a cgroup v2 directory.
    Cgroup(PathBuf),
    /// Every task.
    Machine,
}

impl Target {
    /// A line that tells a reader what was recorded.
    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Command(command) => {
                let words = [command.get_program()]
                    .into_iter()
                    .chain(command.get_args());
                Vec::from_iter(words.map(|word| word.to_string_lossy())).join(" ")
            }
            Self::Processes(pids) => {
                let described =
                    pids.iter()
                        .map(|pid| match std::fs::read(format!("/proc/{pid}/comm")) {
                            Ok(name) => format!(
                                "{} ({pid})",
                                String::from_utf8_lossy(name.trim_ascii_end())
                            ),
                            Err(_) => format!("process {pid}"),
                        });
                Vec::from_iter(described).join(", ")
            }
            Self::Cgroup(path) => format!("cgroup {}", path.display()),
            Self::Machine => "the whole machine".into(),
        }
    }
}

/// A target that has been found to exist.
pub(crate) enum OpenTarget {
    Command(Launch),
    /// Those that have not ended, each with its pidfd, or before Linux 5.3 its `/proc/PID/stat`.
    Processes(Vec<(u32, OwnedFd)>),
    Cgroup {
        directory: File,
        id: u64,
        /// Its `cgroup.events` file. The root cgroup has none.
        events: Option<File>,
        /// Whether it has had a process. Until then, being empty does not end the recording.
        was_populated: bool,
        ends_when_empty: bool,
    },
    Machine,
}

impl OpenTarget {
    pub(crate) fn new(target: Target) -> Result<Self, Error> {
        Ok(match target {
            Target::Command(command) => Self::Command(Launch::new(command)?),
            Target::Processes(pids) if pids.is_empty() => {
                return Err(Error::input("no process was named"));
            }
            Target::Processes(pids) => {
                let opened = pids.into_iter().map(|pid| Ok((pid, open_process(pid)?)));
                Self::Processes(opened.collect::<Result<_, Error>>()?)
            }
            Target::Cgroup(path) => open_cgroup(&path)?,
            Target::Machine => Self::Machine,
        })
    }

    /// Makes a cgroup end only when it is removed.
    pub(crate) fn outlast_emptiness(&mut self) {
        if let Self::Cgroup {
            ends_when_empty, ..
        } = self
        {
            *ends_when_empty = false;
        }
    }

    pub(crate) fn follow(&self) -> Follow {
        match self {
            Self::Command(_) | Self::Processes(_) => Follow::Marked,
            Self::Cgroup { id, .. } => Follow::Cgroup(*id),
            Self::Machine => Follow::All,
        }
    }

    pub(crate) fn launch(&self) -> Option<&Launch> {
        match self {
            Self::Command(launch) => Some(launch),
            _ => None,
        }
    }

    /// Starts a command that has not been started.
    pub(crate) fn start(
        &mut self,
        bpf: Option<&Arc<Bpf>>,
        user: Option<&User>,
    ) -> Result<(), Error> {
        match self {
            Self::Command(launch) => launch.start(bpf, user),
            _ => Ok(()),
        }
    }

    /// Returns whether the target has ended.
    pub(crate) fn wait(&mut self, timeout: Option<Duration>) -> Result<bool, Error> {
        let (begun, timeout) = (Instant::now(), timeout.unwrap_or(Duration::MAX));
        loop {
            let left = timeout.saturating_sub(begun.elapsed());
            let ended = self.wait_for_change(left)?;
            if ended || left.is_zero() {
                return Ok(ended);
            }
        }
    }

    fn wait_for_change(&mut self, timeout: Duration) -> Result<bool, Error> {
        let pause = Timespec::try_from(timeout).ok();
        let wait = |descriptors: &mut [PollFd<'_>]| match poll(descriptors, pause.as_ref()) {
            Err(Errno::INTR) => Ok(false),
            result => result
                .map(|ready| ready > 0)
                .map_err(|e| Error::system("wait for the target", e)),
        };
        match self {
            Self::Command(launch) => Ok(launch.wait(timeout)),
            Self::Processes(running) => {
                match running.last() {
                    Some((_, last)) if stat_of(last).is_none() => {
                        _ = wait(&mut [PollFd::new(last, PollFlags::IN)])?
                    }
                    Some(_) => std::thread::sleep(timeout.min(Duration::from_millis(20))),
                    None => {}
                }
                while running.pop_if(|(_, pidfd)| has_ended(pidfd)).is_some() {}
                Ok(running.is_empty())
            }
            Self::Cgroup {
                events: Some(events),
                ends_when_empty: false,
                ..
            } => {
                wait(&mut [PollFd::from_borrowed_fd(events.as_fd(), PollFlags::PRI)])?;
                Ok(events.read_at(&mut [0], 0).is_err())
            }
            Self::Cgroup {
                events: Some(events),
                was_populated,
                ..
            } => {
                let populated = is_populated(events);
                *was_populated |= populated;
                if *was_populated && !populated {
                    return Ok(true);
                }
                wait(&mut [PollFd::from_borrowed_fd(events.as_fd(), PollFlags::PRI)])?;
                // It may have filled and emptied again, or been removed.
                *was_populated |= is_populated(events) || events.read_at(&mut [0], 0).is_err();
                Ok(false)
            }
            Self::Cgroup { .. } | Self::Machine => wait(&mut []),
        }
    }
}

/// What a `/proc/PID/stat` says now, which is nothing once its process is gone. `None` for a pidfd.
fn stat_of(handle: &OwnedFd) -> Option<Result<Stat, ProcError>> {
    let is_in_proc = rustix::fs::fstatfs(handle).ok()?.f_type == rustix::fs::PROC_SUPER_MAGIC;
    is_in_proc.then(|| {
        let mut text = [0; 2048];
        let size = rustix::io::pread(handle, &mut text, 0).unwrap_or(0);
        Stat::from_read(&text[..size])
    })
}

fn has_ended(pidfd: &OwnedFd) -> bool {
    if let Some(stat) = stat_of(pidfd) {
        return stat.map_or(true, |it| it.state == 'Z' && it.num_threads <= 1);
    }
    let at_once = Timespec::default();
    poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&at_once)) == Ok(1)
}

fn is_populated(events: &File) -> bool {
    let mut text = [0; 64];
    events.read_at(&mut text, 0).is_ok() && text.starts_with(b"populated 1")
}

fn open_process(pid: u32) -> Result<OwnedFd, Error> {
    let number = i32::try_from(pid).ok().and_then(Pid::from_raw);
    let opened = match number.map_or(Err(Errno::SRCH), |pid| pidfd_open(pid, PidfdFlags::empty())) {
        Ok(_) if crate::config::is_forced("no-pidfd") => Err(Errno::NOSYS),
        opened => opened,
    };
    let opened = opened.or_else(|error| match error {
        Errno::NOSYS => File::open(format!("/proc/{pid}/stat"))
            .map(OwnedFd::from)
            .map_err(|_| Errno::SRCH),
        _ => Err(error),
    });
    opened.map_err(|error| {
        let status = procfs::process::Process::new(pid as i32).and_then(|task| task.status());
        match (error, status) {
            (_, Ok(status)) if status.tgid as u32 != pid => Error::input(format!(
                "{pid} is a thread of process {0}: record {0}, and pick the thread in the profile",
                status.tgid
            )),
            (Errno::SRCH | Errno::INVAL, _) => Error::input(format!("there is no process {pid}")),
            _ => Error::system(&format!("open process {pid}"), error),
        }
    })
}

/// Opens a cgroup by its directory, or by its path as `/proc/PID/cgroup` shows it.
fn open_cgroup(path: &Path) -> Result<OpenTarget, Error> {
    let relative = path.strip_prefix("/").unwrap_or(path);
    let mounted =
        ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(|root| Path::new(root).join(relative));
    let open = |path: PathBuf| {
        let is_cgroup = path.is_dir() && rustix::fs::statfs(&path).ok()?.f_type == CGROUP2;
        let directory = is_cgroup.then(|| File::open(&path))?.ok()?;
        let events = File::open(path.join("cgroup.events")).ok();
        Some(OpenTarget::Cgroup {
            id: directory.metadata().ok()?.ino(),
            was_populated: events.as_ref().is_some_and(is_populated),
            ends_when_empty: true,
            events,
            directory,
        })
    };
    let candidates = [path.to_owned()].into_iter().chain(mounted);
    candidates
        .filter(|_| !path.as_os_str().is_empty())
        .find_map(open)
        .ok_or_else(|| {
            Error::input(format!(
                "{} is not a cgroup v2 directory: give one under /sys/fs/cgroup, or the path after \
             `0::` in /proc/PID/cgroup",
                path.display()
            ))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_look_shows_that_several_processes_have_ended() {
        let mut children = [(); 3].map(|()| Command::new("true").spawn().unwrap());
        let pids = Vec::from_iter(children.iter().map(|child| child.id()));
        let mut target = OpenTarget::new(Target::Processes(pids)).unwrap();
        for child in &mut children {
            child.wait().unwrap();
        }
        assert!(target.wait(Some(Duration::ZERO)).unwrap());
    }
}
