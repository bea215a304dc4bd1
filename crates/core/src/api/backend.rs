//! Chooses how a recording takes its events, and runs that engine.

use std::time::SystemTime;

use rootward_kernel::event::{Counters, Plan};
use rootward_kernel::{Bpf, OwnThreads, Sampler};

use super::Options;
use crate::modes::Mode;
use crate::pipeline::{Batch, Pipeline, PipelineOptions};
use crate::source::bpf::sampling::{self, SamplerStats};
use crate::source::bpf::{self, Walkers};
use crate::source::perf;
use crate::target::OpenTarget;
use crate::{Engine, Error, ErrorKind, Summary, monotonic_ns};

pub(super) enum Backend {
    Bpf(Option<Box<Sampler>>, bpf::Engine),
    /// With what the user is told of it, unless they asked for it.
    Perf(perf::Engine, Option<String>),
}

/// How the sampling went.
pub(super) enum Stats {
    Bpf(Option<SamplerStats>),
    Perf(perf::Stats),
}

impl Stats {
    /// The event as the kernel accepted it.
    pub(super) fn plan<'a>(&'a self, mode: &'a dyn Mode) -> Option<&'a Plan> {
        match self {
            Self::Bpf(stats) => stats.as_ref().map(|it| &it.plan),
            Self::Perf(_) => mode.sampled_event(),
        }
    }

    pub(super) fn add_to(&self, summary: &mut Summary, mode: &dyn Mode) {
        match self {
            Self::Bpf(stats) => stats.iter().for_each(|it| it.add_to(summary)),
            Self::Perf(stats) => {
                summary.engine = Engine::Perf;
                stats.add_to(summary, mode.sampled_event());
            }
        }
    }
}

/// With the moment before its first event, in wall-clock time and by `CLOCK_MONOTONIC`.
type Started = (Backend, Box<dyn Mode>, (SystemTime, u64));

impl Backend {
    /// Starts recording. A command is yet to be started.
    pub(super) fn start(options: &Options, target: &OpenTarget) -> Result<Started, Error> {
        let need = options.need_of_bpf(target);
        let obstacle = match (options.engine, need) {
            (Engine::Perf, None) => return Self::start_perf(options, target, None),
            (Engine::Perf, Some(need)) => {
                return Err(Error::input(format!(
                    "{need} needs BPF: leave out `--engine perf`"
                )));
            }
            _ => match Self::start_bpf(options, target) {
                Err(error)
                    if error.obstacle_to_bpf().is_some() && options.engine == Engine::Auto =>
                {
                    error
                }
                started => return started,
            },
        };
        match need {
            Some(need) => Err(Error::new(
                obstacle.kind(),
                format!("{need} needs BPF, and {obstacle}"),
            )),
            None => Self::start_perf(options, target, Some(&obstacle)),
        }
    }

    fn start_bpf(options: &Options, target: &OpenTarget) -> Result<Started, Error> {
        let mut settings = options.settings(target.follow())?;
        let mut mode = options.open_mode(target)?;
        let plan = mode.sampled_event();
        settings.frequency = plan.map(Plan::frequency);
        settings.any_event = plan.is_some_and(|plan| !plan.is_plain_clock());
        settings.thins = plan.is_some_and(Plan::is_paced);
        settings.has_uprobes = false;
        settings.keeps_times = options.keeps_times();
        mode.configure(&mut settings);

        let (pipeline, expected) = (pipeline_options(options), mode.expected_files());
        let mut engine = bpf::Engine::start(&pipeline, settings, Walkers::Own, target, expected)?;
        mode.attach(&mut engine, target)?;
        let begun = (SystemTime::now(), monotonic_ns());
        let sampler = mode
            .sampled_event()
            .map(|plan| sampling::start(plan, &engine, target, None));
        Ok((
            Self::Bpf(sampler.transpose()?.map(Box::new), engine),
            mode,
            begun,
        ))
    }

    fn start_perf(
        options: &Options,
        target: &OpenTarget,
        obstacle: Option<&Error>,
    ) -> Result<Started, Error> {
        let rights = OwnThreads::ask()?;
        let (mode, waits) = options.open_perf_mode(&rights)?;
        let engine = perf::Engine::start(
            &pipeline_options(options),
            mode.sampled_event(),
            waits,
            target,
        )?;
        let begun = engine.begun;
        let notice = obstacle.map(|obstacle| {
            let remedy = match obstacle.kind() {
                ErrorKind::Permission => "root",
                _ => "BPF",
            };
            let gain = match (waits, rights.sees_kernel()) {
                (Some(_), _) => "the kernel's frames, wakers and the stacks of short waits",
                (None, false) => "the time and the frames in the kernel",
                (None, true) => "cheaper samples, and the briefest processes",
            };
            let cause = obstacle.obstacle_to_bpf().unwrap_or_default();
            format!("using perf's samples, as {cause}; {remedy} would add {gain}")
        });
        Ok((Self::Perf(engine, notice), mode, begun))
    }

    pub(super) fn bpf(&self) -> Option<&std::sync::Arc<Bpf>> {
        match self {
            Self::Bpf(_, engine) => Some(&engine.bpf),
            Self::Perf(..) => None,
        }
    }

    pub(super) fn pipeline(&self) -> &Pipeline {
        match self {
            Self::Bpf(_, engine) => &engine.pipeline,
            Self::Perf(engine, _) => &engine.pipeline,
        }
    }

    /// The events since the last flush, and the time that they run up to.
    pub(super) fn flush(&mut self) -> Result<(Batch, Stats, u64), Error> {
        Ok(match self {
            Self::Bpf(sampler, engine) => {
                let (batch, until_ns) = engine.flush()?;
                let stats = sampler.as_mut().map(|sampler| {
                    let stats = SamplerStats::of(sampler, &engine.bpf);
                    sampler.account_anew(&engine.bpf);
                    stats
                });
                (batch, Stats::Bpf(stats), until_ns)
            }
            Self::Perf(engine, _) => {
                let (batch, until_ns) = engine.flush()?;
                (batch, Stats::Perf(engine.stats()), until_ns)
            }
        })
    }

    /// As [`Pipeline::release`].
    pub(super) fn release(&mut self, held: &[u64]) -> Result<(), Error> {
        match self {
            Self::Bpf(_, engine) => engine.release(held),
            Self::Perf(engine, _) => engine.pipeline.release(held, || Ok(())),
        }
    }

    /// Takes all that is left, and gives the time that it runs up to.
    pub(super) fn stop(self, mode: &mut dyn Mode) -> (Batch, Stats, u64) {
        match self {
            Self::Bpf(sampler, engine) => {
                let stats = sampler.map(|sampler| {
                    sampler.stop();
                    SamplerStats::of(&sampler, &engine.bpf)
                });
                let (until_ns, left_out) = (monotonic_ns(), mode.warning());
                let unended = mode.detach(&engine);
                engine
                    .pipeline
                    .count(unended.as_deref().unwrap_or_default());
                let mut batch = engine.stop();
                batch
                    .warnings
                    .extend(left_out.into_iter().chain(unended.err()));
                (batch, Stats::Bpf(stats), until_ns)
            }
            Self::Perf(engine, _) => {
                let (stats, until_ns) = (engine.stats(), monotonic_ns());
                (engine.stop(), Stats::Perf(stats), until_ns)
            }
        }
    }
}

fn pipeline_options(options: &Options) -> PipelineOptions {
    PipelineOptions {
        lists_processes: options.keeps_times(),
        ..options.pipeline()
    }
}
