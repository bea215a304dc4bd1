//! Each process's command line, parent and lifetime, for a profile's table of processes.

use std::fs::File;
use std::io::Read;
use std::sync::Mutex;

use rootward_kernel::abi::Thread;
use rootward_kernel::{Change, SideBandEvent};
use rootward_profile::Process;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::lock;

const LONGEST_COMMAND: u64 = 2048;
/// Once the table takes this much, further processes go by their threads' names.
const MOST_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(crate) struct ProcessTable {
    all: Vec<Process>,
    /// By ID, the last process that had it.
    latest: FxHashMap<u32, usize>,
    /// Those that have started a program whose arguments are not read yet. The kernel reports an
    /// exec before it has set them up.
    pending: FxHashSet<u32>,
    bytes: usize,
    /// Reading a command line brings its page into memory.
    page_in: bool,
}

impl ProcessTable {
    /// Starts with the processes of `threads`.
    pub(crate) fn new(threads: &[Thread], page_in: bool) -> Self {
        let mut table = Self {
            page_in,
            ..Self::default()
        };
        for thread in threads.iter().filter(|it| it.pid != 0) {
            table.known(thread.pid);
        }
        table
    }

    /// Events must come in order of time.
    pub(crate) fn note(&mut self, event: &SideBandEvent) {
        let (pid, time_us) = (event.pid, Some((event.time_ns / 1000) as i64));
        match &event.change {
            &Change::Forked(parent) => {
                let is_ours = parent == std::process::id();
                let known = if is_ours { None } else { self.known(parent) };
                let command = known.map(|it| it.command.clone()).unwrap_or_default();
                self.add(Process {
                    pid,
                    parent,
                    command,
                    start_us: time_us,
                    end_us: None,
                });
            }
            Change::Executed => {
                if let Some(process) = self.known(pid) {
                    // An exec in another thread ends the first.
                    (process.command, process.end_us) = (String::new(), None);
                    self.pending.insert(pid);
                }
            }
            Change::Mapped(_, code) if self.pending.contains(&pid) => {
                // The program is the first file that an exec maps.
                if let Some(process) = self.known(pid).filter(|it| it.command.is_empty()) {
                    process.command = code.path.to_string_lossy().into();
                    self.bytes += code.path.as_os_str().len();
                }
                self.read_command(pid);
            }
            Change::Exited => {
                self.pending.remove(&pid);
                if let Some(&index) = self.latest.get(&pid) {
                    self.all[index].end_us = time_us;
                }
            }
            Change::Mapped(..) | Change::Lost => {}
        }
    }

    /// A static program maps nothing after its arguments are set up.
    pub(crate) fn read_pending(&mut self) {
        for pid in std::mem::take(&mut self.pending) {
            self.read_command(pid);
        }
    }

    /// The processes since the last call, with their times by `CLOCK_MONOTONIC`.
    pub(crate) fn take(table: Option<&Mutex<Self>>) -> Vec<Process> {
        let Some(mut table) = table.map(lock) else {
            return Vec::new();
        };
        let all = std::mem::take(&mut table.all);
        (table.latest, table.bytes) = Default::default();
        for process in all.iter().filter(|it| it.end_us.is_none()) {
            table.add(Process {
                start_us: None,
                ..process.clone()
            });
        }
        all
    }

    fn add(&mut self, process: Process) {
        self.latest.remove(&process.pid);
        if self.bytes < MOST_BYTES {
            self.bytes += size_of::<Process>() + process.command.len();
            self.latest.insert(process.pid, self.all.len());
            self.all.push(process);
        }
    }

    /// One that is not known yet was running before the recording.
    fn known(&mut self, pid: u32) -> Option<&mut Process> {
        if !self.latest.contains_key(&pid) && self.bytes < MOST_BYTES {
            let status = std::fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
            let status = String::from_utf8_lossy(&status);
            let field = |name| {
                status
                    .lines()
                    .find_map(|it| it.strip_prefix(name))
                    .unwrap_or_default()
            };
            let (parent, command) = (
                field("PPid:\t").parse().unwrap_or(0),
                field("Name:\t").into(),
            );
            self.add(Process {
                pid,
                parent,
                command,
                ..Process::default()
            });
            self.read_command(pid);
        }
        Some(&mut self.all[*self.latest.get(&pid)?])
    }

    fn read_command(&mut self, pid: u32) {
        let Some(&index) = self
            .latest
            .get(&pid)
            .filter(|_| self.page_in && self.bytes < MOST_BYTES)
        else {
            return;
        };
        let mut bytes = Vec::new();
        let file = File::open(format!("/proc/{pid}/cmdline"));
        if file
            .and_then(|it| it.take(LONGEST_COMMAND).read_to_end(&mut bytes))
            .is_ok_and(|it| it > 0)
        {
            self.bytes += bytes.len();
            self.all[index].command = String::from_utf8_lossy(&bytes)
                .trim_end_matches('\0')
                .replace('\0', " ");
            self.pending.remove(&pid);
        }
    }
}
