//! Uprobes whose breakpoints are in the target's processes alone, so that others pay nothing.
//!
//! The kernel sets a breakpoint where some thread has a perf event for it. Each thread of the
//! target gets one, and its children inherit that. The program belongs to the probe, not the event.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_DUMMY, PERF_SAMPLE_READ, PERF_SAMPLE_TID, PERF_TYPE_TRACEPOINT, perf_event_attr,
};
use rustix::process::{Resource, getrlimit};
use rustix::thread::gettid;

use crate::bpf::state;
use crate::memory_map::MemoryMap;
use crate::perf::{self, ANY_CPU, Scope};
use crate::probe::link_to_event;
use crate::tracefs::{Definition, Tracefs};
use crate::{Bpf, UserSite};

/// How soon a process gets its probes back after the kernel has dropped its events.
const LOOK_EVERY: Duration = Duration::from_millis(10);
/// A listing can miss a thread that is being started, and a target may never stop starting them.
const MOST_LISTINGS: usize = 4;

/// Whose processes get breakpoints: the marked ones, and the next child of `launcher`.
#[derive(Clone)]
pub struct UprobeFilter {
    bpf: Arc<Bpf>,
    tracefs: Arc<Tracefs>,
    launcher: Option<u32>,
    has_spilled: Arc<AtomicBool>,
}

impl UprobeFilter {
    /// The error says why probes cannot be confined here, and what would mend that.
    pub fn new(bpf: Arc<Bpf>, launcher: Option<u32>) -> Result<Self, String> {
        let trial = inheritable(perf::software_event(PERF_COUNT_SW_DUMMY));
        if perf::open(&trial, Scope::Thread(0), ANY_CPU).is_err() {
            return Err("Linux 6.12 and later can keep it to the target".into());
        }
        let tracefs = Tracefs::open().map_err(|error| {
            format!("mount tracefs on /sys/kernel/tracing, or grant CAP_SYS_ADMIN ({error})")
        });
        Ok(Self {
            tracefs: Arc::new(tracefs?),
            bpf,
            launcher,
            has_spilled: Arc::default(),
        })
    }

    /// Tells of where the probes have gone to too many processes, or too few.
    pub fn warnings(&self) -> Vec<String> {
        let count = self.privileged_execs();
        let late = (count > 0).then(|| {
            format!(
                "the kernel drops probes when a program is set-user-ID or has capabilities, so the \
                 first hits of {count} such may be missing: --cgroup has no such gap"
            )
        });
        let spilled = self.has_spilled.load(SeqCst).then(|| {
            "there are too few descriptors to probe each thread, so every process that maps the \
             file was slowed: raise `ulimit -n`"
                .into()
        });
        late.into_iter().chain(spilled).collect()
    }

    fn privileged_execs(&self) -> u64 {
        state!(self.bpf, privileged_execs).load(SeqCst)
    }
}

/// The probes, until this is dropped.
pub(crate) struct TargetUprobes {
    stop: Option<Sender<()>>,
    tending: Option<JoinHandle<()>>,
}

/// Its fields are dropped in this order, since a definition that is in use cannot be removed.
struct Events {
    uprobe_filter: UprobeFilter,
    open: Vec<OwnedFd>,
    _link: OwnedFd,
    definition: Definition,
}

impl TargetUprobes {
    /// Runs the program, with this cookie, at each hit of the sites.
    pub(crate) fn new(
        uprobe_filter: &UprobeFilter,
        (file, sites): (&File, &[UserSite]),
        (program, cookie): (BorrowedFd<'_>, u64),
    ) -> io::Result<Self> {
        let definition = uprobe_filter.tracefs.define(file, sites)?;
        let link = link_to_event(program, &anchor(&definition)?, cookie)?;
        // The kernel says that it cannot probe an instruction only if the file is mapped. Closing
        // this event takes the breakpoints out of our own process again.
        let mapped = MemoryMap::all_inaccessible(file);
        drop(perf::open(
            &attributes(&definition),
            Scope::Thread(0),
            ANY_CPU,
        )?);
        drop(mapped);

        let mut events = Events {
            uprobe_filter: uprobe_filter.clone(),
            open: Vec::new(),
            _link: link,
            definition,
        };
        let mut execs = uprobe_filter.privileged_execs();
        events.cover()?;
        let (stop, stopped) = mpsc::channel();
        let tend = move || {
            while stopped.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                let now = events.uprobe_filter.privileged_execs();
                if std::mem::replace(&mut execs, now) != now {
                    let _ = events.cover();
                }
            }
        };
        Ok(Self {
            stop: Some(stop),
            tending: Some(
                thread::Builder::new()
                    .name("rw-uprobes".into())
                    .spawn(tend)?,
            ),
        })
    }
}

impl Drop for TargetUprobes {
    fn drop(&mut self) {
        self.stop = None;
        let _ = self.tending.take().map(JoinHandle::join);
    }
}

impl Events {
    /// Gives every thread of the target an event, in place of what it had.
    fn cover(&mut self) -> io::Result<()> {
        let most = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 8;
        let plain = attributes(&self.definition);
        let mut attributes = inheritable(plain);
        let (mut open, mut met) = (Vec::new(), HashSet::new());
        for _ in 0..MOST_LISTINGS {
            let threads = self.uprobe_filter.bpf.target_threads();
            let mut threads = threads.map_err(io::Error::other)?;
            threads.retain(|thread| thread.tid != 0 && met.insert(thread.tid));
            if met.len() as u64 > most {
                // Missing a hit would be worse than troubling others.
                self.open = vec![perf::open(&plain, Scope::Everyone, 0)?];
                self.uprobe_filter.has_spilled.store(true, SeqCst);
                return Ok(());
            }
            for thread in &threads {
                open.extend(open_on_thread(&attributes, thread.tid)?);
            }
            if threads.is_empty() {
                break;
            }
        }
        if let Some(launcher) = self.uprobe_filter.launcher {
            attributes.set_enable_on_exec(1);
            open.extend(open_on_thread(&attributes, launcher)?);
        }
        self.open = open;
        Ok(())
    }
}

/// With `enable_on_exec`, such an event sets no breakpoint in the process that it is opened on.
fn attributes(definition: &Definition) -> perf_event_attr {
    let mut attributes = perf::software_event(0);
    (attributes.type_, attributes.config) = (PERF_TYPE_TRACEPOINT, definition.id);
    attributes.set_disabled(1);
    attributes
}

/// Tasks whose events are alike swap them at a switch. A breakpoint goes by the task that its event
/// was made for, so one's exit could take another's away. Events whose samples carry their own
/// counts are never swapped, and a kernel that cannot promise that refuses them.
fn inheritable(mut attributes: perf_event_attr) -> perf_event_attr {
    attributes.set_inherit(1);
    attributes.sample_type = (PERF_SAMPLE_READ | PERF_SAMPLE_TID).into();
    attributes
}

fn open_on_thread(attributes: &perf_event_attr, tid: u32) -> io::Result<Option<OwnedFd>> {
    match perf::open(attributes, Scope::Thread(tid), ANY_CPU) {
        Err(error) if perf::is_gone(&error) => Ok(None),
        opened => opened.map(Some),
    }
}

/// An event to hold the program. Its thread has ended, so it stands for no process.
fn anchor(definition: &Definition) -> io::Result<OwnedFd> {
    let mut attributes = attributes(definition);
    attributes.set_enable_on_exec(1);
    let open = move || (gettid(), perf::open(&attributes, Scope::Thread(0), ANY_CPU));
    let opened = thread::Builder::new().spawn(open)?.join();
    let (tid, event) = opened.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    // A thread can be joined a moment before it lets go of our memory.
    while std::fs::read_link(format!("/proc/self/task/{}/exe", tid.as_raw_pid())).is_ok() {
        thread::yield_now();
    }
    event
}
