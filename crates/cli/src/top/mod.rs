//! `top`: flushes a recording every second, and shows the last few.

mod history;
mod rows;
mod screen;
mod state;

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::Args;
use rootward::{Progress, Recorder, Recording, Target, User, printable};
use rootward_profile::Profile;

use self::history::History;
use self::rows::{Listing, Scope};
use self::screen::Screen;
use crate::following::{Following, UnderWay, follow};
use crate::options::{Sourcing, TargetChoice, Waiting, Walking, row_limit};
use crate::output::Outputs;
use crate::signals::Interruptions;
use crate::{terminal, times};

const REFRESH: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Options {
    /// Samples a second [default: 199]
    #[arg(short = 'F', long, value_name = "HZ")]
    frequency: Option<u32>,
    /// How much of the past the table covers
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = times::positive)]
    window: Duration,
    /// Where the key s saves the profile so far, in any format that `record` writes; repeatable
    #[arg(short, long, value_name = "FILE", default_value = "rootward-top.pb.gz")]
    output: Vec<PathBuf>,
    /// How many functions to print each second to a pipe; 0 for all
    #[arg(short = 'n', long, value_name = "N", default_value = "10", value_parser = row_limit)]
    limit: usize,
    /// Stop after this long, such as 30s or 2m [default: when the target ends, or at q or Ctrl-C]
    #[arg(short, long, value_name = "TIME", value_parser = times::positive)]
    duration: Option<Duration>,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    sourcing: Sourcing,
    #[command(flatten)]
    walking: Walking,
    #[command(flatten)]
    target: TargetChoice,
}

struct Top<'a> {
    recording: Recording,
    options: &'a Options,
    history: Arc<Mutex<History>>,
    /// `None` if lines are printed instead.
    screen: Option<Screen>,
    next_flush: Instant,
    /// The user has quit, or the pipe has closed.
    has_left: bool,
    interruptions: Arc<Interruptions>,
}

/// The file that a command's output goes to. However we end, dropping it tells the user of it.
struct Log {
    path: PathBuf,
    /// The command has ended.
    is_complete: bool,
}

impl Drop for Log {
    fn drop(&mut self) {
        if self.is_complete && self.path.metadata().is_ok_and(|it| it.len() == 0) {
            let _ = std::fs::remove_file(&self.path);
        } else {
            terminal::say(&format!(
                "The command's output is in {}\n",
                self.path.display()
            ));
        }
    }
}

pub fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let interruptions = Arc::<Interruptions>::default();
    let recorder = Recorder::new()
        .continuous(true)
        .times(true)
        .frequency(options.frequency.unwrap_or(199));
    let recorder = options.walking.apply(
        options.waiting.apply(options.sourcing.apply(recorder)),
        true,
        &interruptions,
    )?;
    for path in &options.output {
        rootward::Format::of_path(path)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let is_terminal =
        io::stdout().is_terminal() && io::stdin().is_terminal() && !terminal::is_dumb();
    let mut target = options.target.target();
    let log = match &mut target {
        Target::Command(command) if is_terminal => Some(divert(command)?),
        _ => None,
    };

    interruptions.catch()?;
    let recording = recorder.start(target)?;
    if let Some(line) = recording.fallback() {
        terminal::say(&format!("rootward: {line}\n"));
    }
    let mut log = log
        .map(tempfile::NamedTempFile::keep)
        .transpose()?
        .map(|(_, path)| Log {
            path,
            is_complete: false,
        });
    let history = Arc::new(Mutex::new(History::new(options.window)));
    let screen = is_terminal.then(|| Screen::open(history.clone(), options.output.clone()));
    let mut top = Top {
        screen: screen.transpose().context("cannot use the terminal")?,
        recording,
        options,
        history,
        next_flush: Instant::now() + REFRESH,
        has_left: false,
        interruptions: interruptions.clone(),
    };
    let following = Following {
        duration: options.duration,
        quiet: true,
    };
    let end = follow(&mut top, &following, &interruptions)?;

    drop(top.screen);
    if let Some(log) = &mut log {
        log.is_complete = top.recording.command_status().is_some();
    }
    let (profile, summary) = top.recording.finish()?;
    let window = history::lock(&top.history).add(profile.into(), summary.warnings);
    let _ = io::stdout().write_all(lines(&window, options.limit).as_bytes());
    terminal::say(&crate::summary::warnings(
        &history::lock(&top.history).warnings,
    ));
    Ok(end.conclude::<()>(&[], &interruptions))
}

/// The command must not draw on our screen or take our keys.
fn divert(command: &mut std::process::Command) -> anyhow::Result<tempfile::NamedTempFile> {
    let log = tempfile::Builder::new()
        .prefix("rootward-top-")
        .suffix(".log")
        .tempfile();
    let log = log.context("cannot make a file for the command's output")?;
    if let Some(user) = User::behind_sudo() {
        std::os::unix::fs::fchown(log.as_file(), Some(user.uid()), Some(user.gid()))?;
    }
    let copy = || log.as_file().try_clone().map(<Stdio as From<File>>::from);
    command.stdin(Stdio::null()).stdout(copy()?).stderr(copy()?);
    Ok(log)
}

/// Writes the profile so far, and says how that went.
fn save(history: &Mutex<History>, paths: &[PathBuf]) -> String {
    let Some(profile) = history::lock(history).all().map(Into::into) else {
        return "Nothing is recorded yet".into();
    };
    let saved = Outputs::new(paths, User::behind_sudo().as_ref()).and_then(|outputs| {
        let written = outputs.write(&profile).into_iter();
        written
            .map(|it| Ok(it?.display().to_string()))
            .collect::<anyhow::Result<Vec<_>>>()
    });
    saved.map_or_else(
        |error| format!("{error:#}"),
        |paths| format!("Wrote {}", paths.join(", ")),
    )
}

/// The heaviest functions as plain text, with an empty line after them.
fn lines(window: &Profile, limit: usize) -> String {
    let listing = Listing::of_functions(window, &Scope::All);
    let rows = listing.rows.iter().take(limit).map(|row| {
        let [own, total] = [row.own, row.total].map(|it| listing.share(it));
        format!(
            "{own:>8} {total:>8}  {}  {}\n",
            printable(&row.name),
            printable(&row.place)
        )
    });
    let (heading, rows) = (rows::heading(window), String::from_iter(rows));
    format!(
        "{heading}\n{:>8} {:>8}  Function\n{rows}\n",
        "Self", "Total"
    )
}

impl UnderWay for Top<'_> {
    fn wait(&mut self, timeout: Duration) -> Result<bool, rootward::Error> {
        if self.interruptions.signal().is_none() {
            self.refresh()?;
        }
        self.recording.wait(Some(timeout))
    }

    fn progress(&self) -> Progress {
        self.recording.progress()
    }

    fn command(&self) -> (Option<u32>, Option<ExitStatus>) {
        self.recording.command()
    }

    fn is_dismissed(&self) -> bool {
        self.has_left
    }
}

impl Top<'_> {
    fn refresh(&mut self) -> Result<(), rootward::Error> {
        self.has_left |= self.screen.as_ref().is_some_and(Screen::is_closed);
        if self.has_left || Instant::now() < self.next_flush {
            return Ok(());
        }
        self.next_flush = Instant::now() + REFRESH;
        let (profile, summary) = self.recording.cut()?;
        let window = history::lock(&self.history).add(profile.into(), summary.warnings);
        match &self.screen {
            Some(screen) => screen.show(window),
            None => {
                let text = lines(&window, self.options.limit);
                self.has_left = io::stdout().write_all(text.as_bytes()).is_err();
            }
        }
        Ok(())
    }
}
