//! The thread that reads hits, and takes the probes out while they cost too much.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rootward_core::Error;
use rootward_kernel::branches::abi::AFTER_RETURN;
use rootward_kernel::branches::{BranchProbes, BranchPrograms, BranchRecord, ProbePlace};

use super::BranchSource;
use super::follow::Follower;
use super::hardware::Snapshots;
use super::paths::Paths;
use super::plan::Plan;
use super::text::Text;

/// How often an idle ring is polled. It holds 180,000 hits, far more than a CPU makes in this time.
const TICK: Duration = Duration::from_millis(10);

pub(super) struct Watcher {
    pub(super) programs: BranchPrograms,
    pub(super) probes: Option<BranchProbes>,
    /// Where the probes go back after a pause.
    pub(super) places: Vec<ProbePlace>,
    pub(super) plan: Plan,
    pub(super) text: Box<dyn Text>,
    pub(super) source: BranchSource,
    pub(super) hit_rate_limit: u32,
    /// How many calls have matched.
    pub(super) progress: Arc<AtomicU64>,
}

/// What a watcher saw.
pub(super) struct Findings {
    pub(super) paths: Paths,
    pub(super) text: Box<dyn Text>,
    pub(super) warnings: Vec<String>,
}

impl Watcher {
    /// Works until the other end of `stop` is dropped.
    pub(super) fn run(mut self, mut paths: Paths, stop: &Receiver<()>) -> Result<Findings, Error> {
        let hears_returns = self.places.iter().any(|place| place.site == AFTER_RETURN);
        let mut follower = Follower::new(&self.plan, hears_returns);
        let mut snapshots = Snapshots::new(&self.plan, &*self.text);
        let ring = self.programs.ring(|record| {
            match record {
                BranchRecord::Hit(hit) => follower.hear(hit, &mut paths),
                BranchRecord::Snapshot(snapshot) => snapshots.hear(snapshot, &mut paths),
            }
            self.progress.store(paths.matched, Relaxed);
        })?;

        let (mut budget, mut warnings) = (Budget::new(self.hit_rate_limit), Vec::new());
        let mut pause = Duration::ZERO;
        while stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            pause = if ring.read_some() {
                Duration::ZERO
            } else {
                TICK
            };
            budget.spend(self.programs.state().hits, self.probes.is_none());
            if budget.left < 0.0 && self.probes.is_some() {
                self.programs.switch(false);
                self.probes = None;
            } else if budget.is_full() && self.probes.is_none() {
                let probes = self.probes.insert(BranchProbes::default());
                match probes.add(&self.programs, &self.places) {
                    Ok(_) => self.programs.switch(true),
                    Err(error) => {
                        warnings.push(format!("the probes could not be put back: {error}"));
                        break;
                    }
                }
            }
        }
        budget.spend(self.programs.state().hits, self.probes.is_none());
        self.programs.switch(false);
        drop(self.probes);
        while ring.read_some() {}
        drop(ring);

        let state = self.programs.state();
        paths.unfinished += follower.open_calls() as u64;
        if self.source == BranchSource::Hardware {
            paths.returns = state.returns.saturating_sub(paths.tail_calls);
        }
        warnings.extend(budget.warning());
        warnings.extend((state.lost > 0).then(|| {
            format!(
                "{} hits were lost, and with them the calls under way",
                state.lost
            )
        }));
        let text = self.text;
        Ok(Findings {
            paths,
            text,
            warnings,
        })
    }
}

/// A token bucket of probe hits. It fills at the allowed rate, up to a second's worth.
struct Budget {
    rate: f64,
    left: f64,
    hits: u64,
    checked: Instant,
    paused: Duration,
}

impl Budget {
    fn new(rate: u32) -> Self {
        Self {
            rate: rate.into(),
            left: rate.into(),
            hits: 0,
            checked: Instant::now(),
            paused: Duration::ZERO,
        }
    }

    fn spend(&mut self, hits_so_far: u64, was_paused: bool) {
        let passed = std::mem::replace(&mut self.checked, Instant::now()).elapsed();
        let spent = hits_so_far - std::mem::replace(&mut self.hits, hits_so_far);
        self.left = (self.left + passed.as_secs_f64() * self.rate - spent as f64).min(self.rate);
        self.paused += passed * u32::from(was_paused);
    }

    fn is_full(&self) -> bool {
        self.left >= self.rate
    }

    fn warning(&self) -> Option<String> {
        (!self.paused.is_zero()).then(|| {
            format!(
                "the probes were hit over {} times a second, so they were taken out for {:.1} s, and \
                 the calls of that time are not counted: lower --depth, or raise --max-rate",
                self.rate,
                self.paused.as_secs_f64()
            )
        })
    }
}
