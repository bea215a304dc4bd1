//! The choices that a recording is started with.

use std::path::PathBuf;
use std::time::Duration;

use rootward_kernel::event::{Choice, Rate};
use rootward_kernel::{Bpf, Deferral, Follow, Settings};

use crate::config::{default_cache_dir, is_forced};
use crate::modes::cpu::Cpu;
use crate::modes::off_cpu::{OffCpu, WaitOptions};
use crate::modes::probe::Hits;
use crate::pipeline::PipelineOptions;
use crate::source::bpf::sampling::plan_here;
use crate::target::OpenTarget;
use crate::{Error, Locator, Naming, Probe, Recording, Runtimes, StackKeys, Target, User, modes};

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

/// An interpreter that a recording can [ready from its start](Recorder::interpreter).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpreter {
    /// CPython 3.10 to 3.14.
    Python,
}

/// Starts recordings. By default it samples running threads 999 times a second.
#[derive(Clone, Debug)]
pub struct Recorder {
    mode: Mode,
    waits: WaitOptions,
    page_in: bool,
    pub(super) sampling: Choice,
    pub(crate) pipeline: PipelineOptions,
    pub(crate) user: Option<User>,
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
            waits: WaitOptions {
                wakers: false,
                shortest: Duration::from_micros(50),
            },
            page_in: true,
            sampling: Choice::default(),
            pipeline: PipelineOptions {
                cache_dir: default_cache_dir(),
                naming: Some(Naming::new()),
                ..PipelineOptions::default()
            },
            user: None,
        }
    }

    /// Weighs stacks by this.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = mode;
        self
    }

    /// Where waits are recorded, adds the stack that ended each.
    pub fn wakers(mut self, wanted: bool) -> Self {
        self.waits.wakers = wanted;
        self
    }

    /// Records no stack for waits shorter than this, 50 µs by default. Their time is counted under
    /// `[short waits]`.
    pub fn min_wait(mut self, shortest: Duration) -> Self {
        self.waits.shortest = shortest;
        self
    }

    /// Whether to fault in stack pages that are not resident, as is the default, or to truncate the
    /// stack there.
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
        self.pipeline.cache_dir = directory;
        self
    }

    /// Chooses the language runtimes whose frames are shown. The default is all that the target holds.
    pub fn runtimes(mut self, chosen: Runtimes) -> Self {
        self.pipeline.runtimes.chosen = chosen;
        self
    }

    /// Whether stacks keep the frames of runtimes' plumbing, which only relays calls between a
    /// language's own functions.
    pub fn native(mut self, is_shown: bool) -> Self {
        self.pipeline.runtimes.is_native = is_shown;
        self
    }

    /// Whether Haskell stacks keep the frames of GHC's runtime, such as `stg_upd_frame_info`.
    pub fn haskell_rts(mut self, is_shown: bool) -> Self {
        self.pipeline.runtimes.native_for = is_shown.then_some("haskell");
        self
    }

    /// Sets how frames are symbolized. With `None`, user frames keep only their file's identity and
    /// their offset, for [`Profile::name_frames`](crate::Profile::name_frames) to symbolize later.
    pub fn naming(mut self, naming: Option<Naming>) -> Self {
        self.pipeline.naming = naming;
        self
    }

    /// Runs a [`Target::Command`] as this user or, with `None`, as the calling process's user.
    pub fn user(mut self, user: Option<User>) -> Self {
        self.user = user;
        self
    }

    /// Suits a long recording that is [flushed](Recording::cut) at intervals. Stacks are labelled
    /// with their process's program and cgroup, only sampled files get unwind tables, summaries
    /// give no advice on missing names, and a cgroup target ends when it is removed, not when it
    /// empties.
    pub fn continuous(mut self, wanted: bool) -> Self {
        self.pipeline.is_continuous = wanted;
        self
    }

    /// Adds a locator. There may be up to four, and each file uses the first that applies to it.
    pub fn locator(mut self, locator: Locator) -> Self {
        self.pipeline.runtimes.locators.push(locator);
        self
    }

    /// Adds an interpreter to the [runtimes](Self::runtimes), and readies it from the start.
    pub fn interpreter(mut self, interpreter: Interpreter) -> Self {
        self.pipeline.runtimes.chosen.add(match interpreter {
            Interpreter::Python => "python",
        });
        self
    }

    /// Starts recording. It raises the process's soft limit on open files to the hard one.
    pub fn start(&self, target: Target) -> Result<Recording, Error> {
        Recording::start(self, target)
    }

    /// Follows a target so that your own BPF programs can get keys for its stacks. It starts no
    /// sampling or probe itself, and ignores the mode.
    pub fn stack_keys(&self, target: Target) -> Result<StackKeys, Error> {
        StackKeys::new(self, target)
    }

    /// The settings that every mode shares.
    pub(crate) fn settings(&self, follow: Follow) -> Result<Settings, Error> {
        Bpf::check_preconditions()?;
        crate::support::descriptors::raise_limit()?;
        Ok(Settings {
            follow,
            frequency: None,
            thins: false,
            // The BPF programs of a `stack_keys` caller may be uprobes.
            has_uprobes: true,
            any_event: false,
            waits: None,
            probe: None,
            deferral: self.deferral(),
            helper_reads: is_forced("helper-reads"),
            snapshots_only: is_forced("snapshots"),
            locators: Vec::from_iter(
                self.pipeline
                    .runtimes
                    .locators
                    .iter()
                    .map(|it| it.object.clone()),
            ),
            runtimes: Vec::new(),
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

    /// Finds what the mode is to attach to.
    pub(super) fn open_mode(&self, target: &OpenTarget) -> Result<Box<dyn modes::Mode>, Error> {
        if self.mode != Mode::Cpu && (self.sampling.event.is_some() || self.sampling.branches) {
            return Err(Error::input(
                "an event or branch records can be chosen only where CPU samples alone are recorded",
            ));
        }
        Ok(match &self.mode {
            Mode::Cpu => Box::new(Cpu(plan_here(&self.sampling)?)),
            Mode::OffCpu => Box::new(OffCpu::new(self.waits, None, self.page_in)?),
            Mode::Wall => {
                let clock = plan_here(&Choice {
                    event: Some("cpu-clock".into()),
                    ..self.sampling.clone()
                })?;
                Box::new(OffCpu::new(self.waits, Some(clock), self.page_in)?)
            }
            Mode::Trace(probe) => {
                let naming = self.pipeline.naming.clone().unwrap_or_default();
                Box::new(Hits::new(probe, target, &naming)?)
            }
        })
    }

    /// Names the mechanism that resumes a stack walk which stopped at a non-resident page.
    pub(crate) fn describe_paging(&self) -> &'static str {
        match self.deferral() {
            Some(Deferral::TaskWork) => "task work",
            Some(Deferral::SyscallExit) => "syscall exit",
            Some(Deferral::None) => "uprobes only",
            None => "off",
        }
    }
}
