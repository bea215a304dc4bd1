//! Uprobes whose breakpoints are in the target's processes alone, so that others pay nothing.
//!
//! The kernel sets a breakpoint only in processes where a thread has a perf event for the probe:
//! see uprobe_perf_open(). So each of the target's threads gets an event, which its children
//! inherit. The BPF program is attached once, since it runs for all of the probe's events.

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
/// A listing can miss a thread that is starting, so it is repeated until it finds no new thread.
/// The limit is for targets that start threads all the time.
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
    /// The error says why probes cannot be confined to the target here, and how to fix that.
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

    /// Warnings about probes that missed some of the target's hits, or slowed other processes.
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

/// Attached probes. Dropping this detaches them.
pub(crate) struct TargetUprobes {
    stop: Option<Sender<()>>,
    tending: Option<JoinHandle<()>>,
}

/// The order of the fields matters: `definition` can be removed only after the others are closed.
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
        // Probe our own mapping of the file briefly, since the kernel rejects an unsupported
        // instruction only when it sets a breakpoint: see install_breakpoint().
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
    /// Opens a new event on every thread of the target, then closes the old events.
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
                // Too many threads for our descriptors. Probe every process rather than miss hits.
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

/// The attributes of a probe's event. If the caller adds `enable_on_exec`, opening it sets no
/// breakpoint in the thread's current program: see trace_uprobe_filter_add().
fn attributes(definition: &Definition) -> perf_event_attr {
    let mut attributes = perf::software_event(0);
    (attributes.type_, attributes.config) = (PERF_TYPE_TRACEPOINT, definition.id);
    attributes.set_disabled(1);
    attributes
}

/// Makes an event inheritable. At a context switch, perf may swap two tasks' inherited events: see
/// perf_event_context_sched_out(). One task's exit could then remove the other's breakpoints.
/// `PERF_SAMPLE_READ` prevents the swap, and kernels before 6.12 refuse it with `inherit`.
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

/// Opens an event only to attach the program to. Its thread has exited, so it sets no breakpoints.
fn anchor(definition: &Definition) -> io::Result<OwnedFd> {
    let mut attributes = attributes(definition);
    attributes.set_enable_on_exec(1);
    let open = move || (gettid(), perf::open(&attributes, Scope::Thread(0), ANY_CPU));
    let opened = thread::Builder::new().spawn(open)?.join();
    let (tid, event) = opened.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    // `join` can return just before the kernel detaches the thread from our address space.
    while std::fs::read_link(format!("/proc/self/task/{}/exe", tid.as_raw_pid())).is_ok() {
        thread::yield_now();
    }
    event
}
