//! Stacks that BPF programs walk in the kernel.

mod loader;
mod publisher;
mod rings;
pub(crate) mod sampling;
mod totals;
mod watch;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rootward_kernel::{Bpf, Follow, Settings, SideBand, UprobeFilter};

use self::loader::Loader;
use self::rings::{NewCpus, Rings};
use self::totals::Totals;
use crate::config::is_forced;
use crate::pipeline::{Batch, Pipeline, PipelineOptions, Workload};
use crate::runtimes::RuntimeSet;
use crate::target::OpenTarget;
use crate::{Error, spawn};

/// Whose BPF programs walk the stacks.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Walkers {
    /// Those of the settings, which get each runtime's steps only when it is met.
    Own,
    /// Programs that are linked with the library. They cannot be loaded again, so they get all.
    Linked,
}

/// The loaded programs, and the pipeline that they feed.
pub(crate) struct Engine {
    pub(crate) bpf: Arc<Bpf>,
    pub(crate) pipeline: Pipeline,
    /// These hold for the whole recording, so every batch repeats them.
    pub(crate) warnings: Vec<String>,
    new_cpus: Arc<Mutex<NewCpus>>,
    totals: Totals,
}

impl Engine {
    /// Follows the target and readies its tables, and those of `expected_files`. No hook is attached.
    pub(crate) fn start(
        options: &PipelineOptions,
        mut settings: Settings,
        walkers: Walkers,
        target: &OpenTarget,
        expected_files: Vec<PathBuf>,
    ) -> Result<Self, Error> {
        super::check_proc()?;
        let new_cpus = Arc::<Mutex<NewCpus>>::default();
        let totals = Totals::new(new_cpus.clone());
        let making_side_band = spawn("rings", SideBand::new)?;
        let runtimes = Arc::new(RuntimeSet::new(&options.runtimes));
        let (expected_files, expected) = super::expected_files(target, &runtimes, expected_files);
        settings.runtimes = match walkers {
            Walkers::Own => expected,
            Walkers::Linked => runtimes.objects(),
        };
        let bpf = Arc::new(Bpf::load(&settings)?);
        let loader = Loader::start(&bpf, &runtimes)?;
        let mut warnings = Vec::new();
        if !bpf.finds_mappings() && !settings.snapshots_only {
            warnings.push(
                "BPF cannot find mappings on this kernel, so every walk is a snapshot, which costs \
                 more and ends 1 MiB up the stack"
                    .into(),
            );
        }
        let mut side_band = making_side_band
            .join()
            .map_err(|_| Error::thread_failed())??;
        let (threads, warning) = watch::watch(target, &bpf, &mut side_band)?;
        warnings.extend(warning);
        let workload = Workload {
            threads,
            expected_files,
            is_narrow: target.follow() == Follow::Marked,
            is_sparse: settings.waits.is_none()
                && settings.frequency.is_some_and(|hertz| hertz < 100),
        };
        let rings = Rings::new(&bpf, side_band, new_cpus.clone())?;
        let pipeline = Pipeline::start(rings, options, runtimes, &workload)?;
        loader.catch_up();
        bpf.finish_loading()?;
        // libbpf has read the kernel's BTF, and freed it.
        rootward_kernel::return_free_memory();
        Ok(Self {
            pipeline,
            bpf,
            warnings,
            new_cpus,
            totals,
        })
    }

    /// A filter that keeps uprobe breakpoints out of other processes, if the target is a command or
    /// a set of processes.
    pub(crate) fn confine_uprobes(&mut self, target: &OpenTarget) -> Option<UprobeFilter> {
        if target.follow() != Follow::Marked || is_forced("uprobes-everywhere") {
            return None;
        }
        let launcher = target.launch().map(|launch| launch.parent_tid);
        let uprobe_filter = UprobeFilter::new(self.bpf.clone(), launcher);
        let warning = |fix| format!("the probe slowed every process that maps its file: {fix}");
        self.warnings
            .extend(uprobe_filter.as_ref().err().map(warning));
        self.totals.uprobe_filter = uprobe_filter.ok();
        self.totals.uprobe_filter.clone()
    }

    /// As [`Pipeline::flush`], with what the walks cost.
    pub(crate) fn flush(&mut self) -> Result<(Batch, u64), Error> {
        let (mut batch, until_ns) = self.pipeline.flush()?;
        batch.warnings.splice(..0, self.warnings.clone());
        self.totals.add_to(&mut batch, &self.bpf);
        Ok((batch, until_ns))
    }

    /// As [`Pipeline::release`].
    pub(crate) fn release(&mut self, held: &[u64]) -> Result<(), Error> {
        self.pipeline
            .release(held, || Ok(self.bpf.forget_sent_keys()?))
    }

    /// Takes all that is left in the kernel. The hooks must have been detached.
    pub(crate) fn stop(mut self) -> Batch {
        let mut batch = self.pipeline.stop();
        batch.warnings.splice(..0, self.warnings);
        self.totals.add_to(&mut batch, &self.bpf);
        batch
    }
}
