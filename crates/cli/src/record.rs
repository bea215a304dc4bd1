//! `record` and `trace`: from their options to files.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Args;
use rootward::{Mode, Probe, Recorder, User, printable};

use crate::following::{Following, follow};
use crate::options::{TargetChoice, Waiting, Walking};
use crate::output::Outputs;
use crate::signals::Interruptions;
use crate::viewer::Viewing;
use crate::{summary, terminal};

#[derive(Args)]
pub struct Record {
    /// What to sample, as in perf: cycles:P, cache-misses:u, page-faults, r1a8, cpu/event=0x3c/,
    /// mem:0x404040:w [default: cpu-clock]
    #[arg(short, long, conflicts_with = "waits")]
    event: Option<String>,
    /// Samples a second [default: 999]
    #[arg(short = 'F', long, value_name = "HZ")]
    frequency: Option<u32>,
    /// Take a sample once in this many events, or nanoseconds of a clock
    #[arg(short, long, value_name = "N", conflicts_with_all = ["frequency", "waits"])]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Keep each sample's hardware branch records, for `report`
    #[arg(long, conflicts_with = "waits")]
    branches: bool,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    session: Session,
}

#[derive(Args)]
pub struct Trace {
    /// uprobe:PATH:FUNCTION, usdt:PATH:PROVIDER:NAME, tracepoint:GROUP:NAME or kprobe:FUNCTION
    probe: Probe,
    #[command(flatten)]
    session: Session,
}

/// What both commands take.
#[derive(Args)]
struct Session {
    /// Write a .pb.gz, .html, .svg, .folded, .json.gz (Firefox Profiler), .pftrace (Perfetto) or
    /// .speedscope.json file, or with - folded stacks to standard output; repeatable
    #[arg(short, long, value_name = "FILE", default_values = ["rootward.pb.gz", "rootward.html"])]
    output: Vec<PathBuf>,
    /// Write the closing summary as JSON
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    #[command(flatten)]
    following: Following,
    #[command(flatten)]
    walking: Walking,
    #[command(flatten)]
    viewing: Viewing,
    #[command(flatten)]
    target: TargetChoice,
}

pub fn record(options: Record) -> anyhow::Result<ExitCode> {
    let recorder = Recorder::new().branch_records(options.branches);
    let mut recorder = options.waiting.apply(recorder);
    if let Some(event) = &options.event {
        recorder = recorder.event(event);
    }
    if let Some(hertz) = options.frequency {
        recorder = recorder.frequency(hertz);
    }
    if let Some(events) = options.count {
        recorder = recorder.period(events);
    }
    run(recorder, &options.session)
}

pub fn trace(options: Trace) -> anyhow::Result<ExitCode> {
    run(
        Recorder::new().mode(Mode::Trace(options.probe)),
        &options.session,
    )
}

fn run(recorder: Recorder, options: &Session) -> anyhow::Result<ExitCode> {
    let (interruptions, is_quiet) = (Arc::<Interruptions>::default(), options.following.quiet);
    let recorder = options.walking.apply(recorder, is_quiet, &interruptions)?;
    let user = User::behind_sudo();
    let viewer = options.viewing.prepare(&options.output, "rootward.html")?;
    let outputs = Outputs::new(&viewer.outputs, user.as_ref())?;
    let summary_file = options
        .summary
        .as_ref()
        .map(|path| outputs.beside(path, user.as_ref()));
    let summary_file = summary_file.transpose()?;

    interruptions.catch()?;
    let mut recording = recorder.start(options.target.target())?;
    let end = follow(&mut recording, &options.following, &interruptions)?;

    let (mut profile, mut summary) = recording.finish()?;
    summary.warnings.extend(viewer.embed_source(&mut profile));
    let mut written = outputs.write_recording(&profile);
    written.extend(summary_file.as_ref().map(|file| {
        file.write(|out| writeln!(out, "{:#}", serde_json::to_value(&summary)?))?;
        Ok(file.path.as_path())
    }));
    if !is_quiet {
        terminal::say(&summary::of_recording(
            &profile,
            &summary,
            options.walking.no_symbols,
        ));
        let paths = Vec::from_iter(written.iter().flatten().map(|path| path.to_string_lossy()));
        if !paths.is_empty() {
            terminal::say(&format!("\nWrote {}\n", printable(&paths.join(", "))));
        }
    }
    let status = end.conclude(&written, &interruptions);
    viewer.open(&written);
    Ok(status)
}
