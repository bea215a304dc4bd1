//! Runs a BPF program on an event's samples, and reports why any samples were missed.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, Weak};

use perf_event_open_sys::ioctls;

use crate::bpf::state;
use crate::error::{During, Error};
use crate::event::{Counters, Plan, Reading, ThisMachine};
use crate::perf::{self, Scope, WideScope};
use crate::rate_limit::{RATE_LIMIT, RateLimitKeeper};
use crate::throttling::Throttling;
use crate::{Bpf, Watched, lock};

/// Samples until stopped or dropped.
pub struct Sampler {
    events: Arc<Mutex<Events>>,
    /// `None` if its rings could not be allocated. Sampling works without it.
    throttling: Option<Throttling>,
    plan: Plan,
    /// Whether the program is ours, and so keeps a tally.
    is_ours: bool,
    /// The values at the start of the current interval, which reports are relative to.
    first_rate_limit: u32,
    first_totals: Totals,
    /// Declared after `events`, so that the limit is restored only once they are closed.
    rate_limit_keeper: Option<RateLimitKeeper>,
}

#[derive(Default)]
struct Events {
    /// Each event with its CPU. Those of CPUs that went offline are kept for their counts.
    open: Vec<(u32, OwnedFd)>,
    /// What to open on a CPU that comes online, and the program to run.
    wanted: Option<(WideScope, OwnedFd)>,
}

/// Extends a sampler to CPUs that come online, for as long as it samples.
pub struct SamplerExtender(Weak<Mutex<Events>>, Plan);

impl SamplerExtender {
    /// Samples on this CPU.
    pub fn revive(&self, cpu: u32) -> Result<(), Error> {
        let Some(events) = self.0.upgrade() else {
            return Ok(());
        };
        let Events { open, wanted } = &mut *lock(&events);
        if let Some((wide, program)) = wanted {
            // Old events on this CPU are normally dead. They are live if it came online just before
            // they were opened, and would then sample twice.
            disable(open.iter().filter(|(on, _)| *on == cpu));
            let new = open_on_cpus(&self.1, wide.scope(), program.as_fd(), |it| it == cpu)?;
            enable(&new)?;
            open.extend(new);
        }
        Ok(())
    }
}

/// Sums over the events and the CPUs.
#[derive(Default)]
struct Totals {
    enabled_ns: u64,
    running_ns: u64,
    throttled_ns: u64,
    counted: u64,
    /// The periods of the samples that reached the program.
    sampled: u64,
    /// An upper bound on the counts in periods that have not yet ended in a sample.
    unfinished: u64,
    exact: u64,
    passed_over: u64,
    missed_ns: u64,
}

/// How the sampling went. Unless a field says otherwise, it covers every task that the event
/// watched, not only the target.
#[derive(Clone, Debug)]
pub struct SamplerReport {
    /// How long the kernel kept the event stopped for sampling too fast, summed over the CPUs.
    pub throttled_ns: Option<u64>,
    /// The share of the time in which the event had a counter.
    pub scheduled_share: f64,
    /// The share of the event's count that no sample accounts for, if that can be known.
    pub unsampled_share: Option<f64>,
    /// How many of the target's samples the CPU marked as exact, if the event is a precise one.
    pub exact: Option<u64>,
    /// How many of the target's samples were skipped to limit overhead. Others carry their weight.
    pub passed_over: u64,
    /// How many of the target's ticks a plain clock is known to have missed.
    pub missed_ticks: Option<u64>,
    /// Whether the event ran and counted nothing, in any process.
    pub counted_nothing: bool,
    /// What the kernel has lowered `kernel.perf_event_max_sample_rate` to meanwhile, if it has.
    pub lowered_limit: Option<u32>,
    /// Whether that is put back at the end.
    pub restores_limit: bool,
}

impl Sampler {
    /// Starts running a `perf_event` program on the samples of the `watched` tasks. The default
    /// program is rootward's own, which counts the target's samples by stack.
    pub fn start(
        bpf: &Bpf,
        plan: &Plan,
        watched: &[Watched<'_>],
        program: Option<BorrowedFd<'_>>,
    ) -> Result<Self, Error> {
        let ours = bpf.program(match plan.is_plain_clock() {
            true => "rw_on_sample",
            false => "rw_on_event",
        });
        state!(bpf, excluded).store(plan.excluded, SeqCst);
        let (mut events, attached) = (Events::default(), program.unwrap_or_else(|| ours.as_fd()));
        for scope in watched.iter().map(|watched| watched.scope()) {
            events
                .open
                .extend(open_on_cpus(plan, scope, attached, |_| true)?);
            if let Some(wide) = WideScope::of(scope)? {
                let kept = attached.try_clone_to_owned().during("keep the program")?;
                events.wanted = Some((wide, kept));
            }
        }
        let (throttling, first_rate_limit) = (
            Throttling::watch(&events.open).ok(),
            ThisMachine.rate_limit(),
        );
        let keeper = plan
            .uses_a_pmu()
            .then(|| RateLimitKeeper::new(RATE_LIMIT.as_ref()));
        enable(&events.open)?;
        Ok(Self {
            rate_limit_keeper: keeper.flatten(),
            throttling,
            events: Arc::new(Mutex::new(events)),
            plan: plan.clone(),
            is_ours: program.is_none(),
            first_rate_limit,
            first_totals: Totals::default(),
        })
    }

    /// A handle with which the thread that watches CPU hotplug can extend this sampler.
    pub fn extender(&self) -> SamplerExtender {
        SamplerExtender(Arc::downgrade(&self.events), self.plan.clone())
    }

    /// What is sampled.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// No sample is taken once this returns.
    pub fn stop(&self) {
        let mut events = lock(&self.events);
        events.wanted = None;
        disable(&events.open);
    }

    /// Makes later reports count from now.
    pub fn account_anew(&mut self, bpf: &Bpf) {
        self.first_totals = self.totals(bpf);
        self.first_rate_limit = ThisMachine.rate_limit();
    }

    /// How it has gone so far.
    pub fn report(&self, bpf: &Bpf) -> SamplerReport {
        let now = self.totals(bpf);
        let gain = |sum: fn(&Totals) -> u64| sum(&now).saturating_sub(sum(&self.first_totals));
        let shortfall = |part, all: u64| all.saturating_sub(part) as f64 / all.max(1) as f64;
        let accounted = gain(|it| it.sampled).saturating_add(now.unfinished);
        let is_tallied = self.is_ours && !self.plan.is_plain_clock();
        let is_comparable = is_tallied && self.plan.samples_all_it_counts();
        SamplerReport {
            throttled_ns: self
                .throttling
                .is_some()
                .then(|| gain(|it| it.throttled_ns)),
            // A per-task event also stops running while its task is on another CPU, so its times
            // say nothing about multiplexing.
            scheduled_share: match self.plan.follows_tasks() {
                true => 1.0,
                false => 1.0 - shortfall(gain(|it| it.running_ns), gain(|it| it.enabled_ns)),
            },
            unsampled_share: is_comparable.then(|| shortfall(accounted, gain(|it| it.counted))),
            exact: (is_tallied && self.plan.is_precise()).then(|| gain(|it| it.exact)),
            passed_over: gain(|it| it.passed_over),
            missed_ticks: (self
                .plan
                .period()
                .filter(|_| self.is_ours && self.plan.is_plain_clock()))
            .map(|period| gain(|it| it.missed_ns) / period),
            counted_nothing: self.plan.uses_a_pmu() && now.counted == 0 && now.running_ns > 0,
            restores_limit: self.rate_limit_keeper.is_some(),
            lowered_limit: Some(ThisMachine.rate_limit()).filter(|&it| it < self.first_rate_limit),
        }
    }

    fn totals(&self, bpf: &Bpf) -> Totals {
        let tallies = bpf.tallies();
        let missed_ns: i64 = tallies.iter().map(|tally| tally.missed_ns).sum();
        let mut totals = Totals {
            throttled_ns: self.throttling.as_ref().map_or(0, Throttling::total_ns),
            sampled: tallies.iter().map(|tally| tally.periods).sum(),
            exact: tallies.iter().map(|tally| tally.exact).sum(),
            passed_over: tallies.iter().map(|tally| tally.passed_over).sum(),
            missed_ns: missed_ns.try_into().unwrap_or(0),
            ..Totals::default()
        };
        for (cpu, event) in &lock(&self.events).open {
            let reading = Reading::of(event);
            totals.enabled_ns += reading.enabled_ns;
            totals.running_ns += reading.running_ns;
            totals.counted += reading.count;
            let longest = tallies.get(*cpu as usize).map(|tally| tally.longest_period);
            let period = self.plan.period().or(longest).unwrap_or(0);
            totals.unfinished += period.saturating_sub(1).min(reading.count);
        }
        totals
    }
}

fn open_on_cpus(
    plan: &Plan,
    scope: Scope<'_>,
    program: BorrowedFd<'_>,
    is_chosen: impl Fn(u32) -> bool,
) -> Result<Vec<(u32, OwnedFd)>, Error> {
    let mut events = Vec::new();
    for opened in &plan.opened {
        let mut attributes = opened.attributes;
        attributes.set_inherit(matches!(scope, Scope::Thread(_)).into());
        for cpu in opened.cpus.iter().copied().filter(|&cpu| is_chosen(cpu)) {
            let event = match perf::open(&attributes, scope, cpu) {
                Err(error) if perf::is_gone(&error) => continue,
                event => event.during("open the event to sample")?,
            };
            // SAFETY: the request takes a descriptor by value.
            checked(unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32) })
                .during("attach a perf_event program to the event")?;
            events.push((cpu, event));
        }
    }
    Ok(events)
}

fn enable(events: &[(u32, OwnedFd)]) -> Result<(), Error> {
    events
        .iter()
        .try_for_each(|(_, event)| perf::enable(event.as_fd()))
}

fn disable<'a>(events: impl IntoIterator<Item = &'a (u32, OwnedFd)>) {
    for (_, event) in events {
        // SAFETY: the request takes its argument by value.
        unsafe { ioctls::DISABLE(event.as_raw_fd(), 0) };
    }
}

fn checked(result: libc::c_int) -> io::Result<()> {
    match result {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
