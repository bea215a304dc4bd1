//! A recording under way.

mod layout;

use std::process::ExitStatus;
use std::time::{Duration, Instant, SystemTime};

use rootward_kernel::event::Plan;
use rootward_kernel::{AttachedProbe, Bpf, ProbeSite, Sampler, WaitHooks};

use self::layout::describe;
use crate::engine::Engine;
use crate::sampling::Account;
use crate::target::Followed;
use crate::{Error, Mode, Profile, Recorder, Summary, Target, monotonic_ns, sampling, waits};

/// A recording under way. Dropping it stops the recording, and leaves the target running.
pub struct Recording {
    sampler: Option<Sampler>,
    waits: Option<WaitHooks>,
    probe: Option<AttachedProbe>,
    engine: Engine,
    target: Followed,
    title: String,
    recorder: Recorder,
    started: Instant,
    /// Where the next profile begins, by the calendar and by `CLOCK_MONOTONIC`.
    last_cut: (SystemTime, u64),
}

/// How far a recording has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// How long it has run.
    pub elapsed: Duration,
    /// How many events it has counted. This lags by up to two seconds.
    pub events: u64,
    /// How many of the targets' files it holds.
    pub files: usize,
    /// How many stacks it holds.
    pub stacks: usize,
    /// The kernel memory that its unwind tables took at the last [cut](Recording::cut), in bytes.
    pub table_bytes: usize,
}

impl Recording {
    pub(crate) fn start(recorder: &Recorder, target: Target) -> Result<Self, Error> {
        let title = target.describe();
        let mut target = Followed::new(target)?;
        if recorder.is_continuous {
            target.outlast_emptiness();
        }
        let mut settings = recorder.settings(target.follow())?;
        let (mut probed_file, mut warnings) = (None, Vec::new());
        let plan = sampling::plan(recorder)?;
        settings.frequency = plan.as_ref().map(Plan::frequency);
        settings.any_event = plan.as_ref().is_some_and(|plan| !plan.is_plain_clock());
        settings.thins = plan.as_ref().is_some_and(Plan::is_paced);
        if let Mode::OffCpu | Mode::Wall = recorder.mode {
            settings.waits = Some(waits::settings(recorder)?);
        }
        if let Mode::Trace(probe) = &recorder.mode {
            let found = probe.locate(&target, &recorder.naming.clone().unwrap_or_default())?;
            (settings.probe, probed_file, warnings) =
                (Some(found.site), found.file, found.warnings);
        }

        settings.has_uprobes = matches!(settings.probe, Some(ProbeSite::User(..)));
        let mut engine = Engine::start(recorder, &settings, &target, Vec::from_iter(probed_file))?;
        engine.warnings.append(&mut warnings);
        let confinement = settings
            .has_uprobes
            .then(|| engine.confine_uprobes(&target))
            .flatten();
        let bpf = &engine.bpf;
        let probe = settings
            .probe
            .map(|site| AttachedProbe::new(bpf, &site, confinement.as_ref()))
            .transpose()?;
        let waits = settings
            .waits
            .map(|waits| WaitHooks::start(bpf.clone(), &waits))
            .transpose()?;
        let (started, last_cut) = (Instant::now(), (SystemTime::now(), monotonic_ns()));
        let sampler = plan
            .map(|plan| sampling::start(&plan, &engine, &target, None))
            .transpose()?;
        target.start(bpf, recorder.user.as_ref())?;
        Ok(Self {
            sampler,
            waits,
            probe,
            engine,
            target,
            title,
            recorder: recorder.clone(),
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
        self.engine.progress(self.started.elapsed())
    }

    /// The process ID of a [`Target::Command`].
    pub fn command_pid(&self) -> Option<u32> {
        self.target.launch()?.pid
    }

    /// The status of a [`Target::Command`], once [`wait`](Self::wait) has seen it end.
    pub fn command_status(&self) -> Option<ExitStatus> {
        Some(self.target.launch()?.exit?.status)
    }

    /// Gives the profile since the last cut, and records on. Each event is in exactly one profile,
    /// and a wait is in the one in which it ends.
    ///
    /// It also lets go of the files, tables, stacks and names of what has gone, within three cuts.
    pub fn cut(&mut self) -> Result<(Profile, Summary), Error> {
        let (mut harvest, until_ns) = self.engine.cut()?;
        let left_out = self.waits.as_ref().and_then(waits::warning);
        harvest.warnings.extend(left_out);
        let span = advance(&mut self.last_cut, until_ns);
        let sampled = self.sampler.as_mut().map(|sampler| {
            let account = Account::of(sampler, &self.engine.bpf);
            sampler.account_anew(&self.engine.bpf);
            account
        });
        let finished = describe(&self.recorder, sampled, harvest, &self.title, span);
        let held = self.waits.as_ref().map(WaitHooks::held_keys).transpose()?;
        self.engine.release(&held.unwrap_or_default())?;
        Ok(finished)
    }

    /// Stops recording, and gives the profile since the start or the last [cut](Self::cut). A
    /// target that still runs is left running.
    pub fn finish(mut self) -> Result<(Profile, Summary), Error> {
        let sampled = self.sampler.take().map(|sampler| {
            sampler.stop();
            Account::of(&sampler, &self.engine.bpf)
        });
        let span = advance(&mut self.last_cut, monotonic_ns());
        let left_out = self.waits.as_ref().and_then(waits::warning);
        let open_waits = self
            .waits
            .map(|hooks| waits::close(hooks, &self.engine, self.recorder.page_in));
        drop(self.probe);
        let mut harvest = self.engine.stop();
        harvest.warnings.extend(left_out);
        match open_waits.transpose() {
            Ok(open) => harvest.events.extend(open.into_iter().flatten()),
            Err(error) => harvest
                .warnings
                .push(format!("waits that had not ended are missing: {error}")),
        }
        let (profile, mut summary) = describe(&self.recorder, sampled, harvest, &self.title, span);
        let used = self
            .target
            .launch()
            .and_then(|launch| launch.exit?.cpu_time);
        summary.command_cpu_seconds = used.map(|time| time.as_secs_f64());
        summary.weigh_overhead();
        Ok((profile, summary))
    }

    pub(crate) fn bpf(&self) -> &Bpf {
        &self.engine.bpf
    }
}

/// Moves a profile's beginning on, and gives the start and the length of the one that ends there.
fn advance((start, since_ns): &mut (SystemTime, u64), until_ns: u64) -> (SystemTime, Duration) {
    let span = (
        *start,
        Duration::from_nanos(until_ns.saturating_sub(*since_ns)),
    );
    let end = span.0 + span.1;
    // Profiles meet exactly, unless the clock has been set or the machine has slept.
    let by_clock = SystemTime::now() - Duration::from_nanos(monotonic_ns() - until_ns);
    let apart = by_clock
        .duration_since(end)
        .unwrap_or_else(|it| it.duration());
    *start = if apart.as_secs() == 0 { end } else { by_clock };
    *since_ns = until_ns.max(*since_ns);
    span
}
