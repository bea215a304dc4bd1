//! perf's own samples, with registers and a copy of the stack, which are walked in user space.

mod merge;
mod missed;
mod readers;
mod records;
mod running;
mod sleepers;
mod stops;
mod threads;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use rootward_kernel::event::Plan;
use rootward_kernel::{CopyEvents, CopyRing, SideBand, Watched};

use self::merge::Merger;
use self::readers::{Readers, Shared};
use self::threads::Threads;
pub(crate) use self::threads::WaitSettings;
use super::check_proc;
use crate::pipeline::{Batch, Pipeline, PipelineOptions, Workload};
use crate::runtimes::RuntimeSet;
use crate::support::descriptors;
use crate::target::OpenTarget;
use crate::{Error, ErrorKind, Overhead, Summary};

/// The open events, and the pipeline that they feed.
pub(crate) struct Engine {
    events: Option<CopyEvents>,
    readers: Readers,
    shared: Arc<Shared>,
    pub(crate) pipeline: Pipeline,
    /// When the events were opened, in wall-clock time and by `CLOCK_MONOTONIC`.
    pub(crate) begun: (SystemTime, u64),
}

impl Engine {
    /// Readies the target's tables, and starts sampling. The target is a command or processes.
    pub(crate) fn start(
        options: &PipelineOptions,
        plan: Option<&Plan>,
        waits: Option<WaitSettings>,
        target: &OpenTarget,
    ) -> Result<Self, Error> {
        check_proc()?;
        descriptors::raise_limit()?;
        let (mut side_band, rings) = (SideBand::for_own_threads()?, CopyRing::all(plan)?);
        let runtimes = Arc::new(RuntimeSet::new(&options.runtimes));
        let threads = running::threads_of(target)?;
        let launcher = target.launch().map(|it| it.parent_tid);
        let tids = Vec::from_iter(threads.iter().map(|it| it.tid).chain(launcher));
        check_descriptors(tids.len(), rings.len())?;
        for &tid in &tids {
            side_band.watch(Watched::Thread(tid))?;
        }
        let workload = Workload {
            expected_files: super::expected_files(target, &runtimes, Vec::new()).0,
            threads,
            is_narrow: true,
            is_sparse: false,
        };
        let shared = Arc::new(Shared::new(rings, plan)?);
        let table = Threads::new(waits, shared.clone());
        let merger = Merger::new(shared.clone(), side_band, table);
        let pipeline = Pipeline::start(merger, options, runtimes, &workload)?;
        let readers = Readers::start(&shared, pipeline.capturer.clone())?;

        // Threads may have begun while the tables were built.
        let threads = running::threads_of(target)?;
        let mut events = CopyEvents::new(plan);
        let begun = (SystemTime::now(), crate::monotonic_ns());
        shared.begin(&threads);
        for tid in threads.iter().map(|it| it.tid).chain(launcher) {
            shared.each_ring(|ring| events.add(ring, tid, launcher.is_some()))?;
        }
        Ok(Self {
            events: Some(events),
            readers,
            shared,
            pipeline,
            begun,
        })
    }

    /// As [`Pipeline::flush`], with what the captures cost.
    pub(crate) fn flush(&mut self) -> Result<(Batch, u64), Error> {
        let (mut batch, until_ns) = self.pipeline.flush()?;
        batch.overhead = take_overhead(&self.shared);
        Ok((batch, until_ns))
    }

    /// Takes all that is left, with the waits that have not ended.
    pub(crate) fn stop(mut self) -> Batch {
        self.events = None;
        self.readers.stop();
        self.shared.end();
        let mut batch = self.pipeline.stop();
        batch.overhead = take_overhead(&self.shared);
        batch
    }

    /// What has become of the samples since the last call.
    pub(crate) fn stats(&self) -> Stats {
        Stats(self.shared.clone())
    }
}

/// The counts that belong in a summary, which are complete only once its batch is.
pub(crate) struct Stats(Arc<Shared>);

impl Stats {
    pub(crate) fn add_to(&self, summary: &mut Summary, plan: Option<&Plan>) {
        let counts = &self.0.counts;
        if counts.overflows.swap(0, SeqCst) > 0 {
            summary.warnings.push(
                "perf's ring overflowed, and some events are lost: lower -F, or raise -c or `ulimit -l`"
                    .into(),
            );
        }
        summary
            .warnings
            .extend((counts.denials.swap(0, SeqCst) > 0).then(|| {
            "a process's memory may not be read, so its runtime's frames and deep stacks are cut: \
             it is not dumpable, or kernel.yama.ptrace_scope allows only a command. Use sudo."
                .into()
        }));
        let Some(plan) = plan else {
            return;
        };
        let sampling = summary.sampling.get_or_insert_default();
        (sampling.event, sampling.scheduled_share) = (plan.spelling(), 1.0);
        sampling.passed_over = counts.passed_over.swap(0, SeqCst);
        summary.warnings.extend_from_slice(&plan.warnings);
        summary
            .warnings
            .extend((counts.throttles.swap(0, SeqCst) > 0).then(|| {
                "the kernel throttled the event, and that time has no samples: lower -F or raise -c"
                    .into()
            }));
    }
}

fn take_overhead(shared: &Shared) -> Overhead {
    let counts = &shared.counts;
    Overhead {
        walks: counts.captures.swap(0, SeqCst),
        seconds: Duration::from_nanos(counts.capturing_ns.swap(0, SeqCst)).as_secs_f64(),
        ..Overhead::default()
    }
}

fn check_descriptors(threads: usize, cpus: usize) -> Result<(), Error> {
    // Two events on each CPU for each thread, and as many descriptors again for files.
    let (needed, limit) = (4 * (threads * cpus) as u64, descriptors::limit());
    if needed <= limit {
        return Ok(());
    }
    let message = format!(
        "following {threads} threads on {cpus} CPUs with perf takes {needed} open files, and the \
         limit is {limit}: raise it with `ulimit -Hn`, or record as root"
    );
    Err(Error::new(ErrorKind::System, message))
}
