//! Names for code that is generated at run time, from the perf maps and jitdumps of JIT compilers.

mod fingerprint;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod history;
mod jitdump;
mod kind;
mod listing;
mod perf_map;
mod process;
mod spelling;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rootward_kernel::MappedCode;
use rootward_kernel::abi::GENERATION_SHIFT;
use rootward_unwind::Frame;
use rustc_hash::FxHashMap;

pub(crate) use self::history::{History, Period};
pub(crate) use self::kind::JitKind;
pub(crate) use self::perf_map::parse_line;
pub(crate) use self::process::JitProcess;
pub(crate) use self::spelling::spell;
use crate::modules::is_shared_memory;
use crate::{Error, lock, monotonic_ns, spawn};

/// How often listings are polled. A perf map has no timestamps, so a line is dated by the polls
/// before and after it appears.
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// Where and when a stack was taken.
#[derive(Clone, Copy, Default)]
pub(crate) struct Moment {
    pub(crate) pid: u32,
    pub(crate) time_ns: u64,
}

impl Moment {
    /// The period whose events can share this stack's key. BPF gives a stack with generated code a
    /// new key in each such period, since the code may be replaced.
    pub(crate) fn generation(self) -> Period {
        let start = self.time_ns >> GENERATION_SHIFT << GENERATION_SHIFT;
        start..start + (1 << GENERATION_SHIFT)
    }
}

/// The target processes that have generated code.
pub(crate) struct Jit {
    /// The programs that have run under each PID, oldest first.
    by_pid: Mutex<FxHashMap<u32, Vec<Arc<JitProcess>>>>,
    /// When the last release was.
    released_ns: AtomicU64,
    /// Dropping it ends the thread.
    _alive: Sender<()>,
}

impl Jit {
    pub(crate) fn start() -> Result<Arc<Self>, Error> {
        let (alive, dropped) = mpsc::channel();
        let jit = Arc::new(Self {
            by_pid: Mutex::default(),
            released_ns: AtomicU64::new(0),
            _alive: alive,
        });
        let weak = Arc::downgrade(&jit);
        spawn("jit-reader", move || {
            while dropped.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                weak.upgrade().inspect(|jit| jit.tend());
            }
        })?;
        Ok(jit)
    }

    /// On a mapping of generated code or a jitdump, opens what symbolization will need while the
    /// process is still alive.
    pub(crate) fn mapped(&self, moment: Moment, tid: u32, code: &MappedCode) {
        let path = code.path.as_os_str();
        let is_kernels = ["[vdso]", "[vsyscall]", "[uprobes]"]
            .iter()
            .any(|it| path == *it);
        if jitdump::is_announced_by(&code.path) {
            self.meet(moment, tid).announce_dump(tid, code);
        } else if (code.numbers.inode == 0 && !is_kernels) || is_shared_memory(&code.path) {
            self.meet(moment, tid);
        }
    }

    /// Notes a fork or an exec, after which the PID stands for another program.
    pub(crate) fn replaced(&self, moment: Moment) {
        if let Some(process) = self.process(moment) {
            process.end_at(moment.time_ns);
        }
    }

    /// Notes the generated code among a stack's packed frames.
    pub(crate) fn sampled(&self, moment: Moment, tid: u32, frames: &[u64]) {
        let mut addresses = frames.iter().filter_map(|&it| address_of(it)).peekable();
        if addresses.peek().is_some() {
            self.meet(moment, tid).note_sampled(addresses);
        }
    }

    pub(crate) fn process(&self, moment: Moment) -> Option<Arc<JitProcess>> {
        let by_pid = lock(&self.by_pid);
        let mut programs = by_pid.get(&moment.pid)?.iter();
        programs.find(|it| it.lasts_until(moment.time_ns)).cloned()
    }

    /// Forgets the programs that had ended by the last call.
    pub(crate) fn release(&self) {
        let last_ns = self.released_ns.swap(monotonic_ns(), Relaxed);
        self.keep_only(|process| process.lasts_until(last_ns));
    }

    fn meet(&self, moment: Moment, tid: u32) -> Arc<JitProcess> {
        self.process(moment).unwrap_or_else(|| {
            let new = Arc::new(JitProcess::open(moment, tid));
            let mut by_pid = lock(&self.by_pid);
            let programs = by_pid.entry(moment.pid).or_default();
            // Another thread may have met it meanwhile.
            let known = programs.iter().find(|it| it.lasts_until(moment.time_ns));
            known.cloned().unwrap_or_else(|| {
                programs.push(new.clone());
                new
            })
        })
    }

    fn tend(&self) {
        let all = Vec::from_iter(lock(&self.by_pid).values().flatten().cloned());
        all.iter().for_each(|process| process.tend());
        self.keep_only(JitProcess::is_needed);
    }

    fn keep_only(&self, wanted: impl Fn(&JitProcess) -> bool) {
        lock(&self.by_pid).retain(|_, programs| {
            programs.retain(|process| wanted(process));
            !programs.is_empty()
        });
    }
}

/// The address of a packed frame, if it lies in generated code.
pub(crate) fn address_of(packed: u64) -> Option<u64> {
    match Frame::unpack(packed) {
        Frame::Anonymous(address) => Some(address),
        _ => None,
    }
}
