//! Memory that is full of page cache, as a server's is. Then any allocation may wake kswapd or
//! reclaim, and one that a hook makes under a scheduler's lock deadlocks the machine.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::{crowded, size};
use crate::harness::{Cgroup, Running, wait_until};

fn field(file: &str, name: &str) -> u64 {
    let text = fs::read_to_string(file).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(name));
    let number = line.unwrap().split_whitespace().next().unwrap();
    number.parse().unwrap()
}

/// Reads a file that is larger than memory over and over, after a shell command.
struct Reader {
    _process: Running,
    _folder: TempDir,
}

impl Reader {
    fn start(setting: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let file = fs::File::create(folder.path().join("large")).unwrap();
        file.set_len(field("/proc/meminfo", "MemTotal:") << 12)
            .unwrap();
        let again = " large".repeat(1000);
        let script = format!("{setting}\necho ready; exec cat{again} >/dev/null");
        let mut shell = Command::new("sh");
        let running = Running::ready(shell.args(["-ec", &script]).current_dir(&folder));
        Self { _process: running, _folder: folder }
    }
}

fn assert_new_threads_have_waits(setting: &str) {
    for count in size(&[50, 500][..], &[50, 50, 500, 500, 5000]) {
        let words = ["record", "--off-cpu", "--no-symbols"];
        let run = crowded("threads", *count).record_under(setting, &words);
        let profile = run.profile();
        let threads = std::collections::HashSet::<_>::from_iter(profile.stacks().map(|it| it.tid));
        assert_eq!(threads.len() as u64, count + 1);
    }
}

#[test]
fn threads_start_while_page_cache_fills_the_machine() {
    let reclaimed = || field("/proc/vmstat", "pgsteal_kswapd ");
    let (before, _reader) = (reclaimed(), Reader::start(""));
    wait_until("memory to fill", || reclaimed() > before);
    assert_new_threads_have_waits("");
}

#[test]
fn threads_start_while_page_cache_fills_our_cgroup() {
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory").unwrap();
    let cgroup = Cgroup::new("pressure");
    let path = cgroup.0.display();
    fs::write(format!("{path}/memory.max"), "256M").unwrap();
    let join = format!("echo 0 >{path}/cgroup.procs");
    let _reader = Reader::start(&join);
    wait_until("the cgroup to fill", || {
        field(&format!("{path}/memory.events"), "max ") > 0
    });
    assert_new_threads_have_waits(&join);
}
