//! The choices that a recording is started with.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use rootward_kernel::event::{Choice, Plan, Rate};
use rootward_kernel::{Bpf, Deferral, Follow, Settings};

use crate::{Error, Locator, Naming, Probe, Recording, StackKeys, Target, User};

/// What a recording weighs its stacks by.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Samples of running threads, or of another [event](Recorder::event).
    Cpu,
    /// The time that threads are blocked.
    OffCpu,
    /// All of each thread's time: running, waiting for a CPU, and blocked.
    Wall,
    /// The hits of a probe.
    Trace(Probe),
}

/// An interpreter whose frames a recording shows only if it is asked to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpreter {
    /// CPython 3.10 to 3.14.
    Python,
}

/// Starts recordings. By default it samples running threads 999 times a second.
#[derive(Clone, Debug)]
pub struct Recorder {
    pub(crate) mode: Mode,
    pub(crate) wakers: bool,
    pub(crate) min_wait: Duration,
    pub(crate) page_in: bool,
    pub(crate) sampling: Choice,
    pub(crate) cache_dir: Option<PathBuf>,
    pub(crate) naming: Option<Naming>,
    pub(crate) haskell_rts: bool,
    pub(crate) is_continuous: bool,
    pub(crate) user: Option<User>,
    pub(crate) locators: Vec<Locator>,
    pub(crate) python: bool,
}

impl Default for Recorder {
    fn default() -> Self {
        Self::new()
    }
}

impl Recorder {
    /// A recorder with every default.
    pub fn new() -> Self {
        Self {
            mode: Mode::Cpu,
            wakers: false,
            min_wait: Duration::from_micros(50),
            page_in: true,
            sampling: Choice::default(),
            cache_dir: default_cache_dir(),
            naming: Some(Naming::new()),
            haskell_rts: false,
            is_continuous: false,
            user: None,
            locators: Vec::new(),
            python: false,
        }
    }

    /// Weighs stacks by this.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = mode;
        self
    }

    /// Where waits are recorded, adds the stack that ended each.
    pub fn wakers(mut self, wanted: bool) -> Self {
        self.wakers = wanted;
        self
    }

    /// Gives no stack to waits under this long, 50 µs by default. They weigh as `[short waits]`.
    pub fn min_wait(mut self, shortest: Duration) -> Self {
        self.min_wait = shortest;
        self
    }

    /// Whether to bring in the absent pages of a stack, as is the default, or to cut it there.
    pub fn page_in(mut self, allowed: bool) -> Self {
        self.page_in = allowed;
        self
    }

    /// Takes this many samples for each second that a thread runs.
    pub fn frequency(mut self, hertz: u32) -> Self {
        self.sampling.rate = Some(Rate::Frequency(hertz));
        self
    }

    /// Takes a sample once in this many events, or nanoseconds of a clock, in place of a frequency.
    pub fn period(mut self, events: u64) -> Self {
        self.sampling.rate = Some(Rate::Period(events));
        self
    }

    /// In [`Mode::Cpu`], samples this event, spelt as for perf: `cycles:P`, `page-faults`, `r1a8`.
    /// The default is `cpu-clock`, or with [branch records](Self::branch_records) `cycles:P`.
    pub fn event(mut self, spelling: &str) -> Self {
        self.sampling.event = Some(spelling.into());
        self
    }

    /// In [`Mode::Cpu`], keeps each sample's hardware branch records.
    pub fn branch_records(mut self, wanted: bool) -> Self {
        self.sampling.branches = wanted;
        self
    }

    /// Keeps unwind tables in this directory between recordings, or nowhere.
    ///
    /// The default is `ROOTWARD_CACHE_DIR`, else `/var/cache/rootward` for root, else `rootward` in
    /// the user's cache directory.
    pub fn cache_dir(mut self, directory: Option<PathBuf>) -> Self {
        self.cache_dir = directory;
        self
    }

    /// Whether Haskell stacks keep the frames of GHC's runtime, such as `stg_upd_frame_info`.
    pub fn haskell_rts(mut self, is_shown: bool) -> Self {
        self.haskell_rts = is_shown;
        self
    }

    /// Names frames this way. With `None`, user frames keep only their file's identity and their
    /// offset, for [`Profile::name_frames`](crate::Profile::name_frames) to name later.
    pub fn naming(mut self, naming: Option<Naming>) -> Self {
        self.naming = naming;
        self
    }

    /// Runs a [`Target::Command`] as this user, or as ourselves.
    pub fn user(mut self, user: Option<User>) -> Self {
        self.user = user;
        self
    }

    /// Suits a recording that goes on for long, and is [cut](Recording::cut) now and then. Stacks
    /// are labelled with their process's program and cgroup, only files that are sampled get
    /// tables, summaries give no advice on missing names, and a cgroup ends when it is removed and
    /// not when it empties.
    pub fn continuous(mut self, wanted: bool) -> Self {
        self.is_continuous = wanted;
        self
    }

    /// Adds a locator, of at most four. A file gets the first that applies to it.
    pub fn locator(mut self, locator: Locator) -> Self {
        self.locators.push(locator);
        self
    }

    /// Shows an interpreter's own frames among the native ones.
    pub fn interpreter(mut self, interpreter: Interpreter) -> Self {
        match interpreter {
            Interpreter::Python => self.python = true,
        }
        self
    }

    /// Starts recording. It raises the process's soft limit on open files to the hard one.
    pub fn start(&self, target: Target) -> Result<Recording, Error> {
        Recording::start(self, target)
    }

    /// Follows a target for your own BPF programs, and attaches nothing. The mode is not used.
    pub fn stack_keys(&self, target: Target) -> Result<StackKeys, Error> {
        StackKeys::new(self, target)
    }

    /// The settings that every mode shares.
    pub(crate) fn settings(&self, follow: Follow) -> Result<Settings, Error> {
        Bpf::check_preconditions()?;
        crate::descriptors::raise_limit()?;
        Ok(Settings {
            follow,
            frequency: None,
            thins: false,
            // Others' programs may be any kind.
            has_uprobes: true,
            any_event: false,
            waits: None,
            probe: None,
            deferral: self.deferral(),
            helper_reads: is_forced("helper-reads"),
            snapshots_only: is_forced("snapshots"),
            locators: Vec::from_iter(self.locators.iter().map(|it| it.object.clone())),
            python: self.python,
        })
    }

    pub(crate) fn deferral(&self) -> Option<Deferral> {
        self.page_in.then(|| {
            if is_forced("no-deferral") {
                Deferral::None
            } else if is_forced("syscall-exit") {
                Deferral::SyscallExit
            } else {
                Deferral::best()
            }
        })
    }

    /// What makes an event.
    pub(crate) fn describe(&self, plan: Option<&Plan>) -> String {
        let sampled = plan.map(Plan::to_string).unwrap_or_default();
        let wakers = if self.wakers { ", with wakers" } else { "" };
        match &self.mode {
            Mode::Cpu => sampled,
            Mode::OffCpu => format!("blocked time{wakers}"),
            Mode::Wall => format!("wall time, with {sampled} while running{wakers}"),
            Mode::Trace(probe) => probe.to_string(),
        }
    }

    /// How walks go on past absent pages.
    pub(crate) fn describe_paging(&self) -> &'static str {
        match self.deferral() {
            Some(Deferral::TaskWork) => "task work",
            Some(Deferral::SyscallExit) => "syscall exit",
            Some(Deferral::None) => "uprobes only",
            None => "off",
        }
    }
}

/// Tests and benchmarks take the paths of other kernels through `ROOTWARD_FORCE`.
pub(crate) fn is_forced(path: &str) -> bool {
    env::var("ROOTWARD_FORCE").is_ok_and(|forced| forced.split(',').any(|word| word == path))
}

pub(crate) fn default_cache_dir() -> Option<PathBuf> {
    let variable = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    variable("ROOTWARD_CACHE_DIR").or_else(|| {
        let base = match rustix::process::geteuid().is_root() {
            true => "/var/cache".into(),
            false => {
                variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))?
            }
        };
        Some(base.join("rootward"))
    })
}
