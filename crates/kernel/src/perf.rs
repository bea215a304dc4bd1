//! Opening perf events, and reading their rings.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use perf_event_open_sys::bindings::{self, perf_event_attr, perf_event_mmap_page};
use rootward_perf::{Bytes, Header};
use rustix::param::page_size;

use crate::error::{During, Error};
use crate::memory_map::MemoryMap;

/// As a CPU number: the event follows its thread to any CPU.
pub(crate) const ANY_CPU: u32 = u32::MAX;
/// More than any record that we ask for: the largest has a path of `PATH_MAX` bytes.
const RECORD_ROOM_BYTES: usize = 8 << 10;

/// Which tasks an event on one CPU observes.
#[derive(Clone, Copy)]
pub(crate) enum Scope<'a> {
    Thread(u32),
    Cgroup(BorrowedFd<'a>),
    Everyone,
}

/// A cgroup or system-wide scope, kept to reopen its events on a CPU that comes online. A thread's
/// events need no reopening, since they survive a CPU going offline.
pub(crate) struct WideScope {
    cgroup: Option<OwnedFd>,
}

impl WideScope {
    pub(crate) fn of(scope: Scope<'_>) -> Result<Option<Self>, Error> {
        let cgroup = match scope {
            Scope::Thread(_) => return Ok(None),
            Scope::Cgroup(directory) => Some(directory.try_clone_to_owned()),
            Scope::Everyone => None,
        };
        let cgroup = cgroup.transpose().during("keep the cgroup open")?;
        Ok(Some(Self { cgroup }))
    }

    pub(crate) fn scope(&self) -> Scope<'_> {
        let cgroup = self.cgroup.as_ref().map(AsFd::as_fd);
        cgroup.map_or(Scope::Everyone, Scope::Cgroup)
    }
}

pub(crate) fn software_event(config: u32) -> perf_event_attr {
    perf_event_attr {
        size: size_of::<perf_event_attr>() as u32,
        type_: bindings::PERF_TYPE_SOFTWARE,
        config: config.into(),
        ..perf_event_attr::default()
    }
}

pub(crate) fn open(
    attributes: &perf_event_attr,
    scope: Scope<'_>,
    cpu: u32,
) -> io::Result<OwnedFd> {
    let (pid, flags) = match scope {
        Scope::Thread(tid) => (tid as i32, 0),
        Scope::Cgroup(directory) => (directory.as_raw_fd(), bindings::PERF_FLAG_PID_CGROUP),
        Scope::Everyone => (-1, 0),
    };
    let (mut attributes, flags) = (*attributes, flags | bindings::PERF_FLAG_FD_CLOEXEC);
    // SAFETY: `attributes` is a whole `perf_event_attr` that states its own size.
    let descriptor = unsafe {
        perf_event_open_sys::perf_event_open(&mut attributes, pid, cpu as i32, -1, flags.into())
    };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the kernel has just given us this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

pub(crate) fn enable(event: BorrowedFd<'_>) -> Result<(), Error> {
    // SAFETY: the request takes its argument by value.
    match unsafe { perf_event_open_sys::ioctls::ENABLE(event.as_raw_fd(), 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()).during("start sampling"),
    }
}

/// Whether an event did not open because its CPU is offline, or its thread has ended.
pub(crate) fn is_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENODEV | libc::ESRCH))
}

/// Every CPU that could be online. Opening an event on one that is not gives `ENODEV`.
pub(crate) fn possible_cpus() -> Result<std::ops::Range<u32>, Error> {
    Ok(0..libbpf_rs::num_possible_cpus().during("count the CPUs")? as u32)
}

/// One CPU's ring of perf records.
pub(crate) struct Ring {
    owner: OwnedFd,
    memory: MemoryMap,
    size: usize,
}

impl Ring {
    /// Has room for at least `bytes`. The kernel wants a page of header, then 2^n pages of records.
    pub(crate) fn new(owner: OwnedFd, bytes: usize) -> io::Result<Self> {
        let size = bytes.max(page_size()).next_power_of_two();
        let memory = MemoryMap::shared(&owner, page_size() + size)?;
        Ok(Self {
            owner,
            memory,
            size,
        })
    }

    /// Sends the records of another event on the same CPU to this ring.
    pub(crate) fn receive_from(&self, event: &OwnedFd) -> io::Result<()> {
        let (event, owner) = (event.as_raw_fd(), self.owner.as_raw_fd());
        // SAFETY: the request takes a descriptor by value.
        match unsafe { perf_event_open_sys::ioctls::SET_OUTPUT(event, owner) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Passes each pending record to `visit`. Returns whether the ring was so full that the kernel
    /// may have dropped some. The kernel itself reports that only when it next writes a record.
    pub(crate) fn drain(&mut self, mut visit: impl FnMut(Header, Bytes)) -> bool {
        let head = self
            .memory
            .word(offset_of!(perf_event_mmap_page, data_head));
        let tail = self
            .memory
            .word(offset_of!(perf_event_mmap_page, data_tail));
        let (end, start) = (head.load(Acquire), tail.load(Relaxed));
        let (offset, length) = (start as usize % self.size, (end - start) as usize);
        let before_wrap = length.min(self.size - offset);
        let parts = [(offset, before_wrap), (0, length - before_wrap)];
        // SAFETY: the ranges are inside the ring, and the kernel leaves them until the tail moves.
        let [mut first, mut second] = parts.map(|(offset, length)| unsafe {
            Bytes(std::slice::from_raw_parts(
                self.memory.start().add(page_size() + offset),
                length,
            ))
        });
        let mut visit_all = |bytes: &mut Bytes| {
            while let Ok(Some((header, body))) = bytes.record() {
                visit(header, body);
            }
        };
        visit_all(&mut first);
        // Records are aligned to eight bytes, so the one that wraps has its header in one piece.
        if let Ok(header) = Header::parse(&mut first.clone()) {
            let missing = (Header::BYTES + header.body_bytes).saturating_sub(first.0.len() as u64);
            let joined = [first.0, second.take(missing).unwrap_or_default()].concat();
            visit_all(&mut Bytes(&joined));
        }
        visit_all(&mut second);
        tail.store(end, Release);
        length + RECORD_ROOM_BYTES > self.size
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }
}
