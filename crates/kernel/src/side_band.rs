//! perf's records of the targets' mappings, forks and execs.
//!
//! BPF does not filter these, so they come from events on the targets themselves.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use perf_event_open_sys::bindings::{self, perf_event_attr};
pub use rootward_perf::FileNumbers;
use rootward_perf::{Attr, Bytes, FileId, Header, Record};

use crate::error::{During, Error};
use crate::perf::{self, Ring, Scope, WideScope};

const RING_BYTES: usize = 256 << 10;
/// A user may lock little memory, and the samples need most of it.
const OWN_RING_BYTES: usize = 64 << 10;
const SAMPLE_TYPE: u64 = (bindings::PERF_SAMPLE_TID | bindings::PERF_SAMPLE_TIME) as u64;

/// Whose changes to report, or whose events to sample.
#[derive(Clone, Copy)]
pub enum Watched<'a> {
    /// A thread and all that it starts from now on.
    Thread(u32),
    /// Every task in a cgroup.
    Cgroup(BorrowedFd<'a>),
    /// Every task.
    Everyone,
}

impl<'a> Watched<'a> {
    pub(crate) fn scope(self) -> Scope<'a> {
        match self {
            Self::Thread(tid) => Scope::Thread(tid),
            Self::Cgroup(directory) => Scope::Cgroup(directory),
            Self::Everyone => Scope::Everyone,
        }
    }
}

/// A run of executable memory.
#[derive(Clone, Debug)]
pub struct MappedCode {
    /// Its addresses.
    pub range: Range<u64>,
    /// The file offset of its first byte.
    pub offset: u64,
    /// Its file.
    pub numbers: FileNumbers,
    /// That file's path as the process sees it, or a name such as `[vdso]`.
    pub path: PathBuf,
}

impl MappedCode {
    /// The mapping's link in `/proc/TID/map_files`, which opens the exact file that is mapped. It
    /// exists only while the mapping keeps these bounds.
    pub fn link(&self, tid: u32) -> PathBuf {
        let Range { start, end } = self.range;
        format!("/proc/{tid}/map_files/{start:x}-{end:x}").into()
    }
}

/// What happened to a process.
#[derive(Clone, Debug)]
pub enum Change {
    /// This thread of it mapped code.
    Mapped(u32, MappedCode),
    /// It was forked from this parent.
    Forked(u32),
    /// It started a new program.
    Executed,
    /// Its main thread exited.
    Exited,
    /// Records were dropped, of any process.
    Lost,
}

/// A change, and when and where it happened.
#[derive(Clone, Debug)]
pub struct SideBandEvent {
    /// When, by `CLOCK_MONOTONIC`.
    pub time_ns: u64,
    /// The process.
    pub pid: u32,
    /// What happened.
    pub change: Change,
}

/// A ring for each CPU, and the events that feed them.
pub struct SideBand {
    rings: Vec<(u32, Ring)>,
    events: Vec<OwnedFd>,
    wide: Option<WideScope>,
    is_unprivileged: bool,
}

impl SideBand {
    /// Makes the rings. Nothing is watched yet.
    pub fn new() -> Result<Self, Error> {
        Self::with(false)
    }

    /// The same for the user's own threads alone, which takes no privilege.
    pub fn for_own_threads() -> Result<Self, Error> {
        Self::with(true)
    }

    fn with(is_unprivileged: bool) -> Result<Self, Error> {
        let mut side_band = Self {
            rings: Vec::new(),
            events: Vec::new(),
            wide: None,
            is_unprivileged,
        };
        perf::possible_cpus()?.try_for_each(|cpu| side_band.add_ring(cpu))?;
        // The system's first per-task perf event waits for an RCU grace period. Open one now, so
        // that watching the target does not have to wait.
        let _ = perf::open(&silent_event(), Scope::Thread(0), 0);
        Ok(side_band)
    }

    /// Starts reporting the changes of `watched`. It takes a descriptor for each CPU.
    pub fn watch(&mut self, watched: Watched<'_>) -> Result<(), Error> {
        for ring in &self.rings {
            self.events.extend(report_into(ring, watched.scope())?);
        }
        self.wide = WideScope::of(watched.scope())?;
        Ok(())
    }

    /// Starts reporting on a CPU that has come online. Per-thread watches are not extended to a CPU
    /// that was offline when they began.
    pub fn revive(&mut self, cpu: u32) -> Result<(), Error> {
        if self.rings.iter().all(|(known, _)| *known != cpu) {
            self.add_ring(cpu)?;
        }
        let ring = self.rings.iter().find(|(known, _)| *known == cpu);
        if let Some((ring, wide)) = ring.zip(self.wide.as_ref()) {
            self.events.extend(report_into(ring, wide.scope())?);
        }
        Ok(())
    }

    /// Each ring belongs to a dummy per-CPU event. If a target's event owned it, polling it would
    /// report a hang-up once that target exited.
    fn add_ring(&mut self, cpu: u32) -> Result<(), Error> {
        const ACTION: &str = "make a ring for mapping records";
        let (scope, bytes) = match self.is_unprivileged {
            true => (Scope::Thread(std::process::id()), OWN_RING_BYTES),
            false => (Scope::Everyone, RING_BYTES),
        };
        let owner = match perf::open(&silent_event(), scope, cpu) {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => return Ok(()),
            opened => opened.during(ACTION)?,
        };
        let ring = match Ring::new(owner, bytes) {
            Err(error) if error.raw_os_error() == Some(libc::EPERM) => Err(Error::NoLockedMemory),
            ring => ring.during(ACTION),
        }?;
        self.rings.push((cpu, ring));
        Ok(())
    }

    /// How many descriptors watching has taken.
    pub fn descriptor_count(&self) -> usize {
        self.events.len()
    }

    /// A descriptor for each ring, readable when records wait.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(|(_, ring)| ring.as_fd())
    }

    /// Takes the events that wait. They are in order of time only within one CPU.
    pub fn take(&mut self) -> Vec<SideBandEvent> {
        let mut events = Vec::new();
        for (_, ring) in &mut self.rings {
            let overflowed = ring.drain(|header, body| events.extend(event_of(header, body)));
            if let Some(last) = events.last().filter(|_| overflowed) {
                events.push(SideBandEvent {
                    time_ns: last.time_ns,
                    pid: 0,
                    change: Change::Lost,
                });
            }
        }
        events
    }
}

/// `None` if the thread has ended, or the CPU is offline.
fn report_into((cpu, ring): &(u32, Ring), scope: Scope<'_>) -> Result<Option<OwnedFd>, Error> {
    const ACTION: &str = "watch the target's mappings";
    let mut attributes = silent_event();
    attributes.set_inherit(matches!(scope, Scope::Thread(_)).into());
    attributes.set_mmap(1);
    attributes.set_mmap2(1);
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    attributes.set_task(1);
    let event = match perf::open(&attributes, scope, *cpu) {
        Err(error) if perf::is_gone(&error) => return Ok(None),
        opened => opened.during(ACTION)?,
    };
    ring.receive_from(&event).during(ACTION)?;
    Ok(Some(event))
}

pub(crate) fn silent_event() -> perf_event_attr {
    let mut attributes = perf::software_event(bindings::PERF_COUNT_SW_DUMMY);
    attributes.sample_type = SAMPLE_TYPE;
    attributes.set_sample_id_all(1);
    // A user may open no other. It does not affect these records.
    attributes.set_exclude_kernel(1);
    attributes.set_use_clockid(1);
    attributes.clockid = libc::CLOCK_MONOTONIC;
    // Wake the reader for every record, so that it can open a file before a short-lived
    // process exits.
    attributes.set_watermark(1);
    attributes.wakeup_watermark = 1;
    attributes
}

fn event_of(header: Header, body: Bytes) -> Option<SideBandEvent> {
    let (pid, change) = match Record::parse(header, body).ok()?? {
        Record::Mmap(mapped) => {
            let FileId::Numbers(numbers) = mapped.file else {
                return None;
            };
            let code = MappedCode {
                range: mapped.range,
                offset: mapped.offset,
                numbers,
                path: OsStr::from_bytes(mapped.path).into(),
            };
            (mapped.pid, Change::Mapped(mapped.tid, code))
        }
        Record::Fork { task, .. } if task.pid == task.tid => {
            (task.pid, Change::Forked(task.parent_pid))
        }
        Record::Comm { pid, is_exec, .. } if is_exec => (pid, Change::Executed),
        Record::Exit(task) if task.pid == task.tid => (task.pid, Change::Exited),
        Record::Lost(_) => (0, Change::Lost),
        _ => return None,
    };
    Some(SideBandEvent {
        time_ns: Attr::side_band(SAMPLE_TYPE).trailing_time(body)?,
        pid,
        change,
    })
}
