//! Takes an allocator's uprobes out whenever they have cost the target too much, for long enough
//! to make up for it.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rootward_kernel::{AttachedProbes, Bpf, ProbePlan, UprobeFilter};

use crate::{Error, spawn};

/// The share of one CPU that the probes may take in the long run.
pub(super) const BUDGET: f64 = 0.05;
/// What they may take at a stretch, in seconds. So a short command is covered whole.
const SAVINGS: f64 = 0.25;
/// What a trap is taken to cost. The kernel single-steps most of the probed instructions, which in
/// a virtual machine takes about this long, and on bare metal less.
const TRAP_SECONDS: f64 = 8e-6;
const LOOK_EVERY: Duration = Duration::from_millis(5);

/// How much of a recording the probes were in place for.
#[derive(Default)]
pub(super) struct Coverage {
    pub(super) bursts: u64,
    pub(super) off: Duration,
    pub(super) failure: Option<Error>,
}

pub(super) struct Bursts {
    stop: Option<Sender<()>>,
    tending: Option<JoinHandle<Coverage>>,
}

impl Bursts {
    /// Attaches the probes. Unless `is_limited`, they stay.
    pub(super) fn start(
        bpf: Arc<Bpf>,
        plan: ProbePlan,
        uprobe_filter: Option<UprobeFilter>,
        is_limited: bool,
    ) -> Result<Self, Error> {
        let attach = move |bpf: &Bpf| {
            let attached = AttachedProbes::new(bpf, &plan, uprobe_filter.as_ref())?;
            bpf.switch_heap();
            Ok::<_, Error>(attached)
        };
        let (mut attached, (stop, stopped)) = (Some(attach(&bpf)?), mpsc::channel());
        let pause = if is_limited {
            LOOK_EVERY
        } else {
            Duration::MAX
        };
        let tend = move || {
            let mut coverage = Coverage {
                bursts: 1,
                ..Coverage::default()
            };
            let (mut account, mut off_since) = (Account::new(), None);
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let savings = account.update(&bpf);
                if savings < 0.0 && attached.is_some() {
                    bpf.switch_heap();
                    (off_since, attached) = (Some(Instant::now()), None);
                } else if savings >= SAVINGS / 2.0
                    && attached.is_none()
                    && coverage.failure.is_none()
                {
                    match attach(&bpf) {
                        Ok(again) => {
                            (attached, coverage.bursts) = (Some(again), coverage.bursts + 1);
                            coverage.off +=
                                off_since.take().map_or(Duration::ZERO, |it| it.elapsed());
                        }
                        Err(error) => coverage.failure = Some(error),
                    }
                }
            }
            coverage.off += off_since.map_or(Duration::ZERO, |it| it.elapsed());
            coverage
        };
        Ok(Self {
            stop: Some(stop),
            tending: Some(spawn("bursts", tend)?),
        })
    }

    /// Detaches the probes.
    pub(super) fn stop(&mut self) -> Coverage {
        self.stop = None;
        (self.tending.take().and_then(|it| it.join().ok())).unwrap_or_default()
    }
}

impl Drop for Bursts {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The seconds that the probes may still take.
struct Account {
    savings: f64,
    traps: u64,
    walks: Duration,
    at: Instant,
}

impl Account {
    fn new() -> Self {
        Self {
            savings: SAVINGS,
            traps: 0,
            walks: Duration::ZERO,
            at: Instant::now(),
        }
    }

    fn update(&mut self, bpf: &Bpf) -> f64 {
        let (totals, now) = (bpf.probe_totals(), Instant::now());
        let spent = (totals.heap_traps - self.traps) as f64 * TRAP_SECONDS
            + totals.walks.saturating_sub(self.walks).as_secs_f64();
        let earned = (now - self.at).as_secs_f64() * BUDGET;
        *self = Self {
            savings: (self.savings + earned - spent).min(SAVINGS),
            traps: totals.heap_traps,
            walks: totals.walks,
            at: now,
        };
        self.savings
    }
}
