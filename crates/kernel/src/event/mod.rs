//! Turns an event in perf's syntax into a `perf_event_attr` that this machine accepts.

mod generic;
mod opening;
mod plan;
mod pmus;
mod spelling;
mod ticks;

pub use opening::Choice;
use perf_event_open_sys::bindings::{PERF_TYPE_BREAKPOINT, PERF_TYPE_SOFTWARE};
pub(crate) use plan::Reading;
pub use plan::{Counters, Opened, Plan, ThisMachine};
pub use pmus::Pmus;
pub(crate) use pmus::ranges;

const SECOND_NS: u64 = 1_000_000_000;
const NO_PMU: &str = "like most virtual machines, this one has no PMU";
const ONLY_SOFTWARE: &str = "and so only software events, such as cpu-clock and page-faults";

/// How often an event is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// About this many times a second on each CPU. The kernel adjusts the period to suit.
    Frequency(u32),
    /// Once in this many events, or nanoseconds of a clock.
    Period(u64),
}

/// What one PMU is asked to count.
#[derive(Clone, Debug, Default)]
struct Counter {
    /// The PMU's name, if the PMU was found in sysfs. Otherwise empty.
    pmu: String,
    /// The CPUs that have that PMU, unless all do.
    cpus: Option<Vec<u32>>,
    kind: u32,
    /// `config` to `config3`. A watchpoint has its address and length in the middle two.
    config: [u64; 4],
    /// The accesses that a watchpoint sees.
    accesses: u32,
    /// A rate given by a `period=` or `freq=` term. It overrides any other.
    rate: Option<Rate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Precision {
    Exactly(u64),
    Best,
}

/// An event, with a counter for each PMU that has it.
#[derive(Clone, Debug)]
struct Event {
    /// Its spelling without the modifiers.
    name: String,
    counters: Vec<Counter>,
    user: bool,
    kernel: bool,
    precision: Precision,
}

/// Whether events of this type need no PMU.
fn is_kernels_own(kind: u32) -> bool {
    [PERF_TYPE_SOFTWARE, PERF_TYPE_BREAKPOINT].contains(&kind)
}
