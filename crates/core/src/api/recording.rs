//! A recording under way.

use std::process::ExitStatus;
use std::time::{Duration, Instant, SystemTime};

use rootward_kernel::Bpf;

use super::Options;
use super::backend::Backend;
use super::interval::{Interval, describe};
use crate::modes::Mode;
use crate::target::OpenTarget;
use crate::{Error, Profile, Progress, Summary, Target, monotonic_ns};

/// A recording under way. Dropping it stops the recording, and leaves the target running.
pub struct Recording {
    mode: Box<dyn Mode>,
    backend: Backend,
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
        let (backend, mode, last_cut) = Backend::start(options, &target)?;
        let started = Instant::now();
        if let (OpenTarget::Command(launch), Some(library)) = (&mut target, mode.preload()) {
            launch.preload(library);
        }
        target.start(backend.bpf(), options.user.as_ref())?;
        Ok(Self {
            mode,
            backend,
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
        self.backend.pipeline().progress(self.started.elapsed())
    }

    /// Why perf's samples are used and what is lost by that, in one line, if [`Engine::Auto`]
    /// chose them.
    ///
    /// [`Engine::Auto`]: crate::Engine::Auto
    pub fn fallback(&self) -> Option<&str> {
        match &self.backend {
            Backend::Perf(_, notice) => notice.as_deref(),
            Backend::Bpf(..) => None,
        }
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
        let (mut batch, stats, until_ns) = self.backend.flush()?;
        batch.warnings.extend(self.mode.warning());
        let span = advance(&mut self.last_cut, until_ns);
        let finished = describe(&self.options, &*self.mode, &stats, batch, &self.title, span);
        self.backend.release(&self.mode.held_keys()?)?;
        Ok(finished)
    }

    /// Stops recording, and returns the profile since the start or the last [flush](Self::cut). A
    /// target that still runs is left running.
    pub fn finish(mut self) -> Result<(Profile, Summary), Error> {
        let (batch, stats, until_ns) = self.backend.stop(&mut *self.mode);
        let span = advance(&mut self.last_cut, until_ns);
        let (profile, mut summary) =
            describe(&self.options, &*self.mode, &stats, batch, &self.title, span);
        let used = self
            .target
            .launch()
            .and_then(|launch| launch.exit?.cpu_time);
        summary.command_cpu_seconds = used.map(|time| time.as_secs_f64());
        summary.weigh_overhead();
        Ok((profile, summary))
    }

    #[doc(hidden)]
    pub fn bpf(&self) -> Option<&Bpf> {
        self.backend.bpf().map(|it| &**it)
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
