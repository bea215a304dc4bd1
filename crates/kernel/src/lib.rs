//! Every BPF and perf call.
//!
//! Internal to rootward: any release may change any of it.

#![allow(unsafe_code)]

pub mod abi;
mod abilities;
mod arch;
mod bpf;
pub mod branches;
mod btf;
mod child;
mod counts;
mod cpus;
mod error;
pub mod event;
mod free_space;
mod guardian;
pub mod heap_abi;
mod library;
mod locate;
mod locators;
mod loops;
mod memory_map;
mod parking;
mod perf;
mod preconditions;
mod probe;
pub mod probe_abi;
mod probe_plan;
mod rate_limit;
mod record_abi;
mod records;
mod release;
pub mod sample_abi;
mod sampler;
mod semaphores;
mod settings;
mod side_band;
mod stack_copies;
mod successors;
mod syscall_exit;
mod tables;
mod tally;
mod target_uprobes;
mod targets;
mod throttling;
mod trace_events;
mod tracefs;
mod urgency;
mod waits;

pub use abilities::{Deferral, has_kprobes, tracepoints};
pub use arch::pmu::NO_PRECISE_EVENTS;
pub use bpf::Bpf;
pub use btf::KernelTypes;
pub use child::{Credentials, prepare_child};
pub use counts::Counts;
pub use cpus::{Hotplug, online_cpus};
pub use error::Error;
pub use library::RuntimeObject;
pub use locators::{LocatorObject, compile_locator};
pub use parking::Parking;
pub use probe::{AttachedProbes, SemaphoreRepair, UserSite};
pub use probe_plan::{KernelHook, ProbePlan, Side};
pub use records::{Record, Records, UserStack};
pub use release::return_free_memory;
pub use sampler::{Sampler, SamplerExtender, SamplerReport};
pub use settings::{Follow, Settings, SleeperHook, WaitSettings};
pub use side_band::{Change, FileNumbers, MappedCode, SideBand, SideBandEvent, Watched};
pub use stack_copies::{CopyEvents, CopyRing, OwnThreads, robust_list, stand_by_on};
pub use syscall_exit::SyscallExitHook;
pub use tables::Tables;
pub use tally::{ProbeTotals, WalkCosts};
pub use target_uprobes::UprobeFilter;
pub use trace_events::{EventField, TraceEvents};
pub use urgency::Urgency;
pub use waits::{MORE_THREADS, WaitHooks};

/// The library that samples a command's allocations, without and with C++'s operators.
pub static HEAP_LIBRARIES: [&[u8]; 2] = [
    include_bytes!(concat!(env!("OUT_DIR"), "/heap.so")),
    include_bytes!(concat!(env!("OUT_DIR"), "/heap-new.so")),
];

/// Whether an address lies in the kernel's half.
pub fn is_kernel_address(address: u64) -> bool {
    address.cast_signed() < 0
}

/// The time by the clock that BPF and perf stamp their records with.
pub fn monotonic_ns() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Entry points for `fuzz/`.
#[cfg(fuzzing)]
pub mod fuzzing {
    /// Reads bytes as a record from BPF, and as perf's records of throttling.
    pub fn records(bytes: &[u8]) {
        crate::records::parse(bytes);
        crate::throttling::fuzz(bytes);
    }

    /// Looks in a locator's object for the line that a verifier's log quotes.
    pub fn blame(object: &[u8], log: &str) {
        let (name, bytes) = (String::new(), object.into());
        crate::locators::blame(&[crate::LocatorObject { name, bytes }], log);
    }
}
