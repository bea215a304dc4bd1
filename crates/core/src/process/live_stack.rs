//! Reads a live thread's stack and memory through `/proc`, where BPF could not read it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rootward_kernel::UserStack;
use rootward_kernel::abi::UserRecord;
use rootward_unwind::Ending;
use rootward_unwind::state::{BLOCK_SIZE, Cursor, RED_ZONE, REGISTER_SP};
use zerocopy::{FromZeros, IntoBytes};

use crate::monotonic_ns;
use crate::process::Pages;

const BLOCK: u64 = BLOCK_SIZE as u64;

/// A walk that is to start at `cursor`, on a stack that may be read up to `stack_end`.
pub(crate) fn begin(
    key: u64,
    (pid, tid): (u32, u32),
    cursor: Cursor,
    stack_end: u64,
) -> Box<UserStack> {
    let sp = cursor.registers[REGISTER_SP];
    let stack_start = sp.saturating_sub(RED_ZONE) / BLOCK * BLOCK;
    Box::new(UserStack {
        header: UserRecord {
            key,
            pid,
            tid,
            time_ns: monotonic_ns(),
            stack_start,
            stack_end: if stack_end > sp {
                stack_end
            } else {
                stack_start
            },
            ..UserRecord::new_zeroed()
        },
        ending: Ending::PageAbsent,
        cursor,
        frames: Vec::new(),
    })
}

/// Copies a stack from its highest address down. A running thread cannot return into its callers'
/// pages without a fault while the lowest page is absent. Reading that page brings it in, so it is
/// read last.
pub(crate) fn copy(walk: &UserRecord, page_in: bool) -> Pages {
    let (memory, mut pages) = (LiveMemory::open(walk.tid, page_in), Pages::default());
    for block in (walk.stack_start / BLOCK..walk.stack_end.div_ceil(BLOCK)).rev() {
        let mut bytes = vec![0; BLOCK_SIZE];
        if memory.read(block * BLOCK, &mut bytes).is_some() {
            pages.add(block * BLOCK, bytes);
        }
    }
    pages
}

/// A process's memory as it is now.
pub(crate) struct LiveMemory {
    memory: Option<File>,
    /// Given if absent pages must stay absent.
    page_map: Option<File>,
    /// Whether we lack the right to read it.
    pub(crate) is_denied: AtomicBool,
}

impl LiveMemory {
    pub(crate) fn open(tid: u32, page_in: bool) -> Self {
        let open = |name| File::open(format!("/proc/{tid}/{name}"));
        let page_map = (!page_in).then(|| open("pagemap").ok()).flatten();
        let memory = open("mem");
        Self {
            is_denied: memory.as_ref().is_err_and(is_denial).into(),
            memory: memory.ok().filter(|_| page_in || page_map.is_some()),
            page_map,
        }
    }

    /// Reads bytes that lie in at most two pages.
    pub(crate) fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let ends = [address, address.checked_add(into.len().max(1) as u64 - 1)?];
        let is_present = |map| ends.iter().all(|&end| is_in(map, end) == Some(true));
        let memory = self
            .memory
            .as_ref()
            .filter(|_| self.page_map.as_ref().is_none_or(is_present))?;
        memory.read_exact_at(into, address).ok()
    }

    /// A thread's thread pointer, if it is glibc's. Only ptrace would tell any other's.
    pub(crate) fn thread_pointer(&self, tid: u32) -> Option<u64> {
        let list = rootward_kernel::robust_list(tid);
        self.is_denied
            .fetch_or(list.as_ref().is_err_and(is_denial), SeqCst);
        let read = |address, words: &mut [u64]| self.read(address, words.as_mut_bytes());
        crate::arch::tls::thread_pointer(list.ok()?, read)
    }
}

fn is_denial(error: &std::io::Error) -> bool {
    error.kind() == std::io::ErrorKind::PermissionDenied
}

/// Whether a thread cannot touch this address without a fault.
pub(crate) fn is_absent(tid: u32, address: u64) -> bool {
    let page_map = File::open(format!("/proc/{tid}/pagemap"));
    page_map.is_ok_and(|map| is_in(&map, address) == Some(false))
}

fn is_in(page_map: &File, address: u64) -> Option<bool> {
    let (mut entry, page) = ([0; 8], address / rustix::param::page_size() as u64);
    page_map.read_exact_at(&mut entry, page * 8).ok()?;
    Some(i64::from_ne_bytes(entry) < 0)
}
