//! The choices that a recording is started with.

use std::path::PathBuf;
use std::time::Duration;

use rootward_core::internal::Options;
use rootward_kernel::event::Rate;

use crate::{
    BranchQuery, BranchTrace, Error, Expression, Locator, Mode, Naming, Probe, Recording, Runtimes,
    StackKeys, Target, User,
};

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
    pub(crate) options: Options,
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
            options: Options::default(),
        }
    }

    /// Weighs stacks by this.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.options.mode = mode;
        self
    }

    /// Takes events this way. The default is [`Engine::Auto`](crate::Engine::Auto).
    pub fn engine(mut self, engine: crate::Engine) -> Self {
        self.options.engine = engine;
        self
    }

    /// Where waits are recorded, adds the stack that ended each.
    pub fn wakers(mut self, wanted: bool) -> Self {
        self.options.wakers = wanted;
        self
    }

    /// Records no stack for waits shorter than this, 50 µs by default. Their time is counted under
    /// `[short waits]`.
    pub fn min_wait(mut self, shortest: Duration) -> Self {
        self.options.min_wait = shortest;
        self
    }

    /// In [`Mode::Trace`], counts this probe's hits too. The label `probe` tells them apart.
    pub fn probe(mut self, another: Probe) -> Self {
        self.options.more_probes.push(another);
        self
    }

    /// In [`Mode::Trace`], counts only the hits for which this is not 0.
    pub fn filter(mut self, condition: Expression) -> Self {
        self.options.query.filter = Some(condition);
        self
    }

    /// In [`Mode::Trace`], weighs each hit by this value. A negative one weighs nothing.
    pub fn weight(mut self, value: Expression) -> Self {
        self.options.query.weight = Some(value);
        self
    }

    /// In [`Mode::Trace`], labels each hit with this value, under the expression's text.
    pub fn label_by(mut self, value: Expression) -> Self {
        self.options.query.label = Some(value);
        self
    }

    /// In [`Mode::Trace`], weighs each call by the time until it returns, and leaves out those that
    /// take less than `shortest`.
    pub fn latency(mut self, shortest: Duration) -> Self {
        self.options.query.slower_than = Some(shortest);
        self
    }

    /// In [`Mode::Heap`], samples once in this many bytes on average, 512 KiB by default. With 0,
    /// every allocation is recorded.
    pub fn heap_interval(mut self, bytes: u64) -> Self {
        self.options.heap_interval = bytes;
        self
    }

    /// Whether to fault in stack pages that are not resident, as is the default, or to truncate the
    /// stack there.
    pub fn page_in(mut self, allowed: bool) -> Self {
        self.options.page_in = allowed;
        self
    }

    /// Takes this many samples for each second that a thread runs.
    pub fn frequency(mut self, hertz: u32) -> Self {
        self.options.sampling.rate = Some(Rate::Frequency(hertz));
        self
    }

    /// Takes a sample once in this many events, or nanoseconds of a clock, in place of a frequency.
    pub fn period(mut self, events: u64) -> Self {
        self.options.sampling.rate = Some(Rate::Period(events));
        self
    }

    /// In [`Mode::Cpu`], samples this event, spelt as for perf: `cycles:P`, `page-faults`, `r1a8`.
    /// The default is `cpu-clock`, or with [branch records](Self::branch_records) `cycles:P`.
    pub fn event(mut self, spelling: &str) -> Self {
        self.options.sampling.event = Some(spelling.into());
        self
    }

    /// In [`Mode::Cpu`], keeps each sample's hardware branch records.
    pub fn branch_records(mut self, wanted: bool) -> Self {
        self.options.sampling.branches = wanted;
        self
    }

    /// Keeps unwind tables in this directory between recordings, or nowhere.
    ///
    /// The default is `ROOTWARD_CACHE_DIR`, else `/var/cache/rootward` for root, else `rootward` in
    /// the user's cache directory.
    pub fn cache_dir(mut self, directory: Option<PathBuf>) -> Self {
        self.options.cache_dir = directory;
        self
    }

    /// Chooses the language runtimes whose frames are shown. The default is all that the target holds.
    pub fn runtimes(mut self, chosen: Runtimes) -> Self {
        self.options.runtimes = chosen;
        self
    }

    /// Whether stacks keep the frames of runtimes' plumbing, which only relays calls between a
    /// language's own functions.
    pub fn native(mut self, is_shown: bool) -> Self {
        self.options.is_native = is_shown;
        self
    }

    /// Whether Haskell stacks keep the frames of GHC's runtime, such as `stg_upd_frame_info`.
    pub fn haskell_rts(mut self, is_shown: bool) -> Self {
        self.options.native_for = is_shown.then_some("haskell");
        self
    }

    /// Sets how frames are symbolized. With `None`, user frames keep only their file's identity and
    /// their offset, for [`Profile::name_frames`](crate::Profile::name_frames) to symbolize later.
    pub fn naming(mut self, naming: Option<Naming>) -> Self {
        self.options.naming = naming;
        self
    }

    /// Runs a [`Target::Command`] as this user or, with `None`, as the calling process's user.
    pub fn user(mut self, user: Option<User>) -> Self {
        self.options.user = user;
        self
    }

    /// Suits a long recording that is [flushed](Recording::cut) at intervals. Stacks are labelled
    /// with their process's program and cgroup, only sampled files get unwind tables, summaries
    /// give no advice on missing names, and a cgroup target ends when it is removed, not when it
    /// empties.
    pub fn continuous(mut self, wanted: bool) -> Self {
        self.options.is_continuous = wanted;
        self
    }

    /// Whether profiles keep the time of each sample and wait, and a table of processes. They do
    /// unless the recording is [continuous](Self::continuous).
    pub fn times(mut self, wanted: bool) -> Self {
        self.options.times = Some(wanted);
        self
    }

    /// Adds a locator. There may be up to four, and each file uses the first that applies to it.
    pub fn locator(mut self, locator: Locator) -> Self {
        self.options.locators.push(locator);
        self
    }

    /// Adds an interpreter to the [runtimes](Self::runtimes), and readies it from the start.
    pub fn interpreter(mut self, interpreter: Interpreter) -> Self {
        self.options.add_runtime(match interpreter {
            Interpreter::Python => "python",
        });
        self
    }

    /// Starts recording. It raises the process's soft limit on open files to the hard one.
    pub fn start(&self, target: Target) -> Result<Recording, Error> {
        Recording::start(&self.options, target)
    }

    /// Follows a target so that your own BPF programs can get keys for its stacks. It starts no
    /// sampling or probe itself, and ignores the mode.
    pub fn stack_keys(&self, target: Target) -> Result<StackKeys, Error> {
        StackKeys::new(&self.options, target)
    }

    /// Starts to trace the paths that calls of a function take. The mode is not used.
    pub fn branches(&self, query: &BranchQuery, target: Target) -> Result<BranchTrace, Error> {
        BranchTrace::start(&self.options, query, target)
    }
}
