//! Which CPUs are online. When a CPU goes offline, its per-CPU perf events stop and never restart:
//! see perf_event_exit_cpu_context().

use std::collections::HashMap;
use std::os::fd::OwnedFd;

use perf_event_open_sys::bindings::{PERF_COUNT_SW_DUMMY, PERF_FORMAT_TOTAL_TIME_ENABLED};

use crate::event::{Reading, ranges};
use crate::perf::{self, Scope};

/// A suspend takes CPUs offline with no event, so they are checked now and then all the same.
const CALLS_BETWEEN_CHECKS: u32 = 32;

/// The CPUs that are online now.
pub fn online_cpus() -> Vec<u32> {
    let list = std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    ranges(list.trim()).flatten().collect()
}

/// Detects CPUs that come online, even after being offline only briefly.
pub struct Hotplug {
    /// By CPU: a dummy event, and its enabled time at the last check. That time stops growing once
    /// the CPU has been offline.
    sentinels: HashMap<u32, (OwnedFd, u64)>,
    /// The kernel's count of its events about devices, CPUs among them.
    device_events: String,
    /// How many calls there have been since that changed.
    quiet_calls: u32,
}

impl Hotplug {
    /// Starts from the CPUs that are online now.
    pub fn watch() -> Self {
        let mut hotplug = Self {
            sentinels: HashMap::new(),
            device_events: String::new(),
            quiet_calls: 0,
        };
        hotplug.arrivals();
        hotplug
    }

    /// The CPUs that have newly come online. Each is reported by the first or second
    /// call after that.
    pub fn arrivals(&mut self) -> Vec<u32> {
        let device_events = std::fs::read_to_string("/sys/kernel/uevent_seqnum");
        let device_events = device_events.unwrap_or_default();
        let is_quiet = !device_events.is_empty() && device_events == self.device_events;
        self.quiet_calls = if is_quiet { self.quiet_calls + 1 } else { 0 };
        self.device_events = device_events;
        // Reading a sentinel interrupts its CPU.
        if self.quiet_calls % CALLS_BETWEEN_CHECKS >= 2 {
            return Vec::new();
        }
        self.sentinels.retain(|_, (event, lived_ns)| {
            let now_ns = Reading::of(event).enabled_ns;
            std::mem::replace(lived_ns, now_ns) < now_ns
        });
        let mut attributes = perf::software_event(PERF_COUNT_SW_DUMMY);
        attributes.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED.into();
        let mut arrived = online_cpus();
        arrived.retain(|&cpu| {
            !self.sentinels.contains_key(&cpu)
                && perf::open(&attributes, Scope::Everyone, cpu)
                    .is_ok_and(|event| self.sentinels.insert(cpu, (event, 0)).is_none())
        });
        arrived
    }
}
