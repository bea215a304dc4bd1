//! Starts a command under a recording, and waits for it.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use rootward_kernel::{Bpf, prepare_child};
use rustix::process::{Pid, Resource, Rlimit, WaitId, WaitIdOptions, getrlimit, waitid};

use crate::modules::{files_behind_command, files_of_command, preloads_of_command, variable};
use crate::{Error, ErrorKind, User, spawn};

/// How a command ended.
#[derive(Clone, Copy)]
pub(crate) struct Exit {
    pub(crate) status: ExitStatus,
    /// Its own, and that of the children that it waited for.
    pub(crate) cpu_time: Option<Duration>,
}

/// A command, and a thread that only serves as its parent. The command inherits the perf events
/// opened on that thread, and our other threads do not. The thread outlives the command, since its
/// exit would trigger any `PR_SET_PDEATHSIG` that the command has set.
pub(crate) struct Launch {
    command: Option<Box<Command>>,
    /// The limit on open files before the recording raised it, which the command gets.
    open_files: Rlimit,
    pub(crate) parent_tid: u32,
    orders: Sender<(Command, Option<Arc<Bpf>>)>,
    started: Receiver<Result<u32, Error>>,
    exits: Receiver<Exit>,
    pub(crate) pid: Option<u32>,
    pub(crate) exit: Option<Exit>,
}

impl Launch {
    pub(crate) fn new(command: Command) -> Result<Self, Error> {
        let (orders, order) = mpsc::channel();
        let ((report_start, started), (report_exit, exits)) = (mpsc::channel(), mpsc::channel());
        spawn("parent", move || {
            let _ = report_start.send(Ok(rustix::thread::gettid().as_raw_pid() as u32));
            let Ok((command, bpf)) = order.recv() else {
                return;
            };
            match start(command, bpf) {
                Ok(child) => {
                    let _ = report_start.send(Ok(child.id()));
                    let _ = reap(child).map(|exit| report_exit.send(exit));
                }
                Err(error) => drop(report_start.send(Err(error))),
            }
        })?;
        Ok(Self {
            command: Some(Box::new(command)),
            open_files: getrlimit(Resource::Nofile),
            parent_tid: started.recv().map_err(|_| Error::thread_failed())??,
            orders,
            started,
            exits,
            pid: None,
            exit: None,
        })
    }

    /// The files of the programs that the command seems to have been told to run.
    pub(crate) fn files_behind(&self) -> Vec<PathBuf> {
        self.command
            .as_deref()
            .map(files_behind_command)
            .unwrap_or_default()
    }

    /// The files that the command is likely to map.
    pub(crate) fn expected_files(&self) -> Vec<PathBuf> {
        self.command
            .as_deref()
            .map(files_of_command)
            .unwrap_or_default()
    }

    /// The libraries that the command seems to preload.
    pub(crate) fn preloads(&self) -> Vec<PathBuf> {
        (self.command.as_deref().map(preloads_of_command)).unwrap_or_default()
    }

    /// Has the command load this library before any other.
    pub(crate) fn preload(&mut self, mut list: OsString) {
        if let Some(command) = &mut self.command {
            list.extend(
                variable(command, "LD_PRELOAD")
                    .into_iter()
                    .flat_map(|it| [":".into(), it]),
            );
            command.env("LD_PRELOAD", list);
        }
    }

    /// Starts the command, if it has not been.
    pub(crate) fn start(
        &mut self,
        bpf: Option<&Arc<Bpf>>,
        user: Option<&User>,
    ) -> Result<(), Error> {
        let Some(mut command) = self.command.take() else {
            return Ok(());
        };
        prepare_child(
            &mut command,
            self.open_files,
            user.map(|user| &user.credentials),
        );
        if let Some(user) = user {
            user.set_environment(&mut command);
        }
        let _ = self.orders.send((*command, bpf.cloned()));
        let started = self.started.recv().map_err(|_| Error::thread_failed())?;
        self.pid = Some(started.map_err(|error| match (error.kind(), user) {
            (kind @ ErrorKind::CommandFailed, Some(user)) => Error::new(
                kind,
                format!("{error}; it was run as user {}, not as root", user.uid()),
            ),
            _ => error,
        })?);
        Ok(())
    }

    /// Returns whether the command has ended.
    pub(crate) fn wait(&mut self, timeout: Duration) -> bool {
        let received = self.exits.recv_timeout(timeout);
        self.exit = self.exit.or(received.ok());
        !matches!(received, Err(RecvTimeoutError::Timeout))
    }
}

fn start(mut command: Command, bpf: Option<Arc<Bpf>>) -> Result<Child, Error> {
    bpf.map(|it| it.mark_next_child()).transpose()?;
    command.spawn().map_err(|cause| {
        let program = command.get_program().to_string_lossy();
        if cause.kind() != io::ErrorKind::NotFound {
            return Error::new(
                ErrorKind::CommandFailed,
                format!("cannot run {program}: {cause}"),
            );
        }
        let cause = if std::path::Path::new(&*program).is_file() && program.contains('/') {
            "its interpreter is missing; check its #! line, which must not end in CRLF"
        } else if program.contains('/') {
            "there is no such file"
        } else {
            "it is not in PATH, which sudo resets; give its full path"
        };
        Error::new(
            ErrorKind::CommandNotFound,
            format!("cannot run {program}: {cause}"),
        )
    })
}

fn reap(mut child: Child) -> io::Result<Exit> {
    let ended = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    rustix::io::retry_on_intr(|| waitid(WaitId::Pid(Pid::from_child(&child)), ended))?;
    let times = procfs::process::Process::new(child.id() as i32).and_then(|zombie| zombie.stat());
    let ticks = times.map(|t| t.utime + t.stime + (t.cutime + t.cstime) as u64);
    let seconds = ticks
        .ok()
        .map(|ticks| ticks as f64 / procfs::ticks_per_second() as f64);
    Ok(Exit {
        status: child.wait()?,
        cpu_time: seconds.map(Duration::from_secs_f64),
    })
}
