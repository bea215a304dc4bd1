//! Limits a clock's rate to what the machine can sustain. The kernel does that only for PMU
//! events. In a virtual machine, one timer interrupt can outlast the shortest period, so that
//! nothing else ever runs.

use std::time::{Duration, Instant};

use perf_event_open_sys::bindings::PERF_COUNT_SW_CPU_CLOCK;

use super::{Counters, Rate, SECOND_NS};
use crate::perf::{self, Scope};

/// Periods at least this long are assumed safe, so that usual rates skip the measurement.
const TRUSTED_PERIOD_NS: u64 = 1_000_000;
/// Twice the time that it takes to walk a typical stack.
const WALKS_NS: u64 = 5000;
const TRIAL_PERIOD: Duration = Duration::from_micros(500);
const TRIAL_TICKS: u32 = 21;

/// A lower rate and the warning for it, if the samples would take over half of each CPU.
pub(super) fn slowed(rate: Rate, machine: &dyn Counters) -> Option<(Rate, String)> {
    let period_ns = match rate {
        Rate::Frequency(hertz) => SECOND_NS / u64::from(hertz),
        Rate::Period(period) => period,
    };
    let cost = (period_ns < TRUSTED_PERIOD_NS).then(|| machine.tick_cost())?;
    let shortest_ns = (2 * cost.as_nanos() as u64 + WALKS_NS).min(TRUSTED_PERIOD_NS);
    let hertz = (SECOND_NS / shortest_ns) as u32;
    let warning = format!(
        "sampled at {hertz} Hz, since a timer's interrupt takes {} µs here, and more of them \
         could stall the machine",
        cost.as_micros()
    );
    (period_ns < shortest_ns).then_some((Rate::Frequency(hertz), warning))
}

/// Measures a timer interrupt's cost: spins under a slow clock event, and takes the median of the
/// longest pauses, of which there is one per tick.
pub(super) fn measure_cost() -> Duration {
    let mut attributes = perf::software_event(PERF_COUNT_SW_CPU_CLOCK);
    attributes.sample_period = TRIAL_PERIOD.as_nanos() as u64;
    // The timer fires all the same, and a user may open no other.
    attributes.set_exclude_kernel(1);
    let Ok(_clock) = perf::open(&attributes, Scope::Thread(0), perf::ANY_CPU) else {
        return TRIAL_PERIOD;
    };
    let mut longest = [Duration::ZERO; TRIAL_TICKS as usize];
    let (mut last, mut run) = (Instant::now(), Duration::ZERO);
    while run < TRIAL_PERIOD * TRIAL_TICKS {
        let before = std::mem::replace(&mut last, Instant::now());
        // A longer pause means that this thread was preempted, and its clock was stopped meanwhile.
        let pause = (last - before).min(TRIAL_PERIOD);
        run += pause;
        if pause > longest[0] {
            longest[0] = pause;
            longest.sort();
        }
    }
    longest[longest.len() / 2]
}
