//! What each target process has mapped. Only snapshots and the bare addresses in samples need this:
//! BPF reads the kernel's own tree of mappings.

mod backing;
mod known_files;
mod labels;
mod lifetime;
pub(crate) mod live_stack;
mod maps;
mod maps_scan;
mod pages;
mod remapped;
mod table;

use std::cell::Cell;
use std::path::Path;
use std::sync::{Arc, Mutex};

pub(crate) use backing::{AddressSpace, Backing, Mapping};
pub(crate) use known_files::{KnownFiles, Owner};
pub(crate) use labels::ProcessLabels;
#[cfg(fuzzing)]
pub use maps::fuzz_maps;
pub(crate) use maps::read_maps;
pub(crate) use pages::Pages;
use rootward_kernel::abi::{MAPPING_VDSO, UserRecord};
use rootward_kernel::{Change, MappedCode, SideBandEvent};
use rootward_perf::Tracker;
pub(crate) use table::ProcessTable;

use self::backing::{Memory, recognise};
pub(crate) use self::lifetime::{LINGER_NS, Lifetime, Moment, Period, Watcher, address_of};
use crate::modules::{MappedBy, OpenedFile, Opener, root_of};
use crate::{lock, monotonic_ns};
use rootward_symbols::Root;

const VM_EXEC: u64 = 4;
/// A process's files stay open this long after it ends, since the next may well run the same ones.
const FILES_LINGER_NS: u64 = 1_000_000_000;
/// Where perf may not report changes, a reading of `/proc/PID/maps` is reused for this many times
/// as long as it took.
const READING_LIFE: u64 = 20;
/// With more mappings than this, reading them all for each one would hold up the collector.
const MANY_MAPPINGS: usize = 1000;

/// What is kept of a process beside its mappings.
#[derive(Clone, Default)]
struct Notes {
    root: Option<Arc<Root>>,
    /// Until when its mappings can be trusted. For ever, while perf reports every change to them.
    trusted_until_ns: u64,
    last_event_ns: u64,
    /// When it was first found to have gone.
    gone_ns: Option<u64>,
}

/// The target processes, as of the last event applied.
pub(crate) struct Processes {
    tracker: Tracker<Memory, Notes>,
    opener: Arc<Mutex<Opener>>,
    /// `None` unless these are the processes being recorded.
    watcher: Option<Arc<dyn Watcher>>,
    /// Limits rereading a large `/proc/PID/maps`: the last such PID, and when it may be read again.
    resting: Cell<(u32, u64)>,
}

impl Processes {
    pub(crate) fn new(opener: Arc<Mutex<Opener>>, watcher: Option<Arc<dyn Watcher>>) -> Self {
        Self {
            tracker: Tracker::default(),
            opener,
            watcher,
            resting: Cell::default(),
        }
    }

    /// Events must come in order of time.
    pub(crate) fn apply(&mut self, event: SideBandEvent) {
        let SideBandEvent { pid, time_ns, .. } = event;
        if let (Some(watcher), Change::Forked(_) | Change::Executed) =
            (&self.watcher, &event.change)
        {
            watcher.replaced(Moment { pid, time_ns });
        }
        match event.change {
            Change::Mapped(tid, code) => {
                let mut root = self.notes(pid).root.take();
                let mapping = self.mapping(&code, [tid, pid], time_ns, &mut root);
                self.notes(pid).root = root;
                let is_anonymous = matches!(mapping.backing, Backing::Anonymous(_));
                self.tracker.map(pid, mapping);
                if let Some(watcher) = self.watcher.as_ref().filter(|_| is_anonymous) {
                    let space = &self.tracker.entry(pid).space;
                    watcher.generated(Moment { pid, time_ns }, tid, space);
                }
            }
            // The command is not sampled before its exec, so it need not inherit our mappings.
            Change::Forked(parent) if parent == std::process::id() => self.tracker.fork(pid, None),
            Change::Forked(parent) => {
                // A fork record shows that perf follows the parent, so one reading stays valid.
                if !self.is_trusted(parent, u64::MAX) {
                    self.read_live(parent, parent);
                }
                self.tracker.fork(pid, Some(parent));
            }
            Change::Executed => {
                self.tracker.exec(pid);
                self.notes(pid).trusted_until_ns = u64::MAX;
            }
            // The process may live on: perf also reports an exit when it detaches at the exec of a
            // set-user-ID program (see perf_event_exit_task() in begin_new_exec()).
            Change::Exited => self.notes(pid).trusted_until_ns = 0,
            Change::Lost => self.tracker.retain(|_, process| {
                let root = std::mem::take(process).extra.root;
                process.extra.root = root;
                true
            }),
        }
        let notes = self.notes(pid);
        (notes.last_event_ns, notes.gone_ns) = (time_ns, None);
    }

    /// Replaces what is known of a process that perf follows by what `/proc` says now. Returns
    /// whether it could.
    pub(crate) fn read_live(&mut self, pid: u32, tid: u32) -> bool {
        let (now, maps) = (monotonic_ns(), maps::read_maps(tid));
        let (Ok(mut root), false) = (root_of(tid), maps.is_empty()) else {
            return false;
        };
        let before = self.tracker.remove(pid).unwrap_or_default().space;
        for (code, _) in maps.iter().filter(|(_, executable)| *executable) {
            let mapping = self.mapping(code, [tid, pid], now, &mut root);
            self.tracker.map(pid, recognise(&before, mapping));
        }
        *self.notes(pid) = Notes {
            root,
            trusted_until_ns: u64::MAX,
            last_event_ns: now,
            gone_ns: None,
        };
        true
    }

    /// The mappings at the time of a snapshot. They are checked against the one mapping that BPF
    /// saw, and read again if they disagree. If they still disagree, the result is empty.
    pub(crate) fn space_of(&mut self, snapshot: &UserRecord, address: u64) -> Arc<AddressSpace> {
        let UserRecord {
            pid, tid, time_ns, ..
        } = *snapshot;
        if !self.is_trusted(pid, time_ns) || !self.agrees(snapshot, address) {
            let (is_followed, begun) = (self.is_trusted(pid, u64::MAX), monotonic_ns());
            if (self.read_live(pid, tid) || self.read_live(pid, pid)) && !is_followed {
                self.notes(pid).trusted_until_ns = begun + (monotonic_ns() - begun) * READING_LIFE;
            }
        }
        if !self.agrees(snapshot, address) {
            // The mappings changed after the snapshot, so the next one must not rely on them.
            self.tracker.remove(pid);
        }
        self.tracker
            .get(pid)
            .map(|process| process.space.clone())
            .unwrap_or_default()
    }

    /// A process's mappings as they are known. They are read only if none are.
    pub(crate) fn space_at(&mut self, pid: u32, tid: u32) -> Arc<AddressSpace> {
        if self.tracker.get(pid).is_none() {
            self.read_live(pid, tid);
        }
        let process = self.tracker.get(pid);
        process.map(|it| it.space.clone()).unwrap_or_default()
    }

    /// Lets go of the processes that have ended, and so of their files. Records from after
    /// `handled_ns` are still to come, and may need them.
    pub(crate) fn forget_ended(&mut self, handled_ns: u64) {
        self.tracker.retain(|pid, process| {
            let notes = &mut process.extra;
            if handled_ns.saturating_sub(notes.last_event_ns) < FILES_LINGER_NS {
                return true;
            }
            if Path::new(&format!("/proc/{pid}")).exists() {
                (notes.last_event_ns, notes.gone_ns) = (handled_ns, None);
                return true;
            }
            *notes.gone_ns.get_or_insert_with(monotonic_ns) > handled_ns
        });
        lock(&self.opener).forget_closed();
    }

    fn notes(&mut self, pid: u32) -> &mut Notes {
        &mut self.tracker.entry(pid).extra
    }

    fn is_trusted(&self, pid: u32, time_ns: u64) -> bool {
        self.tracker
            .get(pid)
            .is_some_and(|process| time_ns <= process.extra.trusted_until_ns)
    }

    /// Whether the known mapping at `address` matches the one that BPF saw. Where BPF's view only
    /// adds to what is known, the mapping is updated and counts as a match.
    fn agrees(&mut self, snapshot: &UserRecord, address: u64) -> bool {
        let UserRecord {
            pid, vma, time_ns, ..
        } = *snapshot;
        let Some(process) = self.tracker.get(pid) else {
            return false;
        };
        if vma.key == 0 || vma.flags & VM_EXEC == 0 {
            return true;
        }
        let known = process.space.get(address);
        let known = known
            .filter(|known| vma.inode == 0 || known.base() == vma.start.wrapping_sub(vma.offset));
        let backing = match (vma.inode, known.map(|known| &known.backing)) {
            (0, Some(Backing::Vdso)) if vma.key == MAPPING_VDSO => return true,
            (0, Some(Backing::Anonymous(key))) if vma.key == *key => return true,
            // Trust BPF here: perf does not report mremap, by which text is moved to huge pages.
            (0, _) if vma.key == MAPPING_VDSO => Backing::Vdso,
            (0, _) => Backing::Anonymous(vma.key),
            (_, Some(Backing::Unavailable(_))) => match lock(&self.opener).by_key(vma.key) {
                Some(file) => Backing::File(file),
                None => return true,
            },
            (inode, Some(Backing::File(file))) => match file.located {
                Some(located) if located.vma.key == vma.key => return true,
                Some(located) if located.vma.inode == inode => {
                    let now = lock(&self.opener).reopen(file);
                    match now.filter(|now| now.located.is_some_and(|now| now.vma.key == vma.key)) {
                        Some(now) => Backing::File(now),
                        None => return !file.is_newer_than(time_ns),
                    }
                }
                _ => return false,
            },
            _ => return false,
        };
        let mapping = Mapping::new(vma.start..vma.end, vma.offset, backing);
        self.tracker.map(pid, recognise(&process.space, mapping));
        true
    }

    fn mapping(
        &self,
        code: &MappedCode,
        threads: [u32; 2],
        time_ns: u64,
        root: &mut Option<Arc<Root>>,
    ) -> Mapping {
        if let (Some(watcher), [tid, pid]) = (&self.watcher, threads) {
            watcher.mapped(Moment { pid, time_ns }, tid, code);
        }
        let (offset, backing) = match code.numbers.inode {
            0 if code.path.as_os_str() == "[vdso]" => (0, Backing::Vdso),
            0 => (0, Backing::Anonymous(0)),
            _ => match self.open(code, threads, time_ns, root) {
                Some(file) => (code.offset, Backing::File(file)),
                None => (
                    code.offset,
                    Backing::Unavailable(Arc::new(code.path.clone())),
                ),
            },
        };
        Mapping::new(code.range.clone(), offset, backing)
    }

    /// `threads` are the one that made the mapping, and the process's first.
    fn open(
        &self,
        code: &MappedCode,
        threads: [u32; 2],
        time_ns: u64,
        root: &mut Option<Arc<Root>>,
    ) -> Option<Arc<OpenedFile>> {
        let mut open =
            |code: &MappedCode, tid| lock(&self.opener).open(code, MappedBy { tid, time_ns, root });
        // A file with no path opens only through /proc/PID/map_files, by a mapping's exact bounds
        // (see map_files_get_link()). Loaders soon change those, so retry with the current ones.
        open(code, threads[0]).or_else(|| {
            let ((resting, until_ns), begun_ns) = (self.resting.get(), monotonic_ns());
            if resting == threads[1] && begun_ns < until_ns {
                return None;
            }
            let (tid, maps) = threads
                .into_iter()
                .map(|tid| (tid, maps::read_maps(tid)))
                .find(|(_, maps)| !maps.is_empty())?;
            if maps.len() > MANY_MAPPINGS {
                let rest_ns = (monotonic_ns() - begun_ns) * READING_LIFE;
                self.resting.set((threads[1], begun_ns + rest_ns));
            }
            let (now, _) = maps
                .into_iter()
                .find(|(now, _)| now.numbers.inode == code.numbers.inode)?;
            open(
                &MappedCode {
                    range: now.range,
                    ..code.clone()
                },
                tid,
            )
        })
    }
}

#[test]
fn a_process_that_has_gone_is_kept_until_all_its_records_are_handled() {
    let opener = Opener::new(Box::new(|_| None));
    let mut processes = Processes::new(Arc::new(Mutex::new(opener)), None);
    // No PID is this high.
    let (pid, time_ns, change) = (1 << 23, 0, Change::Executed);
    processes.apply(SideBandEvent {
        time_ns,
        pid,
        change,
    });
    for (handled_ns, is_kept) in [
        (FILES_LINGER_NS, true),
        (2 * FILES_LINGER_NS, true),
        (u64::MAX, false),
    ] {
        processes.forget_ended(handled_ns);
        assert_eq!(processes.tracker.get(pid).is_some(), is_kept);
    }
}
