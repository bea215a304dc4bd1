//! Opens the perf event that triggers samples, and reports how well it ran.

use std::os::fd::{AsFd, BorrowedFd};

use rootward_kernel::event::{Choice, Plan, Pmus, ThisMachine};
use rootward_kernel::{Bpf, Sampler, Watched};

use super::Engine;
use crate::summary::share;
use crate::support::descriptors;
use crate::target::OpenTarget;
use crate::{Error, Summary, lock};

/// Losses below this share are noise in the counts.
const NOTABLE_SHARE: f64 = 0.02;
/// Fewer missed ticks than this get no warning: one stall of a virtual machine can explain them.
const NOTABLE_TICKS: u64 = 50;

pub(crate) fn plan_here(choice: &Choice) -> Result<Plan, Error> {
    Ok(choice.plan(&ThisMachine, &Pmus::here())?)
}

/// Starts sampling the target, with our program or with another.
pub(crate) fn start(
    plan: &Plan,
    engine: &Engine,
    target: &OpenTarget,
    program: Option<BorrowedFd<'_>>,
) -> Result<Sampler, Error> {
    let bpf = &engine.bpf;
    let start = |watched: &[Watched<'_>]| Sampler::start(bpf, plan, watched, program);
    // The programs pick out the target themselves, so watching everyone only costs more.
    let everyone = || start(&[Watched::Everyone]);
    let sampler = match target {
        _ if !plan.follows_tasks() => everyone(),
        OpenTarget::Machine => everyone(),
        OpenTarget::Command(launch) => start(&[Watched::Thread(launch.parent_tid)]),
        OpenTarget::Cgroup { directory, .. } => {
            start(&[Watched::Cgroup(directory.as_fd())]).or_else(|_| everyone())
        }
        OpenTarget::Processes(_) => {
            let threads = bpf.target_threads()?;
            let threads = Vec::from_iter(threads.iter().map(|it| Watched::Thread(it.tid)));
            // A thread needs a descriptor per CPU, and as many again to follow its mappings.
            let needed = (threads.len() * plan.opened[0].cpus.len()) as u64;
            match needed > descriptors::limit() / 4 {
                true => everyone(),
                false => start(&threads),
            }
        }
    }?;
    lock(&engine.new_cpus).sampler = Some(sampler.extender());
    Ok(sampler)
}

/// A sampler's statistics, which must be read while the BPF programs are still loaded.
pub(crate) struct SamplerStats {
    pub(crate) plan: Plan,
    report: rootward_kernel::SamplerReport,
}

impl SamplerStats {
    pub(crate) fn of(sampler: &Sampler, bpf: &Bpf) -> Self {
        Self {
            plan: sampler.plan().clone(),
            report: sampler.report(bpf),
        }
    }

    /// Adds these statistics, and any warnings about them, to the assembler's summary.
    pub(crate) fn add_to(&self, summary: &mut Summary) {
        let (plan, report) = (&self.plan, &self.report);
        let sampling = summary.sampling.get_or_insert_default();
        sampling.event = plan.spelling();
        sampling.exact_share = report.exact.map(|exact| share(exact, summary.events));
        sampling.throttled_seconds = report.throttled_ns.map(|ns| ns as f64 / 1e9);
        sampling.scheduled_share = report.scheduled_share;
        sampling.unsampled_share = report.unsampled_share;
        sampling.passed_over = report.passed_over;
        sampling.missed_ticks = report.missed_ticks;

        let warnings = &mut summary.warnings;
        warnings.extend_from_slice(&plan.warnings);
        if let Some(seconds) = sampling.throttled_seconds.filter(|&it| it > 0.0) {
            warnings.push(format!(
                "the kernel throttled the event for {seconds:.3} s, summed over the CPUs, and that \
                 time has no samples: lower -F or raise -c"
            ));
        }
        let missed = report.missed_ticks.unwrap_or(0);
        let missed_share = share(missed, missed + summary.events);
        if missed_share > NOTABLE_SHARE && missed >= NOTABLE_TICKS {
            warnings.push(format!(
                "the clock missed {missed} of the target's ticks ({:.0}%), and that time has no \
                 samples: the CPU had interrupts off, or a hypervisor had taken it away",
                missed_share * 100.0
            ));
        }
        if report.counted_nothing {
            warnings.push(format!(
                "{} opened, but counted nothing in any process. A hypervisor may offer counters \
                 that do not work: leave out -e to sample cpu-clock",
                plan.name
            ));
        }
        if report.scheduled_share < 1.0 - NOTABLE_SHARE {
            warnings.push(format!(
                "the event ran for only {:.0}% of the time, since other programs use the CPU's \
                 counters or its branch records",
                report.scheduled_share * 100.0
            ));
        }
        if let Some(share) = report.unsampled_share.filter(|&it| it > NOTABLE_SHARE) {
            warnings.push(format!(
                "no sample stands for {:.0}% of the events that were counted, so weights may be \
                 low: the kernel drops samples while another BPF program runs, and {}",
                share * 100.0,
                match plan.period() {
                    Some(_) => "a thread may end within a period",
                    None => "as it adjusts the period, which -c fixes",
                }
            ));
        }
        warnings.extend(report.lowered_limit.map(|limit| {
            format!(
                "samples took so long that the kernel lowered kernel.perf_event_max_sample_rate \
                 to {limit}, for the whole machine; {}",
                match report.restores_limit {
                    true => "rootward puts it back as it ends",
                    false => "rootward may not write it here, so set it again",
                }
            )
        }));
        if plan.has_branches() && summary.events > 0 && sampling.with_branches == 0 {
            warnings.push("the event opened, but no sample came with branch records".into());
        }
    }
}
