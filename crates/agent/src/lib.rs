//! Continuous profiling: intervals, their folder, and OTLP export. Internal to rootward.

mod arch;
mod folder;
#[cfg(fuzzing)]
pub mod fuzzing;
mod health;
mod interval;
mod metrics;
mod otlp;
mod sender;
mod spool;
mod tally;
mod turns;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Context;
use rootward::{Profile, Progress, Recording, Summary};
use rootward_profile::Format;

use crate::folder::Folder;
use crate::health::Health;
use crate::interval::{Finished, Interval};
use crate::otlp::{Client, Origin, Variables};
use crate::sender::Sender;
use crate::spool::Spool;

/// How soon a request to stop is heeded.
const TICK: Duration = Duration::from_millis(250);
/// The recording is flushed at least this often, however long an interval is, since that releases
/// memory. The profile from one flush is a slice.
const SLICE: Duration = Duration::from_secs(10);
/// It is flushed sooner once it has gained this many files, or stacks, since the last flush.
const MORE_FILES: usize = 256;
const MORE_STACKS: usize = 20_000;
/// How long the spool is given to drain at the end.
const FLUSH_LIMIT: Duration = Duration::from_secs(5);

/// Reports an error that does not stop the agent.
pub type Log = fn(&str);

/// What an agent does with its profiles.
pub struct Options {
    /// How long each profile runs.
    pub interval: Duration,
    /// Where pprof files go.
    pub folder: Option<Storage>,
    /// Where profiles are sent.
    pub export: Option<Export>,
    /// Where metrics are served.
    pub metrics: Option<SocketAddr>,
    /// Where errors and warnings are logged.
    pub log: Log,
}

/// A folder, and the most bytes to keep in it.
pub struct Storage {
    /// It is made if need be.
    pub path: PathBuf,
    /// Past this, the oldest files go. The newest always stays.
    pub limit: u64,
}

/// An OTLP receiver.
pub struct Export {
    /// The receiver's URL. If `None`, the `OTEL_*` variables must give one.
    pub url: Option<String>,
    /// Where profiles wait until the receiver has taken them.
    pub spool: Storage,
}

/// How a run ended.
pub struct Ending {
    /// The status of a command that has ended.
    pub command_status: Option<ExitStatus>,
    /// Whether the run stopped because the target ended.
    pub target_ended: bool,
}

/// A continuous profiler's outputs, checked and ready for use.
pub struct Agent {
    interval: Duration,
    folder: Option<Folder>,
    export: Option<(Origin, Sender)>,
    health: Arc<Mutex<Health>>,
    log: Log,
}

impl Agent {
    /// Checks the options and opens the outputs, so that mistakes show before recording starts. It
    /// also starts to send what an earlier run left in the spool.
    pub fn new(options: Options) -> anyhow::Result<Self> {
        let (log, variables) = (options.log, Variables::of_process());
        let export = options.export.map(|export| {
            let client = Client::new(export.url.as_deref(), &variables)?;
            anyhow::Ok((
                Origin::new(&variables)?,
                client,
                Spool::open(&export.spool)?,
            ))
        });
        let export = export.transpose()?;
        let folder = options.folder.map(|it| Folder::open(&it, ".pb.gz", false));
        let folder = folder.transpose()?;
        let health = Arc::<Mutex<Health>>::default();
        let listener = options.metrics.map(metrics::listen).transpose()?;
        let export = export.map(|(origin, client, spool)| {
            log(&format!("sending to {}", client.shown_url()));
            anyhow::Ok((origin, Sender::start(client, spool, log)?))
        });
        let export = export.transpose()?;
        if let Some(listener) = listener {
            log(&format!(
                "metrics are at http://{}/metrics",
                listener.local_addr()?
            ));
            let (health, sender) = (health.clone(), export.as_ref().map(|it| it.1.clone()));
            spawn("metrics", move || {
                metrics::serve(&listener, || {
                    lock(&health).text(sender.as_ref().map(Sender::state))
                });
            })?;
        }
        Ok(Self {
            interval: options.interval,
            folder,
            export,
            health,
            log,
        })
    }

    /// Splits a continuous recording into intervals until its target ends, or it is told to stop.
    pub fn run(
        mut self,
        mut recording: Recording,
        must_stop: impl Fn() -> bool,
    ) -> anyhow::Result<Ending> {
        let mut interval = Interval::default();
        let followed = self.follow(&mut recording, &mut interval, must_stop);
        let command_status = recording.command_status();
        let last = recording.finish();
        let last = last
            .map_err(Into::into)
            .and_then(|slice| self.take(slice, &mut interval));
        self.deliver(interval);
        if let Some((_, sender)) = &self.export {
            sender.flush(FLUSH_LIMIT);
        }
        last?;
        Ok(Ending {
            command_status,
            target_ended: followed?,
        })
    }

    /// Returns whether the target has ended.
    fn follow(
        &mut self,
        recording: &mut Recording,
        interval: &mut Interval,
        must_stop: impl Fn() -> bool,
    ) -> anyhow::Result<bool> {
        let slice = self.interval / self.interval.div_duration_f64(SLICE).ceil() as u32;
        let mut interval_end = Instant::now() + self.interval;
        let mut slice_end = Instant::now() + slice;
        let mut held = recording.progress();
        while !must_stop() {
            let left = slice_end.saturating_duration_since(Instant::now());
            if recording.wait(Some(left.min(TICK)))? {
                return Ok(true);
            }
            let now = Instant::now();
            if now < slice_end && !has_swollen(&held, &recording.progress()) {
                continue;
            }
            self.take(recording.cut()?, interval)?;
            held = recording.progress();
            lock(&self.health).held = Some(held);
            if now >= interval_end {
                self.deliver(std::mem::take(interval));
                // After a long stall, skip the missed intervals and do not emit a burst
                // of short ones.
                interval_end = (interval_end + self.interval).max(now + self.interval / 2);
            }
            slice_end = (now + slice).min(interval_end);
        }
        Ok(false)
    }

    fn take(
        &self,
        (profile, summary): (Profile, Summary),
        interval: &mut Interval,
    ) -> anyhow::Result<()> {
        for warning in lock(&self.health).add(&summary) {
            (self.log)(&warning);
        }
        interval.add(profile.into(), summary)
    }

    /// Queues the interval for export and then writes its file, so a file implies that
    /// it was queued.
    fn deliver(&mut self, interval: Interval) {
        let Some(finished) = interval.finish() else {
            return;
        };
        if let Some((origin, sender)) = &self.export {
            sender.queue(finished.start(), otlp::request(&finished, origin));
        }
        let stored = self.folder.as_mut().map(|folder| store(folder, &finished));
        let mut health = lock(&self.health);
        health.intervals += 1;
        if let Some(Err(error)) = stored {
            health.unwritten += 1;
            (self.log)(&format!("{error:#}"));
        }
    }
}

fn has_swollen(before: &Progress, now: &Progress) -> bool {
    let has_grown =
        now.files > before.files + MORE_FILES || now.stacks > before.stacks + MORE_STACKS;
    has_grown && now.elapsed > before.elapsed + Duration::from_secs(1)
}

fn store(folder: &mut Folder, finished: &Finished) -> anyhow::Result<()> {
    folder.restore()?;
    let mut bytes = Vec::new();
    finished.profile.write(Format::Pprof, &mut bytes)?;
    for name in folder.in_the_way_of(bytes.len(), None)? {
        folder.remove(&name)?;
    }
    folder.write(&folder.name_at(finished.start()), &bytes)
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> anyhow::Result<()> {
    let thread = std::thread::Builder::new().name(format!("rw-{name}"));
    thread
        .spawn(work)
        .map(drop)
        .context("cannot start a thread")
}

/// No lock here guards an invariant that a panic could leave broken.
fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
