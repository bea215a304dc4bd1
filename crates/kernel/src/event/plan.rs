//! An event that is known to open, and the machine that it was tried on.

use std::fmt;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::time::Duration;

use perf_event_open_sys::bindings::perf_event_attr;
use zerocopy::IntoBytes;

use super::{Rate, SECOND_NS, is_kernels_own, ticks};
use crate::perf::{self, Scope};
use crate::rate_limit;

/// The sample rate assumed for an event with a fixed period, whose real rate is unknown.
const ASSUMED_HZ: u32 = 10_000;
/// The kernel rotates multiplexed events at least this often.
const LONGEST_TURN: Duration = Duration::from_millis(20);

/// How an event is sampled on this machine.
#[derive(Clone)]
pub struct Plan {
    /// Its spelling without the modifiers.
    pub name: String,
    /// How often.
    pub rate: Rate,
    /// Whether its periods are nanoseconds.
    pub is_clock: bool,
    /// One for each PMU that accepts it. There is at least one.
    pub opened: Vec<Opened>,
    /// The `EXCLUDES_*` flag of a mode that BPF must leave out, since the PMU cannot.
    pub excluded: u64,
    /// The ways in which the plan falls short of the request.
    pub warnings: Vec<String>,
}

/// An event as one PMU accepts it.
#[derive(Clone)]
pub struct Opened {
    /// Its spelling, with the modifiers that it got.
    pub spelling: String,
    /// What it opens with.
    pub attributes: perf_event_attr,
    /// The PMU's CPUs, of which some may be offline.
    pub cpus: Vec<u32>,
}

impl Plan {
    /// The period, unless the kernel adjusts it.
    pub fn period(&self) -> Option<u64> {
        let attributes = &self.opened[0].attributes;
        (attributes.freq() == 0).then_some(attributes.sample_period)
    }

    /// About how many samples a CPU takes in a second.
    pub fn frequency(&self) -> u32 {
        match self.rate {
            Rate::Frequency(hertz) => hertz,
            Rate::Period(period) if self.is_clock => (SECOND_NS / period) as u32,
            Rate::Period(_) => ASSUMED_HZ,
        }
    }

    /// Whether any of its samples can have an instruction pointer from before the interrupt.
    pub fn is_precise(&self) -> bool {
        let early = u64::from(perf_event_open_sys::bindings::PERF_SAMPLE_CALLCHAIN);
        let mut all = self.opened.iter();
        all.any(|opened| opened.attributes.sample_type & early != 0)
    }

    /// Whether its samples have branch records.
    pub fn has_branches(&self) -> bool {
        self.opened[0].attributes.branch_sample_type != 0
    }

    /// Whether it is a clock that is not precise. Those use a simpler BPF program.
    pub fn is_plain_clock(&self) -> bool {
        self.is_clock && !self.is_precise()
    }

    /// Whether the event is opened per task rather than per CPU. Software events and watchpoints
    /// are, so that other processes do not pay for them. PMU events and the plain clock are not:
    /// each new task would start a full period, so short tasks would be missed, and Linux 6.1 has
    /// IBS only per CPU.
    pub fn follows_tasks(&self) -> bool {
        is_kernels_own(self.opened[0].attributes.type_) && !self.is_plain_clock()
    }

    /// Whether hardware counts it.
    pub fn uses_a_pmu(&self) -> bool {
        !is_kernels_own(self.opened[0].attributes.type_)
    }

    /// Whether its samples come at about its frequency, whatever the target does.
    pub fn is_paced(&self) -> bool {
        self.is_clock || matches!(self.rate, Rate::Frequency(_))
    }

    /// Whether samples cover all that the event counts. A clock limited to user or kernel mode
    /// still counts the time in both.
    pub fn samples_all_it_counts(&self) -> bool {
        let attributes = &self.opened[0].attributes;
        !self.is_clock || attributes.exclude_user() | attributes.exclude_kernel() == 0
    }

    /// The event with the modifiers that it got, for each PMU.
    pub fn spelling(&self) -> String {
        Vec::from_iter(self.opened.iter().map(|it| it.spelling.as_str())).join(" and ")
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.spelling())?;
        match self.rate {
            Rate::Frequency(hertz) => write!(f, "at {hertz} Hz")?,
            Rate::Period(period) if self.is_clock => write!(f, "every {period} ns")?,
            Rate::Period(period) => write!(f, "with a period of {period}")?,
        }
        if self.has_branches() {
            f.write_str(", with branch records")?;
        }
        Ok(())
    }
}

/// What planning an event needs to ask the kernel. Tests supply their own.
pub trait Counters {
    /// Opens an event on a CPU and closes it again, or returns the errno. An event with branch
    /// records that opens but is never scheduled gives `EBUSY`.
    fn try_open(&self, attributes: &perf_event_attr, cpu: u32) -> Result<(), i32>;
    /// Every CPU that could be online.
    fn cpus(&self) -> Range<u32>;
    /// `kernel.perf_event_max_sample_rate`.
    fn rate_limit(&self) -> u32;
    /// How long a timer's interrupt takes when it has nothing to do.
    fn tick_cost(&self) -> Duration;
    /// Whether events may count what happens in the kernel.
    fn sees_kernel(&self) -> bool {
        true
    }
}

/// The running kernel.
pub struct ThisMachine;

impl Counters for ThisMachine {
    fn try_open(&self, attributes: &perf_event_attr, cpu: u32) -> Result<(), i32> {
        let has_branches = attributes.branch_sample_type != 0;
        // Enabling the event is harmless: with no ring and no program, its samples go nowhere.
        let mut attributes = *attributes;
        attributes.set_disabled((!has_branches).into());
        let event = perf::open(&attributes, Scope::Everyone, cpu)
            .map_err(|error| error.raw_os_error().unwrap_or(libc::EINVAL))?;
        if has_branches && Reading::of(&event).running_ns == 0 {
            std::thread::sleep(LONGEST_TURN);
            if Reading::of(&event).running_ns == 0 {
                return Err(libc::EBUSY);
            }
        }
        Ok(())
    }

    fn cpus(&self) -> Range<u32> {
        perf::possible_cpus().unwrap_or(0..1)
    }

    fn rate_limit(&self) -> u32 {
        let limit = rate_limit::read(rate_limit::RATE_LIMIT.as_ref());
        limit.unwrap_or(u32::MAX)
    }

    fn tick_cost(&self) -> Duration {
        ticks::measure_cost()
    }
}

/// What an event on one CPU has counted, and for how long it had a counter.
pub(crate) struct Reading {
    pub(crate) count: u64,
    pub(crate) enabled_ns: u64,
    pub(crate) running_ns: u64,
}

impl Reading {
    /// All zeros if it cannot be read.
    pub(crate) fn of(event: &OwnedFd) -> Self {
        let mut words = [0u64; 3];
        let _ = rustix::io::read(event, words.as_mut_bytes());
        let [count, enabled_ns, running_ns] = words;
        Self {
            count,
            enabled_ns,
            running_ns,
        }
    }
}
