//! Waits for the end of a recording, and derives our exit status from its command's.

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use clap::Args;
use rootward::{BranchTrace, Error, Progress, Recording};

use crate::signals::Interruptions;
use crate::{terminal, times};

/// How soon a signal is heeded.
const TICK: Duration = Duration::from_millis(100);
/// Ctrl-C reaches the command too. If it exits within this long, we exit with its status.
const GRACE: Duration = Duration::from_millis(500);

/// A running recording or branch trace.
pub trait UnderWay {
    fn wait(&mut self, timeout: Duration) -> Result<bool, Error>;
    fn progress(&self) -> Progress;
    /// The process ID and the status of a command.
    fn command(&self) -> (Option<u32>, Option<ExitStatus>);
    /// Whether the user has asked for its end, other than by a signal.
    fn is_dismissed(&self) -> bool {
        false
    }
}

macro_rules! under_way {
    ($($kind:ty),*) => {$(
        impl UnderWay for $kind {
            fn wait(&mut self, timeout: Duration) -> Result<bool, Error> {
                self.wait(Some(timeout))
            }
            fn progress(&self) -> Progress {
                self.progress()
            }
            fn command(&self) -> (Option<u32>, Option<ExitStatus>) {
                (self.command_pid(), self.command_status())
            }
        }
    )*};
}
under_way!(Recording, BranchTrace);

/// What had become of a command when the recording ended.
pub struct End {
    status: Option<ExitStatus>,
    left_running: Option<u32>,
    _first_to_go: FirstToGo,
}

/// While this lives, the OOM killer picks us before any service. Children would inherit the score,
/// so none may be started meanwhile.
struct FirstToGo(Vec<u8>);

impl FirstToGo {
    const SCORE: &str = "/proc/self/oom_score_adj";

    fn volunteer() -> Self {
        let before = std::fs::read(Self::SCORE).unwrap_or_default();
        let _ = std::fs::write(Self::SCORE, "1000");
        Self(before)
    }
}

impl Drop for FirstToGo {
    fn drop(&mut self) {
        let _ = std::fs::write(Self::SCORE, &self.0);
    }
}

/// How long a recording runs, and how much it says.
#[derive(Args)]
pub struct Following {
    /// Stop after this long, such as 30s or 2m [default: when the target ends, or at Ctrl-C]
    #[arg(short, long, value_name = "TIME", value_parser = times::positive)]
    pub duration: Option<Duration>,
    /// Print no progress and no summary
    #[arg(short, long)]
    pub quiet: bool,
}

/// Waits until the target ends, the time is up or a signal comes.
pub fn follow(
    recording: &mut dyn UnderWay,
    options: &Following,
    interruptions: &Interruptions,
) -> anyhow::Result<End> {
    let (limit, is_quiet) = (options.duration, options.quiet);
    if recording.command().0.is_none() && limit.is_none() && !is_quiet {
        terminal::say("rootward: recording; Ctrl-C stops\n");
    }
    let first_to_go = FirstToGo::volunteer();
    let mut shown_second = 0;
    let ended = loop {
        if interruptions.signal().is_some() {
            break recording.command().0.is_some() && recording.wait(GRACE)?;
        }
        let progress = recording.progress();
        let left = limit.map_or(TICK, |limit| limit.saturating_sub(progress.elapsed));
        let second = progress.elapsed.as_secs();
        if second > shown_second && !is_quiet {
            terminal::show_status(&format!("rootward: {second} s, {} events", progress.events));
            shown_second = second;
        }
        let ended = recording.wait(left.min(TICK))?;
        if ended || left.is_zero() || recording.is_dismissed() {
            break ended;
        }
    };
    interruptions.begin_finishing();
    let (pid, status) = recording.command();
    Ok(End {
        status,
        left_running: pid.filter(|_| !ended),
        _first_to_go: first_to_go,
    })
}

impl End {
    /// Tells of a command that still runs and of outputs that failed, and gives our exit status.
    pub fn conclude<T>(
        self,
        written: &[anyhow::Result<T>],
        interruptions: &Interruptions,
    ) -> ExitCode {
        if let Some(pid) = self.left_running {
            terminal::say(&format!(
                "The command is still running, as process {pid}.\n"
            ));
        }
        let has_failed = terminal::complain_of_failures(written);
        // If a signal stopped us while the command still ran, exit with 128 plus that signal.
        let left_by = self.left_running.and(interruptions.signal());
        match self
            .status
            .or(left_by.map(ExitStatus::from_raw))
            .map_or(0, exit_code)
        {
            0 if has_failed => ExitCode::FAILURE,
            code => code.into(),
        }
    }
}

pub fn exit_code(status: ExitStatus) -> u8 {
    status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .unwrap_or(1) as u8
}
