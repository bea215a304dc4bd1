//! Setting up the tracing of branches, and ending it.

use std::process::ExitStatus;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rootward_core::internal::{Client, ClientSetup, Options, spawn};
use rootward_core::{Error, Progress, Target};

use super::condition::Filter;
use super::paths::Paths;
use super::subject::Subject;
use super::watcher::{Findings, Watcher};
use super::{BranchHistory, BranchQuery, BranchRecorder, BranchSource, naming, shadow_stacks};

/// Branches being traced. Dropping it takes the probes out, and leaves the target running.
pub struct BranchTrace {
    stop: mpsc::Sender<()>,
    watching: JoinHandle<Result<Findings, Error>>,
    _hardware: Option<BranchRecorder>,
    client: Client,
    /// Filled in as far as is known at the start.
    history: BranchHistory,
    progress: Arc<AtomicU64>,
    started: Instant,
}

impl BranchTrace {
    #[doc(hidden)]
    pub fn start(options: &Options, query: &BranchQuery, target: Target) -> Result<Self, Error> {
        let scope = shadow_stacks::Scope::of(&target);
        let setup = ClientSetup::new(options, target)?;
        let naming = options.naming.clone().unwrap_or_default();
        let mut subject = Subject::find(query, &setup, naming)?;
        let filter = Filter::new(query.condition.as_ref(), subject.return_bits)?;
        let mut hardware = subject.try_hardware(query);
        subject.check_source(query, &hardware)?;

        let mut client = setup.load(Vec::from_iter(subject.path()))?;
        subject.uprobe_filter = subject.path().and_then(|_| client.confine_uprobes());
        let mut hooked = None;
        if hardware.is_ok() {
            match subject.hook(client.bpf(), query, filter, BranchSource::Hardware) {
                Ok(watcher) => hooked = Some(watcher),
                Err(error) => hardware = Err(error),
            }
            subject.check_source(query, &hardware)?;
        }
        if hooked.is_none() && subject.file.is_some() {
            shadow_stacks::check(scope, client.bpf())?;
        }
        let hooked = match hooked {
            Some(hooked) => hooked,
            None => subject.hook(client.bpf(), query, filter, BranchSource::Software)?,
        };
        let mut history = BranchHistory::new(query, client.title().into(), hooked.source);
        history.method = subject.describe(&hooked, &hardware);
        history.warnings.append(&mut subject.warnings);
        history.warnings.extend(hooked.plan.is_cut.then(|| {
            "there are too many branches to probe, so some callees are not followed".into()
        }));

        let (progress, (stop, stopped)) = (Arc::<AtomicU64>::default(), mpsc::channel());
        hooked.programs.switch(true);
        let watcher = Watcher {
            programs: hooked.programs,
            probes: Some(hooked.probes),
            places: hooked.places,
            plan: hooked.plan,
            text: subject.text,
            source: hooked.source,
            hit_rate_limit: query.hit_rate_limit,
            progress: progress.clone(),
        };
        let watching = spawn("branches", move || {
            watcher.run(Paths::new(filter), &stopped)
        })?;
        client.start()?;
        Ok(Self {
            stop,
            watching,
            _hardware: hardware.ok().flatten(),
            client,
            history,
            progress,
            started: Instant::now(),
        })
    }

    /// As [`Recording::wait`](rootward_core::Recording::wait).
    pub fn wait(&mut self, timeout: Option<Duration>) -> Result<bool, Error> {
        self.client.wait(timeout)
    }

    /// How far it has come. Its events are the calls that met the condition.
    pub fn progress(&self) -> Progress {
        let mut progress = self.client.progress(self.started.elapsed());
        progress.events = self.progress.load(Relaxed);
        progress
    }

    /// The process ID of a [`Target::Command`].
    pub fn command_pid(&self) -> Option<u32> {
        self.client.command_pid()
    }

    /// The status of a [`Target::Command`], once [`wait`](Self::wait) has seen it end.
    pub fn command_status(&self) -> Option<ExitStatus> {
        self.client.command_status()
    }

    /// Takes the probes out, and names the paths. A target that still runs is left running.
    pub fn finish(self) -> Result<BranchHistory, Error> {
        drop(self.stop);
        let findings = self.watching.join().map_err(|_| Error::thread_failed())??;
        Ok(naming::complete(
            self.history,
            findings,
            &self.client.stop(),
        ))
    }
}
