//! A recording under way.

use std::process::ExitStatus;
use std::time::{Duration, Instant, SystemTime};

use rootward_kernel::event::Plan;
use rootward_kernel::{Bpf, Sampler};

use super::Options;
use super::interval::{Interval, describe};
use crate::modes::Mode;
use crate::pipeline::PipelineOptions;
use crate::source::bpf::sampling::{self, SamplerStats};
use crate::source::bpf::{Engine, Walkers};
use crate::target::OpenTarget;
use crate::{Error, Profile, Progress, Summary, Target, monotonic_ns};

/// A recording under way. Dropping it stops the recording, and leaves the target running.
pub struct Recording {
    sampler: Option<Sampler>,
    mode: Box<dyn Mode>,
    engine: Engine,
    target: OpenTarget,
    title: String,
    options: Options,
    started: Instant,
    /// Where the next interval begins, in wall-clock time and by `CLOCK_MONOTONIC`.
    last_cut: (SystemTime, u64),
}

impl Recording {
    #[doc(hidden)]
    pub fn start(options: &Options, target: Target) -> Result<Self, Error> {
        let title = target.describe();
        let mut target = OpenTarget::new(target)?;
        if options.is_continuous {
            target.outlast_emptiness();
        }
        let mut settings = options.settings(target.follow())?;
        let mut mode = options.open_mode(&target)?;
        let plan = mode.sampled_event();
        settings.frequency = plan.map(Plan::frequency);
        settings.any_event = plan.is_some_and(|plan| !plan.is_plain_clock());
        settings.thins = plan.is_some_and(Plan::is_paced);
        settings.has_uprobes = false;
        settings.keeps_times = options.keeps_times();
        mode.configure(&mut settings);

        let mut engine = Engine::start(
            &PipelineOptions {
                lists_processes: options.keeps_times(),
                ..options.pipeline()
            },
            settings,
            Walkers::Own,
            &target,
            mode.expected_files(),
        )?;
        mode.attach(&mut engine, &target)?;
        let (started, last_cut) = (Instant::now(), (SystemTime::now(), monotonic_ns()));
        let sampler = mode
            .sampled_event()
            .map(|plan| sampling::start(plan, &engine, &target, None))
            .transpose()?;
        if let (OpenTarget::Command(launch), Some(library)) = (&mut target, mode.preload()) {
            launch.preload(library);
        }
        target.start(&engine.bpf, options.user.as_ref())?;
        Ok(Self {
            sampler,
            mode,
            engine,
            target,
            title,
            options: options.clone(),
            started,
            last_cut,
        })
    }

    /// Waits for the target to end, and returns whether it has. A cgroup ends when it empties, and
    /// the machine never does.
    pub fn wait(&mut self, timeout: Option<Duration>) -> Result<bool, Error> {
        self.target.wait(timeout)
    }

    /// How far the recording has come.
    pub fn progress(&self) -> Progress {
        self.engine.pipeline.progress(self.started.elapsed())
    }

    /// The process ID of a [`Target::Command`].
    pub fn command_pid(&self) -> Option<u32> {
        self.target.launch()?.pid
    }

    /// The status of a [`Target::Command`], once [`wait`](Self::wait) has seen it end.
    pub fn command_status(&self) -> Option<ExitStatus> {
        Some(self.target.launch()?.exit?.status)
    }

    /// Flushes the recording: returns the profile of the interval since the last call, and goes on.
    /// Each event is in exactly one profile. A wait belongs to the interval in which it ends.
    ///
    /// It also frees the files, tables, stacks and names that are no longer in use, which takes up
    /// to three calls. A [heap](crate::Mode::Heap) cannot be flushed.
    pub fn cut(&mut self) -> Result<(Profile, Summary), Error> {
        if !self.mode.can_flush() {
            return Err(Error::input(
                "a heap's profile comes whole, when its recording is finished",
            ));
        }
        let (mut batch, until_ns) = self.engine.flush()?;
        batch.warnings.extend(self.mode.warning());
        let span = advance(&mut self.last_cut, until_ns);
        let sampled = self.sampler.as_mut().map(|sampler| {
            let stats = SamplerStats::of(sampler, &self.engine.bpf);
            sampler.account_anew(&self.engine.bpf);
            stats
        });
        let finished = describe(
            &self.options,
            &*self.mode,
            sampled,
            batch,
            &self.title,
            span,
        );
        self.engine.release(&self.mode.held_keys()?)?;
        Ok(finished)
    }

    /// Stops recording, and returns the profile since the start or the last [flush](Self::cut). A
    /// target that still runs is left running.
    pub fn finish(mut self) -> Result<(Profile, Summary), Error> {
        let sampled = self.sampler.take().map(|sampler| {
            sampler.stop();
            SamplerStats::of(&sampler, &self.engine.bpf)
        });
        let span = advance(&mut self.last_cut, monotonic_ns());
        let left_out = self.mode.warning();
        let unended = self.mode.detach(&self.engine);
        self.engine
            .pipeline
            .count(unended.as_deref().unwrap_or_default());
        let mut batch = self.engine.stop();
        batch
            .warnings
            .extend(left_out.into_iter().chain(unended.err()));
        let (profile, mut summary) = describe(
            &self.options,
            &*self.mode,
            sampled,
            batch,
            &self.title,
            span,
        );
        let used = self
            .target
            .launch()
            .and_then(|launch| launch.exit?.cpu_time);
        summary.command_cpu_seconds = used.map(|time| time.as_secs_f64());
        summary.weigh_overhead();
        Ok((profile, summary))
    }

    #[doc(hidden)]
    pub fn bpf(&self) -> &Bpf {
        &self.engine.bpf
    }
}

/// Ends the current interval at `until_ns` and starts the next. Returns the one that ended.
fn advance((start, since_ns): &mut (SystemTime, u64), until_ns: u64) -> Interval {
    let span = Interval {
        start: *start,
        start_ns: *since_ns,
        duration: Duration::from_nanos(until_ns.saturating_sub(*since_ns)),
    };
    let end = span.start + span.duration;
    // Each interval starts where the last ended, unless the wall clock has been set or the machine
    // has been suspended.
    let by_clock = SystemTime::now() - Duration::from_nanos(monotonic_ns() - until_ns);
    let apart = by_clock
        .duration_since(end)
        .unwrap_or_else(|it| it.duration());
    *start = if apart.as_secs() == 0 { end } else { by_clock };
    *since_ns = until_ns.max(*since_ns);
    span
}
