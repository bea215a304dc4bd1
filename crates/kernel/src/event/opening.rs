//! Finds the attributes with which an event opens, by trial. That is the only reliable way to learn
//! how precise a PMU can be, and each vendor's driver fails with different errors.

use std::io;

use libc::{EBUSY, EINVAL, ENODATA, ENODEV, ENOENT, ENOSPC, EOPNOTSUPP};
use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_COUNT_SW_CPU_MIGRATIONS, PERF_COUNT_SW_TASK_CLOCK,
    PERF_FORMAT_TOTAL_TIME_ENABLED, PERF_FORMAT_TOTAL_TIME_RUNNING, PERF_SAMPLE_BRANCH_ANY,
    PERF_SAMPLE_BRANCH_KERNEL, PERF_SAMPLE_BRANCH_STACK, PERF_SAMPLE_BRANCH_USER,
    PERF_SAMPLE_CALLCHAIN, PERF_TYPE_BREAKPOINT, PERF_TYPE_SOFTWARE, perf_event_attr,
};

use super::pmus::is_for_cores;
use super::{
    Counter, Counters, Event, NO_PMU, ONLY_SOFTWARE, Opened, Plan, Pmus, Precision, Rate,
    SECOND_NS, is_kernels_own, spelling, ticks,
};
use crate::arch::pmu::{BRANCH_HARDWARE, NO_WATCHPOINT_LEFT, WATCHPOINT_RULES, is_always_precise};
use crate::error::{During, Error};
use crate::perf;
use crate::sample_abi::{EXCLUDES_KERNEL, EXCLUDES_USER};

const DEFAULT_HZ: u32 = 999;
/// The kernel rounds a clock's shorter periods up to this: see perf_swevent_start_hrtimer().
const SHORTEST_TICK_NS: u64 = 10_000;
const MOST_PRECISE: u64 = 3;

/// What the user asks to sample.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// As perf spells it. The default is the clock, or with `branches` the most precise cycles.
    pub event: Option<String>,
    /// The default is 999 Hz, and every hit of a watchpoint.
    pub rate: Option<Rate>,
    /// Whether each sample keeps its branch records.
    pub branches: bool,
}

impl Choice {
    /// The best way to sample it on this machine.
    pub fn plan(&self, machine: &dyn Counters, pmus: &Pmus) -> Result<Plan, Error> {
        let plan = |spelling: &str| -> Result<Plan, Error> {
            let mut event =
                spelling::parse(spelling, pmus).map_err(|why| Error::EventSpelling {
                    spelling: spelling.chars().take(200).collect(),
                    why,
                })?;
            if !machine.sees_kernel() {
                leave_out_kernel(&mut event)?;
            }
            let rate = checked_rate(&event, self.rate, machine.rate_limit())?;
            let slowed = is_clock(&event.counters[0]).then(|| ticks::slowed(rate, machine));
            let (lower, warning) = slowed.flatten().unzip();
            let trial = Trial {
                rate: lower.unwrap_or(rate),
                event: &event,
                branches: self.branches,
                machine,
                pmus,
            };
            let mut plan = trial.plan()?;
            plan.warnings.extend(warning);
            Ok(plan)
        };
        match &self.event {
            Some(spelling) => plan(spelling),
            None if self.branches => plan("cycles:P"),
            None => plan("cpu-clock"),
        }
    }
}

fn leave_out_kernel(event: &mut Event) -> Result<(), Error> {
    let Counter { kind, config, .. } = event.counters[0];
    let schedulers = [PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_COUNT_SW_CPU_MIGRATIONS].map(u64::from);
    if !event.user || kind == PERF_TYPE_SOFTWARE && schedulers.contains(&config[0]) {
        return Err(Error::EventRefused {
            name: event.name.clone(),
            why: "it happens in the kernel, which only root may sample while \
                  kernel.perf_event_paranoid is 2: use sudo, or for waits --off-cpu"
                .into(),
        });
    }
    event.kernel = false;
    Ok(())
}

fn is_clock(counter: &Counter) -> bool {
    counter.kind == PERF_TYPE_SOFTWARE && counter.config[0] <= PERF_COUNT_SW_TASK_CLOCK.into()
}

fn checked_rate(event: &Event, asked: Option<Rate>, mut limit: u32) -> Result<Rate, Error> {
    let counter = &event.counters[0];
    let shortest = if is_clock(counter) {
        limit = limit.min((SECOND_NS / SHORTEST_TICK_NS) as u32);
        SHORTEST_TICK_NS
    } else {
        1
    };
    match counter.rate.or(asked) {
        None if counter.kind == PERF_TYPE_BREAKPOINT => Ok(Rate::Period(1)),
        None => Ok(Rate::Frequency(DEFAULT_HZ.min(limit))),
        Some(Rate::Frequency(0)) => Err(Error::NoRate { limit }),
        Some(Rate::Frequency(wanted)) if wanted > limit => {
            Err(Error::RateTooHigh { wanted, limit })
        }
        Some(Rate::Period(period)) if (period as i64) < shortest as i64 => {
            Err(Error::BadPeriod { shortest })
        }
        Some(rate) => Ok(rate),
    }
}

#[derive(Clone, Copy)]
struct Trial<'a> {
    event: &'a Event,
    rate: Rate,
    branches: bool,
    machine: &'a dyn Counters,
    pmus: &'a Pmus,
}

impl Trial<'_> {
    fn plan(self) -> Result<Plan, Error> {
        let Event { name, counters, .. } = self.event;
        let mut plan = Plan {
            name: name.clone(),
            rate: self.rate,
            is_clock: is_clock(&counters[0]),
            opened: Vec::new(),
            excluded: 0,
            warnings: Vec::new(),
        };
        let mut first_refusal = None;
        for counter in counters {
            match self.open(counter, self.event.precision) {
                Ok(attributes) => self.add(counter, attributes, &mut plan),
                Err(errno) => {
                    let why = self.explain(counter, errno)?;
                    let warning = format!("the CPUs of {} are not sampled: {why}", counter.pmu);
                    plan.warnings.push(warning);
                    first_refusal.get_or_insert(why);
                }
            }
        }
        match first_refusal.filter(|_| plan.opened.is_empty()) {
            Some(why) => Err(Error::EventRefused {
                name: name.clone(),
                why,
            }),
            None => Ok(plan),
        }
    }

    fn add(self, counter: &Counter, attributes: perf_event_attr, plan: &mut Plan) {
        let event = self.event;
        let (mode, excluded) = match (event.user, event.kernel) {
            (true, false) => ("u", EXCLUDES_KERNEL),
            (false, true) => ("k", EXCLUDES_USER),
            _ => ("", 0),
        };
        if attributes.exclude_user() | attributes.exclude_kernel() == 0 {
            plan.excluded = excluded;
        }
        let modifiers = mode.to_owned() + &"p".repeat(attributes.precise_ip() as usize);
        let spelling = match &event.name {
            name if event.counters.len() > 1 => {
                let terms = name.trim_end_matches('/').replace('/', ",");
                format!("{}/{terms}/{modifiers}", counter.pmu)
            }
            name if modifiers.is_empty() || name.ends_with('/') => format!("{name}{modifiers}"),
            name => format!("{name}:{modifiers}"),
        };
        if attributes.branch_sample_type != self.branch_filters()[0] {
            let is_user = attributes.branch_sample_type & u64::from(PERF_SAMPLE_BRANCH_USER) != 0;
            plan.warnings.push(format!(
                "{spelling} has only {} branches, since another program holds the CPU's one filter",
                if is_user { "user" } else { "kernel" }
            ));
        }
        plan.opened.push(Opened {
            spelling,
            attributes,
            cpus: self.cpus(counter),
        });
    }

    fn cpus(self, counter: &Counter) -> Vec<u32> {
        let listed = counter.cpus.clone();
        listed.unwrap_or_else(|| self.machine.cpus().collect())
    }

    /// Tries each allowed `precise_ip` level, highest first. One that is too high gives EOPNOTSUPP,
    /// or on AMD's IBS also EINVAL or ENOENT.
    fn open(self, counter: &Counter, precision: Precision) -> Result<perf_event_attr, i32> {
        let levels = match precision {
            Precision::Exactly(level) => level..=level,
            Precision::Best => 0..=MOST_PRECISE,
        };
        let mut opened = Err(EINVAL);
        for level in levels.rev() {
            opened = self.open_with_a_filter(counter, level);
            if !matches!(opened, Err(EOPNOTSUPP | EINVAL | ENOENT | ENODEV)) {
                break;
            }
        }
        opened
    }

    /// Tries each branch filter in turn, since events that run together on a CPU must
    /// use the same one.
    fn open_with_a_filter(self, counter: &Counter, level: u64) -> Result<perf_event_attr, i32> {
        let opened = self.branch_filters().into_iter().map(|filter| {
            let mut attributes = self.attributes(counter, level, filter);
            let mut opened = self.try_open(counter, &attributes);
            // AMD's IBS rejects `exclude_user` and `exclude_kernel`, so BPF filters instead.
            let excludes = self.event.user != self.event.kernel;
            if opened == Err(EINVAL) && excludes && !is_kernels_own(counter.kind) {
                attributes.set_exclude_user(0);
                attributes.set_exclude_kernel(0);
                opened = self.try_open(counter, &attributes);
            }
            opened.map(|()| attributes)
        });
        let mut opened = opened.skip_while(|opened| matches!(opened, Err(EBUSY)));
        opened.next().unwrap_or(Err(EBUSY))
    }

    /// The `branch_sample_type` values to try, widest first. Without branch records, just 0.
    fn branch_filters(self) -> Vec<u64> {
        let (user, kernel) = (PERF_SAMPLE_BRANCH_USER, PERF_SAMPLE_BRANCH_KERNEL);
        let modes = match (self.event.user, self.event.kernel) {
            _ if !self.branches => return vec![0],
            (true, false) => vec![user],
            (false, true) => vec![kernel],
            _ => vec![user | kernel, user, kernel],
        };
        Vec::from_iter(modes.iter().map(|it| (it | PERF_SAMPLE_BRANCH_ANY).into()))
    }

    /// Tries to open the event on the PMU's first online CPU.
    fn try_open(self, counter: &Counter, attributes: &perf_event_attr) -> Result<(), i32> {
        let cpus = self.cpus(counter).into_iter();
        let mut results = cpus.map(|cpu| self.machine.try_open(attributes, cpu));
        let first = results.find(|result| *result != Err(ENODEV));
        first.unwrap_or(Err(ENODEV))
    }

    fn attributes(self, counter: &Counter, level: u64, branch_filter: u64) -> perf_event_attr {
        let mut attributes = perf::software_event(0);
        attributes.type_ = counter.kind;
        attributes.config = counter.config[0];
        attributes.config1 = counter.config[1];
        attributes.config2 = counter.config[2];
        attributes.config3 = counter.config[3];
        attributes.bp_type = counter.accesses;
        attributes.sample_period = match self.rate {
            Rate::Period(period) => period,
            Rate::Frequency(hertz) if is_clock(counter) => SECOND_NS / u64::from(hertz),
            Rate::Frequency(hertz) => {
                attributes.set_freq(1);
                hertz.into()
            }
        };
        attributes.set_precise_ip(level);
        attributes.set_exclude_user((!self.event.user).into());
        attributes.set_exclude_kernel((!self.event.kernel).into());
        attributes.set_exclude_idle(is_clock(counter).into());
        attributes.set_disabled(1);
        attributes.set_use_clockid(1);
        attributes.clockid = libc::CLOCK_MONOTONIC;
        attributes.read_format =
            (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING).into();
        // A precise sample mixes registers from the event and from the later interrupt, so the
        // kernel must capture the call chain early. Asking for it also keeps PEBS from batching
        // records, of which BPF would see only the last.
        if level > 0 || is_always_precise(&counter.pmu) {
            attributes.sample_type |= u64::from(PERF_SAMPLE_CALLCHAIN);
        }
        if branch_filter != 0 {
            attributes.sample_type |= u64::from(PERF_SAMPLE_BRANCH_STACK);
            attributes.branch_sample_type = branch_filter;
        }
        attributes
    }

    /// Explains why the event did not open, by retrying with fewer features. A failure that has
    /// nothing to do with the event, such as EACCES, is returned as an error.
    fn explain(self, counter: &Counter, errno: i32) -> Result<String, Error> {
        let error = io::Error::from_raw_os_error(errno);
        if ![EOPNOTSUPP, EINVAL, ENOENT, ENODEV, ENOSPC, ENODATA, EBUSY].contains(&errno) {
            return Err(error).during("open the event to sample");
        }
        let plain = Self {
            branches: false,
            ..self
        };
        let best = |trial: Self| trial.open(counter, Precision::Best).ok();
        Ok(if let Some(best) = best(self) {
            match best.precise_ip() as usize {
                0 => "it cannot be made precise here: leave out `p`, or give `P`".into(),
                level => format!(
                    "it opens here with `{}`, which `P` finds",
                    "p".repeat(level)
                ),
            }
        } else if self.branches && best(plain).is_some() {
            match errno {
                EBUSY => "another program holds the CPU's branch records".into(),
                _ => format!("it has no branch records here: {BRANCH_HARDWARE}"),
            }
        } else if is_for_cores(counter.kind) && !self.pmus.has_core() {
            match self.branches {
                true => format!("{NO_PMU}, and so no branch records: {BRANCH_HARDWARE}"),
                false => format!("{NO_PMU}, {ONLY_SOFTWARE}"),
            }
        } else {
            match (errno, counter.kind) {
                (ENOSPC, PERF_TYPE_BREAKPOINT) => NO_WATCHPOINT_LEFT.into(),
                (_, PERF_TYPE_BREAKPOINT) => WATCHPOINT_RULES.into(),
                (ENOENT | ENODEV, _) => "this CPU does not have it".into(),
                (ENODATA, _) => "this CPU counts it only in a group with another event".into(),
                _ => format!("its PMU cannot sample it, or not at this rate ({error})"),
            }
        })
    }
}
