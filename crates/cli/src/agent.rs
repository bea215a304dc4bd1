//! `agent`: continuous profiling.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use clap::Args;
use rootward::{Mode, Recorder, Target, printable};
use rootward_agent::{Agent, Export, Storage};

use crate::following::exit_code;
use crate::options::{TargetChoice, Waiting, Walking};
use crate::signals::Interruptions;
use crate::{terminal, times};

const DEFAULT_FOLDER: &str = "rootward-profiles";

#[derive(Args)]
pub struct Options {
    /// How long each profile runs
    #[arg(long, value_name = "TIME", value_parser = interval, default_value = "60s")]
    interval: Duration,
    /// Stop after this long [default: when the target ends, or at a signal]
    #[arg(short, long, value_name = "TIME", value_parser = times::positive)]
    duration: Option<Duration>,
    /// Samples a second
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 19)]
    frequency: u32,
    /// Write a pprof file for each interval here [default without --otlp: rootward-profiles]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Past this size, the oldest of those files go
    #[arg(long, value_name = "SIZE", value_parser = size, default_value = "1GB")]
    dir_limit: u64,
    /// Send profiles to this OTLP/HTTP receiver; with no URL, to OTEL_EXPORTER_OTLP_ENDPOINT
    #[arg(long, value_name = "URL")]
    otlp: Option<Option<String>>,
    /// Where profiles wait for the receiver
    #[arg(
        long,
        value_name = "DIR",
        default_value = "rootward-spool",
        requires = "otlp"
    )]
    spool: PathBuf,
    /// Past this size, the oldest that wait are dropped, and counted
    #[arg(long, value_name = "SIZE", value_parser = size, default_value = "256MB")]
    #[arg(requires = "otlp")]
    spool_limit: u64,
    /// Serve Prometheus metrics on this port, of 127.0.0.1 unless an address is given
    #[arg(long, value_name = "[ADDRESS:]PORT", value_parser = address)]
    metrics: Option<SocketAddr>,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    walking: Walking,
    #[command(flatten)]
    target: TargetChoice,
}

pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let interruptions = Arc::<Interruptions>::default();
    let recorder = Recorder::new()
        .continuous(true)
        .frequency(options.frequency);
    let recorder = match options.waiting.mode() {
        // Use the timer: back ends expect time, and hardware counters stay free for other tools.
        Mode::Cpu => recorder.event("cpu-clock"),
        _ => options.waiting.apply(recorder),
    };
    let recorder = options.walking.apply(recorder, true, &interruptions)?;
    let default_folder = options.otlp.is_none().then(|| DEFAULT_FOLDER.into());
    let agent = Agent::new(rootward_agent::Options {
        interval: options.interval,
        folder: options.dir.or(default_folder).map(|path| Storage {
            path,
            limit: options.dir_limit,
        }),
        export: options.otlp.map(|url| Export {
            url,
            spool: Storage {
                path: options.spool,
                limit: options.spool_limit,
            },
        }),
        metrics: options.metrics,
        log,
    })?;

    interruptions.catch()?;
    let target = options.target.target();
    let is_cgroup = matches!(target, Target::Cgroup(_));
    let recording = recorder.start(target)?;
    let command = recording.command_pid();
    log(&format!(
        "profiling in intervals of {}",
        humantime::format_duration(options.interval)
    ));
    let begun = Instant::now();
    let is_time_up = || {
        options
            .duration
            .is_some_and(|limit| begun.elapsed() >= limit)
    };
    let ending = agent.run(recording, || {
        interruptions.signal().is_some() || is_time_up()
    })?;
    if ending.target_ended && is_cgroup {
        // A restarted service gets a new cgroup, so fail and let a supervisor restart us too.
        bail!("the cgroup was removed; start the agent again when it is back, or give its parent");
    }
    if let Some(pid) = command.filter(|_| !ending.target_ended) {
        log(&format!("the command is left running, as process {pid}"));
    }
    Ok(ending.command_status.map_or(0, exit_code).into())
}

fn log(text: &str) {
    terminal::say(&format!("rootward: {}\n", printable(text)));
}

fn interval(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(250)..=Duration::from_secs(3600);
    let time = Some(times::positive(text)?).filter(|time| allowed.contains(time));
    time.ok_or_else(|| "it must be from 250ms to 1h".into())
}

fn size(text: &str) -> Result<u64, String> {
    let size = parse_size::parse_size(text)
        .ok()
        .filter(|&size| size >= 4096);
    size.ok_or_else(|| "give a size of 4KiB or more, such as 500MB or 2GiB".into())
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let port = text.trim_start_matches("localhost").trim_start_matches(':');
    let on_loopback = port.parse().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    (on_loopback.or_else(|_| text.parse()))
        .map_err(|_| "give a port, or an address and a port such as 0.0.0.0:9464".into())
}
