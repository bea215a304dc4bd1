//! How much memory can be taken without harm.
//!
//! Internal to rootward: any release may change any of it.
//!
//! Linux overcommits: it grants almost any allocation, and the OOM killer strikes later. So code
//! that may allocate a lot asks here first, and skips that work if the answer is no.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};

/// One part in this many of each limit is kept in reserve.
const RESERVE_PARTS: u64 = 16;
/// Requests are granted without reading the kernel's figures until they add up to this much.
const UNCHECKED: u64 = 1 << 20;
/// Requests this small always succeed, so that a file's ELF headers and notes can always be read.
const ALWAYS_GRANTED: u64 = 64 << 10;
/// Version 1 of cgroups spells "no limit" as a number above this.
const NO_LIMIT: u64 = 1 << 62;

static ASKED: AtomicU64 = AtomicU64::new(0);
static REFUSALS: AtomicU64 = AtomicU64::new(0);

/// The bytes that this process can still take: the least that the machine, its cgroups and its own
/// limits have left, counting page cache as free.
pub fn available() -> u64 {
    let read = |path| text_of(Path::new(path)).unwrap_or_default();
    let (machine, status) = (read("/proc/meminfo"), read("/proc/self/status"));
    let bytes = |text, name| Some(field(text, name)? << 10);
    let of_machine = bytes(&machine, "MemTotal:").zip(bytes(&machine, "MemAvailable:"));
    let own = [(Resource::Data, "VmData:"), (Resource::As, "VmSize:")]
        .map(|(resource, name)| Some(left(getrlimit(resource).current?, bytes(&status, name)?)));
    let of_cgroups = left_in_cgroups(Path::new("/sys/fs/cgroup"), &read("/proc/self/cgroup"));
    let of_machine = of_machine.map(|(total, free)| left(total, total.saturating_sub(free)));
    let all = own.into_iter().chain([of_machine]).flatten();
    all.chain(of_cgroups).min().unwrap_or(u64::MAX)
}

/// Whether this many bytes may be allocated now. A request may take half of what is available.
pub fn can_afford(bytes: u64) -> bool {
    let asked = ASKED.fetch_add(bytes.min(UNCHECKED), Relaxed);
    if bytes <= ALWAYS_GRANTED || asked.saturating_add(bytes) < UNCHECKED {
        return true;
    }
    let is_granted = bytes <= available() / 2;
    if is_granted {
        ASKED.store(0, Relaxed);
    } else {
        REFUSALS.fetch_add(1, Relaxed);
    }
    is_granted
}

/// How often [`can_afford`] has said no.
pub fn refusals() -> u64 {
    REFUSALS.load(Relaxed)
}

/// These files have no size, so `fs::read_to_string` would take them in many small reads.
fn text_of(path: &Path) -> Option<String> {
    let mut text = String::with_capacity(4096);
    File::open(path).ok()?.read_to_string(&mut text).ok()?;
    Some(text)
}

fn left(limit: u64, used: u64) -> u64 {
    (limit - limit / RESERVE_PARTS).saturating_sub(used)
}

/// The number after `name`, on the line that starts with that word.
fn field(text: &str, name: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| (words.next()? == name).then(|| words.next()?.parse().ok())?)
}

/// The names of the memory controller's files and counters, in one version of cgroups.
struct Names {
    hierarchy: &'static str,
    limit: &'static str,
    usage: &'static str,
    page_cache: [&'static str; 2],
}

const UNIFIED: Names = Names {
    hierarchy: "",
    limit: "memory.max",
    usage: "memory.current",
    page_cache: ["active_file", "inactive_file"],
};
const VERSION_1: Names = Names {
    hierarchy: "memory",
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    page_cache: ["total_active_file", "total_inactive_file"],
};

/// The bytes left in each cgroup with a limit, among those in `/proc/PID/cgroup` and
/// their ancestors.
fn left_in_cgroups(mounts: &Path, memberships: &str) -> Vec<u64> {
    let mut all = Vec::new();
    for line in memberships.lines() {
        let (names, path) = match Vec::from_iter(line.splitn(3, ':'))[..] {
            [_, "", path] => (UNIFIED, path),
            [_, "memory", path] => (VERSION_1, path),
            _ => continue,
        };
        let groups = Path::new(path.trim_start_matches('/')).ancestors();
        let folders = groups.map(|group| mounts.join(names.hierarchy).join(group));
        all.extend(folders.filter_map(|folder| left_in_cgroup(&folder, &names)));
    }
    all
}

fn left_in_cgroup(folder: &Path, names: &Names) -> Option<u64> {
    let read = |file| text_of(&folder.join(file));
    let number = |file| read(file)?.trim().parse::<u64>().ok();
    let limit = number(names.limit).filter(|&it| it < NO_LIMIT)?;
    let usage = number(names.usage)?;
    let figures = read("memory.stat")?;
    let cached = names.page_cache.iter().flat_map(|it| field(&figures, it));
    Some(left(limit, usage.saturating_sub(cached.sum())))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn each_limited_cgroup_above_us_counts_with_its_page_cache_as_free() {
        let mounts = tempfile::tempdir().unwrap();
        let cache = "file 900\ninactive_file 300\nactive_file 100\ntotal_active_file 50\n";
        for (folder, names, limit, usage) in [
            ("a/b", UNIFIED, "max", "10"),
            ("a", UNIFIED, "1600", "1000"),
            ("a/other", UNIFIED, "1", "1"),
            ("", UNIFIED, "3200", "9000"),
            ("memory/c", VERSION_1, "160", "100"),
        ] {
            let folder = mounts.path().join(folder);
            fs::create_dir_all(&folder).unwrap();
            for (file, text) in [
                (names.limit, limit),
                (names.usage, usage),
                ("memory.stat", cache),
            ] {
                fs::write(folder.join(file), format!("{text}\n")).unwrap();
            }
        }
        let memberships = "0::/a/b\n4:memory:/c\n5:cpu,cpuacct:/a/other\n";
        assert_eq!(left_in_cgroups(mounts.path(), memberships), [900, 0, 100]);
    }

    #[test]
    fn more_than_is_available_is_refused_and_counted() {
        assert!(can_afford(2 * UNCHECKED));
        assert!(!can_afford(available()) && !can_afford(u64::MAX));
        assert_eq!(refusals(), 2);
    }
}
