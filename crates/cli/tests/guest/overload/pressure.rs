//! Memory that is full of page cache, as a server's is. Then any allocation may wake kswapd or
//! reclaim, and one that a hook makes under a scheduler's lock deadlocks the machine.

use std::fs;
use std::process::Command;

use rootward_elf::ElfFile;
use tempfile::TempDir;

use super::{crowded, loaded, size};
use crate::harness::{Cgroup, Running, Workdir, wait_until};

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
        Self {
            _process: running,
            _folder: folder,
        }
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

/// A cgroup of 256 MiB, and the shell command that joins it.
fn small_cgroup() -> (Cgroup, String) {
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory").unwrap();
    let cgroup = Cgroup::new("pressure");
    fs::write(cgroup.0.join("memory.max"), "256M").unwrap();
    let join = format!("echo 0 >{}/cgroup.procs", cgroup.0.display());
    (cgroup, join)
}

#[test]
fn threads_start_while_page_cache_fills_our_cgroup() {
    let (cgroup, join) = small_cgroup();
    let (events, _reader) = (cgroup.0.join("memory.events"), Reader::start(&join));
    wait_until("the cgroup to fill", || {
        field(events.to_str().unwrap(), "max ") > 0
    });
    assert_new_threads_have_waits(&join);
}

/// The guest fails if the kernel kills anything for memory.
#[test]
fn a_symbol_table_that_memory_cannot_hold_costs_names_and_nothing_else() {
    let (workdir, grown) = (Workdir::with(&["crowded"]), 1u64 << 30);
    let path = workdir.path("crowded");
    let mut bytes = fs::read(&path).unwrap();
    let elf = ElfFile::parse(bytes.clone()).unwrap();
    let names = elf.section(".strtab").unwrap();
    let extent = [names.offset.0, names.size].map(u64::to_le_bytes).concat();
    let header = bytes.windows(16).rposition(|it| it == extent).unwrap();
    bytes[header + 8..][..8].copy_from_slice(&grown.to_le_bytes());
    fs::write(&path, bytes).unwrap();
    let file = fs::File::options().write(true).open(&path);
    file.unwrap().set_len(2 * grown).unwrap();

    let (_cgroup, join) = small_cgroup();
    let run = loaded(&[&path, "milliseconds", "200"]).record_under(&join, &["record"]);
    run.stacks.assert_whole(0.95);
    assert!(run.stderr().contains("too little memory was available"));
}
