//! perf's records of the targets' mappings, forks and execs.
//!
//! BPF does not filter these, so they come from events on the targets themselves.

use std::ffi::OsStr;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use linux_perf_event_reader::{
    Endianness, EventRecord, Mmap2FileId, PerfEventAttr, PerfEventHeader, RawData, RawEventRecord,
    RecordParseInfo, RecordType,
};
use perf_event_open_sys::bindings::{self, perf_event_attr};

use crate::error::{During, Error};
use crate::perf::{self, Ring, Scope, WideScope};

const RING_PAGES: usize = 64;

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

/// The device and inode numbers of a mapped file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileNumbers {
    /// Its device's major and minor numbers.
    pub device: (u32, u32),
    /// Its number. 0 for memory with no file.
    pub inode: u64,
    /// Its generation, if known.
    pub generation: Option<u32>,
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
    layout: RecordParseInfo,
    buffer: Vec<u8>,
}

impl SideBand {
    /// Makes the rings. Nothing is watched yet.
    pub fn new() -> Result<Self, Error> {
        let mut side_band = Self {
            rings: Vec::new(),
            events: Vec::new(),
            wide: None,
            layout: layout_of(&silent_event()).during("lay out mapping records")?,
            buffer: Vec::new(),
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
        let owner = match perf::open(&silent_event(), Scope::Everyone, cpu) {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => return Ok(()),
            opened => opened.during(ACTION)?,
        };
        let ring = Ring::new(owner, RING_PAGES).during(ACTION)?;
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
            let overflowed = ring.take(&mut self.buffer);
            let mut rest = self.buffer.as_slice();
            while let Some(record) = next_record(&mut rest, self.layout) {
                events.extend(event_of(&record));
            }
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

fn silent_event() -> perf_event_attr {
    let mut attributes = perf::software_event(bindings::PERF_COUNT_SW_DUMMY);
    attributes.sample_type = (bindings::PERF_SAMPLE_TID | bindings::PERF_SAMPLE_TIME).into();
    attributes.set_sample_id_all(1);
    attributes.set_use_clockid(1);
    attributes.clockid = libc::CLOCK_MONOTONIC;
    // Wake the reader for every record, so that it can open a file before a short-lived
    // process exits.
    attributes.set_watermark(1);
    attributes.wakeup_watermark = 1;
    attributes
}

fn layout_of(attributes: &perf_event_attr) -> io::Result<RecordParseInfo> {
    let start = std::ptr::from_ref(attributes).cast::<u8>();
    // SAFETY: the kernel's struct has no implicit padding, and `default` zeroed all of it.
    let bytes = unsafe { std::slice::from_raw_parts(start, size_of::<perf_event_attr>()) };
    let (parsed, _) = PerfEventAttr::parse::<_, byteorder::LittleEndian>(bytes)?;
    Ok(RecordParseInfo::new(&parsed, Endianness::LittleEndian))
}

fn next_record<'a>(bytes: &mut &'a [u8], layout: RecordParseInfo) -> Option<RawEventRecord<'a>> {
    let header = PerfEventHeader::parse::<_, byteorder::LittleEndian>(*bytes).ok()?;
    let record = bytes.split_off(..usize::from(header.size))?;
    let body = RawData::Single(record.get(PerfEventHeader::STRUCT_SIZE..)?);
    Some(RawEventRecord::new(
        RecordType(header.type_),
        header.misc,
        body,
        layout,
    ))
}

fn event_of(record: &RawEventRecord<'_>) -> Option<SideBandEvent> {
    let (pid, change) = match record.parse().ok()? {
        EventRecord::Mmap2(mapped) => {
            let Mmap2FileId::InodeAndVersion(file) = mapped.file_id else {
                return None;
            };
            let code = MappedCode {
                range: mapped.address..mapped.address.saturating_add(mapped.length),
                offset: mapped.page_offset,
                numbers: FileNumbers {
                    device: (file.major, file.minor),
                    inode: file.inode,
                    generation: Some(file.inode_generation as u32),
                },
                path: OsStr::from_bytes(&mapped.path.as_slice()).into(),
            };
            (mapped.pid, Change::Mapped(mapped.tid as u32, code))
        }
        EventRecord::Fork(fork) if fork.pid == fork.tid => {
            (fork.pid, Change::Forked(fork.ppid as u32))
        }
        EventRecord::Comm(comm) if comm.is_execve => (comm.pid, Change::Executed),
        EventRecord::Exit(exit) if exit.pid == exit.tid => (exit.pid, Change::Exited),
        EventRecord::Lost(_) => (0, Change::Lost),
        _ => return None,
    };
    Some(SideBandEvent {
        time_ns: record.timestamp()?,
        pid: pid as u32,
        change,
    })
}
