//! Finds out what works on this machine, by trying it.

mod precise_events;

use std::time::{Duration, Instant};

use rootward_kernel::{Deferral, has_kprobes};
use rootward_symbols::KernelNames;
use rootward_unwind::TableCache;
use serde::Serialize;

use self::precise_events::{try_branch_samples, try_precise_events};
use crate::{Error, Mode, Recorder, Recording, Summary, Target};

const TRIAL: Duration = Duration::from_millis(200);

/// One thing that was tried.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// What was tried.
    pub name: &'static str,
    /// How it went.
    pub verdict: Verdict,
    /// What was found and, if something is missing, how to get it.
    pub detail: String,
}

/// How a check went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Verdict {
    /// It works.
    Works,
    /// Recording works without it, but gives less or costs more.
    Limited,
    /// Nothing can be recorded.
    Fails,
}

/// Finds out what works on this machine. It records the calling process for a moment, and no other.
pub fn diagnose(recorder: &Recorder) -> Vec<Check> {
    let release = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    let mut checks = vec![check("kernel", Ok(format!("Linux {release}")))];
    let mut verified = Vec::new();
    let mut record = |mode, checks: &mut Vec<Check>| {
        let recorder = recorder
            .clone()
            .naming(None)
            .mode(mode)
            .engine(crate::Engine::Bpf);
        let recording = recorder.start(Target::Processes(vec![std::process::id()]))?;
        verified.extend(recording.bpf().map(|it| it.most_verified_instructions()));
        checks.extend([mapping_lookup(&recording), absent_pages(), kernel_probes()]);
        let begun = Instant::now();
        while begun.elapsed() < TRIAL {}
        recording.finish()
    };
    // Recording waits needs more kernel features than sampling, so fall back to sampling alone.
    let summary = record(Mode::Wall, &mut checks).or_else(|error| {
        let sampled = record(Mode::Cpu, &mut checks)?;
        checks.push(check("waits", Err(error.to_string())));
        Ok::<_, Error>(sampled)
    });
    checks.push(match summary {
        Ok((_, summary)) => sampling(&summary),
        Err(error) => Check {
            verdict: Verdict::Fails,
            ..check("recording", Err(error.to_string()))
        },
    });
    if checks.iter().all(|check| check.verdict != Verdict::Fails) {
        checks.push(check(
            "precise events",
            try_precise_events(recorder, &mut verified),
        ));
        checks.push(check("branch samples", try_branch_samples(recorder)));
    }
    checks.splice(1..1, programs(&verified));
    let kernel_names = KernelNames::load().advice();
    checks.push(check(
        "kernel names",
        kernel_names.map_or(Ok("from /proc/kallsyms".into()), Err),
    ));
    checks.push(check("branch history", rootward_branches::diagnose()));
    checks.push(cache(recorder));
    checks
}

fn check(name: &'static str, finding: Result<String, String>) -> Check {
    let (verdict, detail) = match finding {
        Ok(detail) => (Verdict::Works, detail),
        Err(detail) => (Verdict::Limited, detail),
    };
    Check {
        name,
        verdict,
        detail,
    }
}

fn programs(verified: &[u32]) -> Option<Check> {
    let largest = verified.iter().max()?;
    let found = format!("loaded; the largest took {largest} verified instructions");
    Some(check("BPF programs", Ok(found)))
}

fn mapping_lookup(recording: &Recording) -> Check {
    let finding = match recording.bpf().is_some_and(|it| it.finds_mappings()) {
        true => Ok("BPF reads each process's own mappings".into()),
        false => {
            Err("it failed its self-test, so every walk is a snapshot: report this kernel".into())
        }
    };
    check("mapping lookup", finding)
}

fn absent_pages() -> Check {
    let finding = match Deferral::best() {
        Deferral::TaskWork => Ok("brought in by task work, before the thread goes on".into()),
        Deferral::SyscallExit => Err(
            "brought in at syscall exit, and cut if the thread may have changed its \
             stack by then; this kernel has no task work that atomic hooks can rely on"
                .into(),
        ),
        Deferral::None => Err(
            "brought in for uprobes only, and other stacks are cut there; \
             Linux 6.18 and later can do it everywhere, without PREEMPT_RT"
                .into(),
        ),
    };
    check("absent pages", finding)
}

fn kernel_probes() -> Check {
    let finding = match has_kprobes() {
        true => Ok("by kprobe".into()),
        false => Err(
            "no kprobes (CONFIG_KPROBES), so `trace kprobe:` needs the kernel to accept fentry"
                .into(),
        ),
    };
    check("kernel probes", finding)
}

fn sampling(summary: &Summary) -> Check {
    let found = format!(
        "{} samples and waits of rootward itself, {:.1}% with whole stacks",
        summary.events,
        summary.whole_share * 100.0
    );
    let verdict = match summary.whole_share {
        0.9.. => Verdict::Works,
        0.0 => Verdict::Fails,
        _ => Verdict::Limited,
    };
    Check {
        verdict,
        ..check("recording", Ok(found))
    }
}

fn cache(recorder: &Recorder) -> Check {
    let finding = match &recorder.options.cache_dir {
        Some(path) if TableCache::new(Some(path.clone())).is_on_disk() => {
            Ok(path.display().to_string())
        }
        Some(path) => Err(format!(
            "{} cannot be made, or others could change it, so tables are built anew each time: \
             set ROOTWARD_CACHE_DIR to a directory that only you can write to",
            path.display()
        )),
        None => Err("none, so tables are built anew each time: set ROOTWARD_CACHE_DIR".into()),
    };
    check("table cache", finding)
}
