//! Which CPUs are online. A CPU's own perf events die when it goes offline, and stay dead.

use std::collections::HashMap;
use std::os::fd::OwnedFd;

use perf_event_open_sys::bindings::{PERF_COUNT_SW_DUMMY, PERF_FORMAT_TOTAL_TIME_ENABLED};

use crate::event::{Reading, ranges};
use crate::perf::{self, Scope};

/// The CPUs that are online now.
pub fn online_cpus() -> Vec<u32> {
    let list = std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    ranges(list.trim()).flatten().collect()
}

/// Notices the CPUs that come online, however short their absence.
pub struct Hotplug {
    /// By CPU: an event that does nothing, and how long it had lived at the last look.
    sentinels: HashMap<u32, (OwnedFd, u64)>,
}

impl Hotplug {
    /// Starts from the CPUs that are online now.
    pub fn watch() -> Self {
        let mut hotplug = Self {
            sentinels: HashMap::new(),
        };
        hotplug.arrivals();
        hotplug
    }

    /// The CPUs that have come online. Each shows in the first or the second call after that.
    pub fn arrivals(&mut self) -> Vec<u32> {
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
