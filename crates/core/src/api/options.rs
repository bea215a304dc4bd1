//! The choices that a recording is started with, and each inner layer's part of them.

use std::path::PathBuf;
use std::time::Duration;

use rootward_kernel::event::{Choice, Pmus};
use rootward_kernel::{Bpf, Deferral, Follow, OwnThreads, ProbePlan, Settings};

use crate::config::{default_cache_dir, is_forced};
use crate::modes::cpu::Cpu;
use crate::modes::heap::Allocations;
use crate::modes::off_cpu::{OffCpu, WaitOptions};
use crate::modes::probe::{Hits, Query};
use crate::pipeline::PipelineOptions;
use crate::runtimes::{RuntimeOptions, RuntimeSet};
use crate::source::bpf::sampling::plan_here;
use crate::source::perf::WaitSettings;
use crate::target::OpenTarget;
use crate::{Engine, Error, Locator, Naming, Probe, Runtimes, User, modes};

/// What a recording weighs its stacks by.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Samples of running threads, or of another
    /// [event](../rootward/struct.Recorder.html#method.event).
    Cpu,
    /// The time that threads are blocked.
    OffCpu,
    /// All of each thread's time: running, waiting for a CPU, and blocked.
    Wall,
    /// The hits of a probe.
    Trace(Probe),
    /// The bytes and blocks that were allocated, and those that were never freed.
    Heap,
}

/// What a `Recorder` has been told.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the builder's methods describe the fields")]
pub struct Options {
    pub mode: Mode,
    pub engine: Engine,
    pub wakers: bool,
    pub min_wait: Duration,
    pub more_probes: Vec<Probe>,
    pub query: Query,
    pub heap_interval: u64,
    pub page_in: bool,
    pub sampling: Choice,
    pub cache_dir: Option<PathBuf>,
    pub naming: Option<Naming>,
    pub is_continuous: bool,
    pub times: Option<bool>,
    pub runtimes: Runtimes,
    pub locators: Vec<Locator>,
    pub is_native: bool,
    pub native_for: Option<&'static str>,
    pub user: Option<User>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            mode: Mode::Cpu,
            engine: Engine::Auto,
            wakers: false,
            min_wait: Duration::from_micros(50),
            more_probes: Vec::new(),
            query: Query::default(),
            heap_interval: 512 << 10,
            page_in: true,
            sampling: Choice::default(),
            cache_dir: default_cache_dir(),
            naming: Some(Naming::new()),
            is_continuous: false,
            times: None,
            runtimes: Runtimes::default(),
            locators: Vec::new(),
            is_native: false,
            native_for: None,
            user: None,
        }
    }
}

impl Options {
    /// Adds a built-in runtime to those that are readied from the start.
    pub fn add_runtime(&mut self, name: &'static str) {
        self.runtimes.add(name);
    }

    pub(super) fn keeps_times(&self) -> bool {
        self.times
            .unwrap_or(!self.is_continuous && !is_forced("no-times"))
    }

    pub(crate) fn pipeline(&self) -> PipelineOptions {
        PipelineOptions {
            cache_dir: self.cache_dir.clone(),
            naming: self.naming.clone(),
            is_continuous: self.is_continuous,
            lists_processes: false,
            page_in: self.page_in,
            runtimes: RuntimeOptions {
                chosen: self.runtimes.clone(),
                locators: self.locators.clone(),
                is_native: self.is_native,
                native_for: self.native_for,
            },
        }
    }

    /// The settings that every mode shares.
    pub(super) fn settings(&self, follow: Follow) -> Result<Settings, Error> {
        Bpf::check_preconditions()?;
        crate::support::descriptors::raise_limit()?;
        Ok(Settings {
            follow,
            frequency: None,
            thins: false,
            keeps_times: false,
            // The BPF programs of a `stack_keys` caller may be uprobes.
            has_uprobes: true,
            any_event: false,
            waits: None,
            probes: ProbePlan::default(),
            deferral: self.deferral(),
            helper_reads: is_forced("helper-reads"),
            snapshots_only: is_forced("snapshots"),
            locators: Vec::from_iter(self.locators.iter().map(|it| it.object.clone())),
            runtimes: Vec::new(),
        })
    }

    fn deferral(&self) -> Option<Deferral> {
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

    /// The first thing asked for that perf cannot do.
    pub(super) fn need_of_bpf(&self, target: &OpenTarget) -> Option<&'static str> {
        Some(match (&self.mode, target) {
            (Mode::Trace(_), _) => "tracing",
            (Mode::Heap, _) => "recording a heap",
            (_, OpenTarget::Cgroup { .. }) => "recording a cgroup",
            (_, OpenTarget::Machine) => "recording the whole machine",
            (Mode::OffCpu | Mode::Wall, _) if self.wakers => "finding wakers",
            _ if self.sampling.branches => "keeping branch records",
            _ if !self.locators.is_empty() => "a stack locator",
            _ => return None,
        })
    }

    /// What to sample, if the mode takes samples.
    fn sampled(&self) -> Result<Option<Choice>, Error> {
        if self.mode != Mode::Cpu && (self.sampling.event.is_some() || self.sampling.branches) {
            return Err(Error::input(
                "an event or branch records can be chosen only where CPU samples alone are recorded",
            ));
        }
        Ok(matches!(self.mode, Mode::Cpu | Mode::Wall).then(|| self.sampling.clone()))
    }

    /// The mode for perf's own samples, and the waits that it needs.
    pub(super) fn open_perf_mode(
        &self,
        rights: &OwnThreads,
    ) -> Result<(Box<dyn modes::Mode>, Option<WaitSettings>), Error> {
        let plan = self.sampled()?.map(|it| it.plan(rights, &Pmus::here()));
        Ok(match plan.transpose()? {
            Some(plan) if self.mode == Mode::Cpu => (Box::new(Cpu(plan)), None),
            clock => {
                let waits = WaitSettings {
                    for_cpu: clock.is_some(),
                    shortest: self.min_wait,
                };
                (Box::new(OffCpu::without_hooks(clock)), Some(waits))
            }
        })
    }

    /// Finds what the mode is to attach to.
    pub(super) fn open_mode(&self, target: &OpenTarget) -> Result<Box<dyn modes::Mode>, Error> {
        let plan = self.sampled()?.as_ref().map(plan_here).transpose()?;
        let waits = WaitOptions {
            wakers: self.wakers,
            shortest: self.min_wait,
        };
        let naming = self.naming.clone().unwrap_or_default();
        Ok(match (&self.mode, plan) {
            (Mode::Cpu, Some(plan)) => Box::new(Cpu(plan)),
            (Mode::Trace(probe), _) => {
                let probes = [std::slice::from_ref(probe), &self.more_probes].concat();
                Box::new(Hits::new(&probes, &self.query, target, &naming)?)
            }
            (Mode::Heap, _) => {
                let runtimes = RuntimeSet::new(&self.pipeline().runtimes);
                Box::new(Allocations::new(
                    self.heap_interval,
                    target,
                    &naming,
                    &runtimes,
                )?)
            }
            (_, clock) => Box::new(OffCpu::new(waits, clock, self.page_in)?),
        })
    }

    /// Names the mechanism that resumes a stack walk which stopped at a non-resident page.
    pub(super) fn describe_paging(&self) -> &'static str {
        match self.deferral() {
            Some(Deferral::TaskWork) => "task work",
            Some(Deferral::SyscallExit) => "syscall exit",
            Some(Deferral::None) => "uprobes only",
            None => "off",
        }
    }
}
