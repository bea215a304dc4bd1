//! One program that has generated code: access to its perf map and jitdump, and what they list.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rootward_kernel::MappedCode;
use rootward_symbols::Unopened;
use rustc_hash::FxHashSet;
use rustix::time::{ClockId, clock_gettime};

use super::fingerprint::Fingerprints;
use super::history::History;
use super::jitdump;
use super::kind::JitKind;
use super::listing::{Listing, Writer};
use super::names::ListedNames;
use crate::process::{Lifetime, address_of};
use crate::runtimes::{CodeNames, RuntimeProcess};
use crate::{lock, monotonic_ns};

/// After a poll, a process is left alone for this many times as long as the poll took.
const REST: u64 = 50;
/// The longest such pause. Only the first reading of a large listing should reach it.
const LONGEST_REST_NS: u64 = 2_000_000_000;
/// A process younger than this is polled from the start, so that its first lines are dated even if
/// it is sampled much later. An older one's listing may be large, so it is read only once the
/// process is sampled.
const YOUTH_NS: u64 = 10_000_000_000;

/// What can be opened or read only while a process lives. It is dropped when the process ends.
struct Access {
    /// Its `/tmp`, which can still be read through this when its container has gone.
    folder: Option<Unopened>,
    memory: Option<File>,
    /// Its ID in its own namespace.
    own_pid: u32,
    user: u32,
    /// By `CLOCK_BOOTTIME`.
    started_ns: u64,
    shares_clock: bool,
}

struct Sources {
    access: Option<Access>,
    map: Listing,
    dump: Option<Listing>,
    fingerprints: Fingerprints,
    next_look_ns: u64,
    next_check_ns: u64,
}

/// What the collector passes to the next poll. It has its own lock, so that the collector never
/// waits for a poll.
#[derive(Default)]
struct News {
    addresses: FxHashSet<u64>,
    dump: Option<(String, io::Result<File>)>,
}

pub(crate) struct JitProcess {
    pub(super) kind: JitKind,
    lifetime: Arc<Lifetime>,
    is_sampled: AtomicBool,
    news: Mutex<News>,
    sources: Mutex<Sources>,
}

impl JitProcess {
    pub(super) fn open(lifetime: Arc<Lifetime>, tid: u32) -> Self {
        // Either thread may have ended before the others.
        let mut threads = [tid, lifetime.pid].into_iter();
        let reached = threads.find_map(|tid| Some((tid, Access::open(lifetime.pid, tid)?)));
        let (tid, access) = reached.unzip();
        let own_pid = access
            .as_ref()
            .map_or(lifetime.pid, |access| access.own_pid);
        let mut map = Listing::new(format!("/tmp/perf-{own_pid}.map"), false);
        if access.is_none() {
            let cause = "the process was gone, or out of reach, before it could be looked at";
            map.reopened(Err(io::Error::other(cause)));
        }
        Self {
            kind: tid.map(JitKind::of).unwrap_or_default(),
            lifetime,
            is_sampled: false.into(),
            news: Mutex::default(),
            sources: Mutex::new(Sources {
                access,
                map,
                dump: None,
                fingerprints: Fingerprints::default(),
                next_look_ns: 0,
                next_check_ns: 0,
            }),
        }
    }

    /// Opens a jitdump. Its owner is not checked: the process has it mapped, and so can read it.
    fn announce_dump(&self, tid: u32, code: &MappedCode) {
        let place = Unopened::at(code.link(tid)).or_else(|_| in_root(tid, &code.path));
        let is_it = |file: &File| {
            file.metadata()
                .is_ok_and(|it| it.ino() == code.numbers.inode)
        };
        let file = place.and_then(|place| place.open()).ok().filter(is_it);
        let file = file.ok_or_else(|| io::Error::other("it was gone before it could be opened"));
        lock(&self.news).dump = Some((code.path.display().to_string(), file));
    }

    /// The code listed at an address. A jitdump is preferred, since it has timestamps.
    pub(crate) fn history(&self, address: u64) -> Option<History> {
        let sources = lock(&self.sources);
        let (watched_ns, changes) = sources.fingerprints.changes(address);
        sources
            .listings()
            .find_map(|listing| listing.entries().history(address, watched_ns, changes))
    }

    /// Why some of its frames have no name, and the fix.
    pub(crate) fn advice(&self) -> String {
        let (sources, fix) = (lock(&self.sources), self.kind.advice());
        if let Some(trouble) = sources.listings().find_map(Listing::trouble) {
            format!("{trouble}; {fix}")
        } else if sources
            .listings()
            .all(|listing| listing.entries().is_empty())
        {
            fix.into()
        } else {
            "its runtime has not listed this code, or replaced it close to the sample's time".into()
        }
    }

    fn look(&self, sources: &mut Sources) {
        let (Some(access), begun_ns) = (&sources.access, monotonic_ns()) else {
            return;
        };
        let writer = Writer {
            age_ns: boot_time_ns().saturating_sub(access.started_ns),
            shares_clock: access.shares_clock,
            has_ended: !self.lifetime.is_running(),
        };
        if self.is_sampled.load(Relaxed) || writer.age_ns < YOUTH_NS {
            if let Some((path, file)) = lock(&self.news).dump.take() {
                sources
                    .dump
                    .get_or_insert_with(|| Listing::new(path, true))
                    .reopened(file);
            }
            sources.map.reopened(access.open_map());
            for listing in sources.dump.iter_mut().chain([&mut sources.map]) {
                listing.look(writer, begun_ns);
            }
            sources.access.take_if(|_| writer.has_ended);
        }
        sources.next_look_ns = after_rest(begun_ns);
    }
}

impl RuntimeProcess for JitProcess {
    fn mapped(&self, tid: u32, code: &MappedCode) {
        if jitdump::is_announced_by(&code.path) {
            self.announce_dump(tid, code);
        }
    }

    fn sampled(&self, frames: &[u64]) {
        let addresses = frames.iter().filter_map(|&frame| address_of(frame));
        lock(&self.news).addresses.extend(addresses);
        self.is_sampled.store(true, Relaxed);
    }

    /// Checks the fingerprints and polls the listings, if either is due.
    fn tend(&self) {
        let mut sources = lock(&self.sources);
        let begun_ns = monotonic_ns();
        if begun_ns >= sources.next_check_ns {
            let Sources {
                access,
                fingerprints,
                ..
            } = &mut *sources;
            let addresses = std::mem::take(&mut lock(&self.news).addresses);
            if let Some(memory) = access.as_ref().and_then(|access| access.memory.as_ref()) {
                addresses
                    .into_iter()
                    .for_each(|address| fingerprints.watch(address));
                fingerprints.check(memory);
            }
            sources.next_check_ns = after_rest(begun_ns);
        }
        if begun_ns >= sources.next_look_ns {
            self.look(&mut sources);
        }
    }

    fn release(&self) {
        let Sources {
            map,
            dump,
            fingerprints,
            ..
        } = &mut *lock(&self.sources);
        fingerprints.release();
        dump.iter_mut().chain([map]).for_each(Listing::release);
    }

    fn code_names(self: Arc<Self>) -> Option<Box<dyn CodeNames>> {
        self.look(&mut lock(&self.sources));
        Some(Box::new(ListedNames::new(self)))
    }
}

impl Sources {
    fn listings(&self) -> impl Iterator<Item = &Listing> {
        self.dump.iter().chain([&self.map])
    }
}

impl Access {
    fn open(pid: u32, tid: u32) -> Option<Self> {
        // A thread's name may be any bytes, which procfs's own parser refuses.
        let status = fs::read(format!("/proc/{tid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let last_of = |key: &str| {
            let line = status.split('\n').find_map(|line| line.strip_prefix(key))?;
            line.split_whitespace().last()?.parse().ok()
        };
        let ticks = procfs::process::Process::new(pid as i32)
            .ok()?
            .stat()
            .ok()?
            .starttime;
        let clock = |who: String| fs::read_link(format!("/proc/{who}/ns/time")).ok();
        fs::read_link(format!("/proc/{tid}/root")).ok()?;
        Some(Self {
            folder: in_root(tid, Path::new("/tmp")).ok(),
            memory: File::open(format!("/proc/{tid}/mem")).ok(),
            own_pid: last_of("NStgid:").unwrap_or(pid),
            user: last_of("Uid:")?,
            started_ns: ticks * (1_000_000_000 / procfs::ticks_per_second()),
            shares_clock: clock(tid.to_string()) == clock("self".into()),
        })
    }

    /// Opens the perf map. Anyone may write to `/tmp`, so links and other users' files are refused.
    fn open_map(&self) -> io::Result<File> {
        let folder = self.folder.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let name = format!("perf-{}.map", self.own_pid);
        let place = Unopened::unfollowed(folder, name)?;
        let status = rustix::fs::fstat(&place)?;
        if ![self.user, 0].contains(&status.st_uid) {
            return Err(io::Error::other(
                "it belongs to neither the process's user nor root",
            ));
        }
        let file = (status.st_nlink <= 1).then(|| place.open().ok()).flatten();
        file.ok_or_else(|| io::Error::other("it is a link, or no regular file that can be read"))
    }
}

fn in_root(tid: u32, path: &Path) -> io::Result<Unopened> {
    Unopened::within(Unopened::at(format!("/proc/{tid}/root"))?, path)
}

fn after_rest(begun_ns: u64) -> u64 {
    let now_ns = monotonic_ns();
    now_ns + ((now_ns - begun_ns) * REST).min(LONGEST_REST_NS)
}

fn boot_time_ns() -> u64 {
    let now = clock_gettime(ClockId::Boottime);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
