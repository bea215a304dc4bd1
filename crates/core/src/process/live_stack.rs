//! Copies a live thread's stack through `/proc`, where BPF could not read it.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rootward_kernel::UserStack;
use rootward_kernel::abi::UserRecord;
use rootward_unwind::Ending;
use rootward_unwind::state::{BLOCK_SIZE, Cursor, RED_ZONE, REGISTER_SP};
use zerocopy::FromZeros;

use crate::monotonic_ns;
use crate::process::Pages;

const PAGE: u64 = BLOCK_SIZE as u64;

/// A walk that is to start at `cursor`, on a stack that may be read up to `stack_end`.
pub(crate) fn begin(
    key: u64,
    (pid, tid): (u32, u32),
    cursor: Cursor,
    stack_end: u64,
) -> Box<UserStack> {
    let sp = cursor.registers[REGISTER_SP];
    let stack_start = sp.saturating_sub(RED_ZONE) / PAGE * PAGE;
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
    let open = |name| File::open(format!("/proc/{}/{name}", walk.tid)).ok();
    let (memory, page_map) = (open("mem"), (!page_in).then(|| open("pagemap")).flatten());
    let is_present = |page| {
        page_map
            .as_ref()
            .is_some_and(|map| is_in(map, page) == Some(true))
    };
    let mut pages = Pages::default();
    for page in (walk.stack_start / PAGE..walk.stack_end.div_ceil(PAGE)).rev() {
        let mut bytes = vec![0; BLOCK_SIZE];
        let readable = memory.as_ref().filter(|_| page_in || is_present(page));
        if readable.is_some_and(|memory| memory.read_exact_at(&mut bytes, page * PAGE).is_ok()) {
            pages.add(page * PAGE, bytes);
        }
    }
    pages
}

/// Whether a thread cannot touch this address without a fault.
pub(crate) fn is_absent(tid: u32, address: u64) -> bool {
    let page_map = File::open(format!("/proc/{tid}/pagemap"));
    page_map.is_ok_and(|map| is_in(&map, address / PAGE) == Some(false))
}

fn is_in(page_map: &File, page: u64) -> Option<bool> {
    let mut entry = [0; 8];
    page_map.read_exact_at(&mut entry, page * 8).ok()?;
    Some(i64::from_ne_bytes(entry) < 0)
}
