//! The options that several commands share.

use std::ffi::OsString;
use std::num::ParseIntError;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use clap::builder::PossibleValuesParser;
use clap::{ArgGroup, Args};
use rootward::{
    Download, Engine, Locator, Mode, Naming, Recorder, Runtimes, Target, User, printable,
};

use crate::signals::Interruptions;
use crate::{signals, terminal, times};

/// Whether and how waits are recorded.
#[derive(Args)]
#[command(group = ArgGroup::new("waits").multiple(true))]
pub struct Waiting {
    /// Record the time that threads are blocked, in place of CPU time
    #[arg(long, group = "waits", conflicts_with_all = ["wall", "frequency"])]
    pub off_cpu: bool,
    /// Record all of each thread's time: running, waiting for a CPU, and blocked
    #[arg(long, group = "waits")]
    pub wall: bool,
    /// Add the stack that ended each wait; alone, it implies --off-cpu
    #[arg(long, group = "waits")]
    pub wakers: bool,
    /// The shortest wait that gets a stack [default: 50us]
    #[arg(long, value_name = "TIME", value_parser = times::with_unit, requires = "waits")]
    pub min_wait: Option<Duration>,
}

/// How stacks are walked and named.
#[derive(Args)]
pub struct Walking {
    /// Never bring a stack's absent pages into memory; cut the stack there instead
    #[arg(long)]
    pub no_page_in: bool,
    /// The runtimes whose own frames are shown: all that the target holds, none, or just these
    #[arg(
        long,
        value_name = "NAME[,NAME]",
        value_delimiter = ',',
        ignore_case = true
    )]
    #[arg(default_value = "auto", value_parser = runtime_names())]
    pub runtime: Vec<String>,
    /// Keep the frames of a runtime's plumbing, which only relays calls between its functions
    #[arg(long)]
    pub native: bool,
    /// Find a runtime's frames with this stack locator: BPF C source, or an object; repeatable
    #[arg(long, value_name = "FILE")]
    pub locator: Vec<PathBuf>,
    /// Under sudo, run the command as root and not as the invoking user
    #[arg(long)]
    pub as_root: bool,
    /// Store only build IDs and offsets, for `report` to name later
    #[arg(long, conflicts_with = "debug_dir", help_heading = "Names")]
    pub no_symbols: bool,
    /// Show the frames that GHC's runtime puts between Haskell functions
    #[arg(long, help_heading = "Names")]
    pub haskell_rts: bool,
    #[command(flatten)]
    pub names: Names,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
#[command(next_help_heading = "Target (threads and children are followed)")]
pub struct TargetChoice {
    /// Running processes
    #[arg(short, long, value_name = "PID[,PID]", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Everything in and under a cgroup v2 directory
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// The whole machine
    #[arg(short, long)]
    all: bool,
    /// A command to run, best given after --; rootward exits with its status
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Args)]
#[command(next_help_heading = "Names")]
pub struct Names {
    /// Also look here for debug files and programs; repeatable. DEBUGINFOD_URLS names servers to ask
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    /// The most time that debuginfod downloads may take together
    #[arg(long, value_name = "TIME", value_parser = times::positive, default_value = "90s")]
    download_time_limit: Duration,
}

#[derive(Args)]
pub struct Sourcing {
    /// How samples are taken: by BPF where that is allowed and safe, and else by perf; or by one alone
    #[arg(long, value_enum, default_value = "auto", ignore_case = true)]
    engine: EngineName,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum EngineName {
    Auto,
    Bpf,
    Perf,
}

impl Sourcing {
    pub fn apply(&self, recorder: Recorder) -> Recorder {
        recorder.engine(match self.engine {
            EngineName::Auto => Engine::Auto,
            EngineName::Bpf => Engine::Bpf,
            EngineName::Perf => Engine::Perf,
        })
    }
}

impl Waiting {
    pub fn mode(&self) -> Mode {
        match (self.wall, self.off_cpu || self.wakers) {
            (true, _) => Mode::Wall,
            (false, true) => Mode::OffCpu,
            (false, false) => Mode::Cpu,
        }
    }

    pub fn apply(&self, recorder: Recorder) -> Recorder {
        let recorder = recorder.mode(self.mode()).wakers(self.wakers);
        self.min_wait.into_iter().fold(recorder, Recorder::min_wait)
    }
}

impl Walking {
    pub fn apply(
        &self,
        mut recorder: Recorder,
        quiet: bool,
        interruptions: &Interruptions,
    ) -> anyhow::Result<Recorder> {
        recorder = recorder
            .runtimes(self.runtime.join(",").parse()?)
            .native(self.native);
        for path in &self.locator {
            recorder = recorder.locator(Locator::open(path)?);
        }
        let naming = (!self.no_symbols)
            .then(|| self.names.naming(quiet))
            .transpose()?
            .map(|naming| naming.stop_downloads_when(interruptions.is_hurried.clone()));
        Ok(recorder
            .page_in(!self.no_page_in)
            .naming(naming)
            .haskell_rts(self.haskell_rts)
            .user(User::behind_sudo().filter(|_| !self.as_root)))
    }
}

impl TargetChoice {
    pub fn target(&self) -> Target {
        if let Some((program, arguments)) = self.command.split_first() {
            let mut command = Command::new(program);
            command.args(arguments);
            signals::restore_in(&mut command);
            Target::Command(command)
        } else if let Some(path) = &self.cgroup {
            Target::Cgroup(path.clone())
        } else if self.all {
            Target::Machine
        } else {
            Target::Processes(self.pid.clone())
        }
    }
}

impl Names {
    pub fn naming(&self, quiet: bool) -> anyhow::Result<Naming> {
        let mut naming = Naming::new().download_time_limit(self.download_time_limit);
        for directory in &self.debug_dir {
            ensure!(
                directory.is_dir(),
                "--debug-dir {} is not a directory",
                directory.display()
            );
            naming = naming.debug_dir(directory);
        }
        let servers = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
        naming = servers.split_whitespace().fold(naming, Naming::debuginfod);
        Ok(if quiet {
            naming
        } else {
            naming.on_download(show_download)
        })
    }
}

fn runtime_names() -> PossibleValuesParser {
    PossibleValuesParser::new(["auto", "none"].into_iter().chain(Runtimes::names()))
}

/// The value of `-n`, where 0 stands for all.
pub fn row_limit(text: &str) -> Result<usize, ParseIntError> {
    text.parse()
        .map(|rows| if rows == 0 { usize::MAX } else { rows })
}

fn show_download(download: &Download<'_>) {
    if download.finished {
        return terminal::show_status("");
    }
    let megabytes = |bytes| format!("{:.1}", bytes as f64 / 1e6);
    terminal::show_status(&format!(
        "fetching debug info: {} of {} MB for {}",
        megabytes(download.received),
        download.total.map_or("?".into(), megabytes),
        printable(&download.path.to_string_lossy())
    ));
}
