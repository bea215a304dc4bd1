//! Lists the threads of running targets, from `/proc`.

use std::fs;

use procfs::FromRead;
use procfs::process::Stat;
use rootward_kernel::abi::Thread;
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::IntoBytes;

use crate::target::OpenTarget;
use crate::{Error, ErrorKind};

/// Those of the named processes, and of their descendants that we may read.
pub(super) fn threads_of(target: &OpenTarget) -> Result<Vec<Thread>, Error> {
    let OpenTarget::Processes(named) = target else {
        return Ok(Vec::new());
    };
    let mut open = Vec::from_iter(named.iter().map(|it| it.0));
    if let Some(pid) = open.iter().find(|&&pid| is_forbidden(pid)) {
        let message = format!(
            "process {pid} is another user's, or has more rights than rootward: run the same \
             command with sudo"
        );
        return Err(Error::new(ErrorKind::Permission, message));
    }
    let (mut threads, mut seen, mut parents) = (Vec::new(), FxHashSet::default(), None);
    while let Some(pid) = open.pop() {
        if !seen.insert(pid) || is_forbidden(pid) {
            continue;
        }
        for tid in numbers_in(&format!("/proc/{pid}/task")) {
            let read = |name| fs::read(format!("/proc/{pid}/task/{tid}/{name}"));
            let name = read("comm").unwrap_or_default();
            // A main thread that has ended stays listed.
            let stat = read("stat")
                .ok()
                .and_then(|it| Stat::from_read(&it[..]).ok());
            let is_dead = stat.is_some_and(|it| matches!(it.state, 'Z' | 'X'));
            threads.extend(
                (!is_dead).then(|| thread(pid, tid, name.strip_suffix(b"\n").unwrap_or(&name))),
            );
            match read("children") {
                Ok(list) => open.extend(
                    (String::from_utf8_lossy(&list).split(' ')).flat_map(str::parse::<u32>),
                ),
                // The kernel lacks CONFIG_PROC_CHILDREN.
                Err(_) if tid == pid && read("stat").is_ok() => {
                    let all = parents.get_or_insert_with(all_parents).iter();
                    open.extend(all.filter(|it| *it.1 == pid).map(|it| *it.0));
                }
                Err(_) => {}
            }
        }
        // We may be a descendant ourselves.
        open.retain(|&it| it != std::process::id() || named.iter().any(|named| named.0 == it));
    }
    Ok(threads)
}

pub(super) fn thread(pid: u32, tid: u32, name: &[u8]) -> Thread {
    let mut thread = Thread {
        pid,
        tid,
        name: [0; 2],
    };
    let name = &name[..name.len().min(size_of_val(&thread.name) - 1)];
    thread.name.as_mut_bytes()[..name.len()].copy_from_slice(name);
    thread
}

/// perf makes the same check as this link does.
fn is_forbidden(pid: u32) -> bool {
    let link = fs::read_link(format!("/proc/{pid}/root"));
    link.is_err_and(|it| it.kind() == std::io::ErrorKind::PermissionDenied)
}

fn numbers_in(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|it| it.file_name().to_str()?.parse().ok())
}

fn all_parents() -> FxHashMap<u32, u32> {
    let stat = |pid: u32| procfs::process::Process::new(pid as i32).ok()?.stat().ok();
    (numbers_in("/proc").filter_map(|pid| Some((pid, stat(pid)?.ppid as u32)))).collect()
}
