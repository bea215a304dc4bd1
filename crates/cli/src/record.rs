//! `record` and `trace`: from their options to files.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use rootward::{Mode, Probe, Recorder, User, printable};

use crate::following::{Following, follow};
use crate::options::{Sourcing, TargetChoice, Waiting, Walking};
use crate::output::Outputs;
use crate::signals::Interruptions;
use crate::viewer::Viewing;
use crate::{summary, terminal, times};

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
    /// Record allocations in place of time: by whom, and what was never freed
    #[arg(long, conflicts_with_all = ["waits", "event", "frequency", "count", "branches"])]
    heap: bool,
    /// The mean bytes between sampled allocations, or 0 for all [default: 512KiB]
    #[arg(long, value_name = "SIZE", value_parser = size, requires = "heap")]
    heap_interval: Option<u64>,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    sourcing: Sourcing,
    #[command(flatten)]
    session: Session,
}

#[derive(Args)]
pub struct Trace {
    /// uprobe:PATH:FUNCTION, usdt:PATH:PROVIDER:NAME, tracepoint:GROUP:NAME or kprobe:FUNCTION.
    /// Several may follow one another, and a name may hold * and ?
    probe: Probe,
    /// The probes after the first: see `with_probes_marked`.
    #[arg(long = "probe", hide = true)]
    more_probes: Vec<Probe>,
    /// Count only the hits for which this holds, as in 'args.fd == 2 && arg2 > 4096'
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Weigh each hit by this value, as in arg2
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true, conflicts_with_all = ["latency", "slower"])]
    weight: Option<String>,
    /// Label each hit by this value, as in retval or 'str(arg0)'
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    by: Option<String>,
    /// Weigh each call by the time until it returns
    #[arg(long)]
    latency: bool,
    /// Keep only the calls that take at least this long, such as 5ms; implies --latency
    #[arg(long, value_name = "TIME", value_parser = times::with_unit)]
    slower: Option<Duration>,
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
    /// Add to the closing summary how the stacks were taken
    #[arg(short, long, conflicts_with = "quiet")]
    verbose: bool,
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
    let mut recorder = options.waiting.apply(options.sourcing.apply(recorder));
    if let Some(event) = &options.event {
        recorder = recorder.event(event);
    }
    if let Some(hertz) = options.frequency {
        recorder = recorder.frequency(hertz);
    }
    if let Some(events) = options.count {
        recorder = recorder.period(events);
    }
    if options.heap {
        recorder = recorder.mode(Mode::Heap);
    }
    let recorder = options
        .heap_interval
        .into_iter()
        .fold(recorder, Recorder::heap_interval);
    run(recorder, &options.session, None)
}

pub fn trace(options: Trace) -> anyhow::Result<ExitCode> {
    let recorder = Recorder::new().mode(Mode::Trace(options.probe));
    let mut recorder = options
        .more_probes
        .into_iter()
        .fold(recorder, Recorder::probe);
    let setters: [(_, _, fn(_, _) -> _); 3] = [
        ("--where", &options.filter, Recorder::filter),
        ("--weight", &options.weight, Recorder::weight),
        ("--by", &options.by, Recorder::label_by),
    ];
    for (flag, text, set) in setters {
        if let Some(text) = text {
            recorder = set(recorder, text.parse().context(flag)?);
        }
    }
    let shortest = options.slower.or(options.latency.then_some(Duration::ZERO));
    let recorder = shortest.into_iter().fold(recorder, Recorder::latency);
    run(
        recorder,
        &options.session,
        options.by.as_deref().map(str::trim),
    )
}

/// Makes options of the probes that follow `trace`'s first. A command may come there too, without
/// `--`, and clap would take the second probe for it.
pub fn with_probes_marked(words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut words = Vec::from_iter(words);
    let is_probe = |word: &OsString| {
        let kind = word.to_str().and_then(|it| it.split_once(':'));
        kind.is_some_and(|(kind, _)| {
            !kind.is_empty() && kind.bytes().all(|it| it.is_ascii_alphabetic())
        })
    };
    if words.get(1).is_some_and(|verb| verb == "trace") {
        let own = words.iter_mut().take_while(|word| *word != "--");
        let rest = own
            .skip_while(|word| !is_probe(word) || word.to_string_lossy().parse::<Probe>().is_err());
        for word in rest.skip(1).take_while(|word| is_probe(word)) {
            *word = OsString::from_iter(["--probe=".as_ref(), word.as_os_str()]);
        }
    }
    words
}

fn size(text: &str) -> Result<u64, &'static str> {
    let parsed = parse_size::Config::new().with_binary().parse_size(text);
    parsed.map_err(|_| "give a size such as 512KiB, 4096 or 0")
}

fn run(recorder: Recorder, options: &Session, by: Option<&str>) -> anyhow::Result<ExitCode> {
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
    if let Some(line) = recording.fallback().filter(|_| !is_quiet) {
        terminal::say(&format!("rootward: {line}\n"));
    }
    let end = follow(&mut recording, &options.following, &interruptions)?;

    let (mut profile, mut summary) = recording.finish()?;
    summary.warnings.extend(viewer.embed_source(&mut profile));
    let mut written = outputs.write_recording(&profile);
    written.extend(summary_file.as_ref().map(|file| {
        file.write(|out| writeln!(out, "{:#}", serde_json::to_value(&summary)?))?;
        Ok(file.path.as_path())
    }));
    if !is_quiet {
        let wanted = summary::Wanted {
            by,
            is_unnamed_on_purpose: options.walking.no_symbols,
            is_verbose: options.verbose,
        };
        terminal::say(&summary::of_recording(&profile.into(), &summary, &wanted));
        let paths = Vec::from_iter(written.iter().flatten().map(|path| path.to_string_lossy()));
        if !paths.is_empty() {
            terminal::say(&format!("\nWrote {}\n", printable(&paths.join(", "))));
        }
    }
    let status = end.conclude(&written, &interruptions);
    viewer.open(&written);
    Ok(status)
}
