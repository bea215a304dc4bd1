//! What to load, and how that shapes the object.

use std::ops::Range;
use std::time::Duration;

use libbpf_rs::OpenObject;
use rootward_unwind::state::{RUNTIME_FIRST_LOCATOR, Walk};
use zerocopy::IntoBytes;

use crate::abi::{
    CPUS_PER_RING, Config, FOLLOW_ALL, FOLLOW_CGROUP, FOLLOW_MARKED, GROUP_RING_BITS, RING_GROUPS,
    Tag, ThreadStack, WAITS_BLOCKED, WAITS_FOR_CPU, WAITS_WALKED_EARLY, WALKS_ONE_PART_IN,
};
use crate::arch::SEES_FAULTS;
use crate::bpf::CONFIG_MAP;
use crate::error::{During, Error};
use crate::records::GROUP_RING;
use crate::successors::{UPROBE_PROGRAM, slot_of};
use crate::waits::{JOIN_PROGRAM, JOINS, MORE_THREADS, threads_alive};
use crate::{Deferral, LocatorObject, ProbePlan, RuntimeObject, online_cpus};

/// Log2 of the size of the ring of records. It doubles at 64 CPUs, and at 128.
const RING_BITS: u32 = 23;
/// Enough for 10,000 threads that each start, wait and end while user space is held up.
const FEWEST_WAIT_KEYS: u32 = 1 << 15;
/// Scratch slots for walks that interrupt other walks, on top of one slot per CPU.
const SPARE_SLOTS: u32 = 16;
/// Each thread that is preempted in a uprobe's walk holds a slot until it runs again.
const SPARE_SLOTS_FOR_UPROBES: u32 = 512;
/// The slots for uprobes take at most one part in this many of the available memory.
const SLOTS_ONE_PART_IN: u64 = 16;
/// How many threads can be in a uprobe at the moment when it is moved to another program.
const HITS_AT_ONCE: u32 = 8192;
/// How many probed calls can be under way. Past that, the oldest are not timed.
const CALLS_AT_ONCE: u32 = 65_536;
/// The least allowance per tick, up to a quarter of the period. A user who asks for a high rate
/// accepts more overhead, so ordinary walks should not make ticks be skipped.
const ORDINARY_WALK: Duration = Duration::from_micros(20);

/// Which tasks are targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Follow {
    /// Those that are marked once the programs are loaded, and their children.
    Marked,
    /// Those in and under the cgroup with this ID.
    Cgroup(u64),
    /// All.
    All,
}

/// What to load.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Which tasks are targets.
    pub follow: Follow,
    /// How often to sample running threads, if at all.
    pub frequency: Option<u32>,
    /// Whether to skip some of a thread's samples, and weight the rest, when its walks are costly.
    pub thins: bool,
    /// Whether each event has its time.
    pub keeps_times: bool,
    /// Whether walks may run in uprobes, where they can be preempted.
    pub has_uprobes: bool,
    /// Whether the sampled event is anything other than a plain clock.
    pub any_event: bool,
    /// How to record waits, if at all.
    pub waits: Option<WaitSettings>,
    /// What to probe.
    pub probes: ProbePlan,
    /// How walks resume after a non-resident page. With `None`, no page is ever faulted in, even by
    /// a hook that may sleep.
    pub deferral: Option<Deferral>,
    /// Read kernel memory as Linux 6.1 must, even where there is a faster way.
    pub helper_reads: bool,
    /// Act as if the mapping lookup had failed its self-test.
    pub snapshots_only: bool,
    /// The locators to link in, in the order of their numbers.
    pub locators: Vec<LocatorObject>,
    /// The built-in runtimes to link in.
    pub runtimes: Vec<RuntimeObject>,
}

/// How to record waits.
#[derive(Clone, Debug)]
pub struct WaitSettings {
    /// Whether a wait for a CPU alone gets a stack too.
    pub for_cpu: bool,
    /// The shortest wait that gets a stack.
    pub shortest: Duration,
    /// The addresses of the kernel's interrupt entry code. If given, wakers are recorded.
    pub interrupt_entries: Option<Vec<Range<u64>>>,
    /// Where a sleeper's stack is walked.
    pub hook: SleeperHook,
}

impl WaitSettings {
    pub(crate) fn has_wakers(&self) -> bool {
        self.interrupt_entries.is_some()
    }

    /// The programs for the scheduler's switches and wake-ups.
    pub(crate) fn programs(&self) -> [&'static str; 2] {
        [
            match self.hook {
                SleeperHook::SwitchOut => "rw_walk_on_switch",
                _ => "rw_on_switch",
            },
            match self.has_wakers() {
                true => "rw_walk_on_waking",
                false => "rw_on_waking",
            },
        ]
    }
}

/// Where a sleeper's stack is walked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SleeperHook {
    /// As it comes back to a CPU, at `sched_exit_tp`.
    Tracepoint,
    /// As it comes back to a CPU, by a kprobe on this function.
    Kprobe(String),
    /// As it leaves its CPU, however short the wait turns out to be.
    SwitchOut,
}

impl Settings {
    pub(crate) fn apply(&self, open: &mut OpenObject, config: &Config) -> Result<(), Error> {
        let cpus = cpu_count();
        // A count map is in use for a quarter of a second. Room for twice as many samples allows
        // for user space being late, and any more go through the ring.
        let events = (cpus.saturating_mul(self.frequency.unwrap_or(0)) / 2).clamp(1 << 14, 1 << 19);
        let key_size = match self.probes.sites.is_empty() {
            true => size_of::<(u64, ThreadStack)>(),
            false => size_of::<(u64, ThreadStack, Tag)>(),
        };
        for mut map in open.maps_mut() {
            match map.name().to_str().unwrap_or_default() {
                CONFIG_MAP => map.set_initial_value(config.as_bytes()),
                "rw_records" => map.set_max_entries(1 << config.ring_bits),
                name if name.starts_with(GROUP_RING) => {
                    let is_used =
                        name[GROUP_RING.len()..].parse().unwrap_or(0) < config.ring_groups;
                    map.set_max_entries(if is_used { 1 << GROUP_RING_BITS } else { 1 })
                }
                "rw_scratch" | "rootward__kernel_frames" | "rootward__samples" => {
                    map.set_max_entries(config.spare_slots + cpus)
                }
                "rw_timelines" if self.waits.is_some() => {
                    map.set_max_entries(threads_alive() + MORE_THREADS)
                }
                "rw_joins" if self.needs(JOIN_PROGRAM) => map.set_max_entries(JOINS),
                "rw_counted_hits" if self.needs(UPROBE_PROGRAM) => {
                    map.set_max_entries(HITS_AT_ONCE)
                }
                "rw_counts_0" | "rw_counts_1" if self.waits.is_some() => {
                    map.set_max_entries(events.max(FEWEST_WAIT_KEYS))
                }
                "rw_counts_0" | "rw_counts_1" => {
                    (map.set_max_entries(events)).and(map.set_key_size(key_size as u32))
                }
                "rw_probe_sites" => map.set_max_entries(self.probes.sites.len().max(1) as u32),
                "rw_probe_steps" => map.set_max_entries(self.probes.steps.len().max(1) as u32),
                "rw_probe_calls" if self.probes.follows_calls() => {
                    map.set_max_entries(CALLS_AT_ONCE)
                }
                _ => Ok(()),
            }
            .during("size a BPF map")?;
        }
        let maps = Vec::from_iter(open.maps().map(|map| map.name().to_owned()));
        for mut program in open.progs_mut() {
            let name = program.name().to_string_lossy().into_owned();
            let walks = name == UPROBE_PROGRAM || maps.contains(&slot_of(&name).into());
            program.set_autoload(self.needs(&name) && (config.program_set == 0 || walks));
            if let ("rw_on_fentry" | "rw_on_fexit", Some(function)) = (&*name, self.probes.fentry())
            {
                program
                    .set_attach_target(0, Some(function.into()))
                    .map_err(|_| Error::NoKernelProbes)?;
            }
        }
        Ok(())
    }

    pub(crate) fn needs(&self, program: &str) -> bool {
        let hook = self.waits.as_ref().map(|waits| &waits.hook);
        match program {
            "rw_locate" => true,
            "rw_list_targets" => self.follow != Follow::All,
            "rw_on_fork" | "rw_on_exec" | "rw_mark_next_child" => self.follow == Follow::Marked,
            "rw_on_sample" => self.frequency.is_some() && !self.any_event,
            "rw_on_event" => self.any_event,
            "rw_list_sleepers" | "rw_close_waits" => hook.is_some(),
            "rw_on_switch" | "rw_walk_on_switch" | "rw_on_waking" | "rw_walk_on_waking" => {
                (self.waits.as_ref()).is_some_and(|waits| waits.programs().contains(&program))
            }
            JOIN_PROGRAM => hook.is_some() && matches!(self.follow, Follow::Cgroup(_)),
            "rw_forget_waking" => self.waits.as_ref().is_some_and(WaitSettings::has_wakers),
            "rw_on_scheduled" => hook == Some(&SleeperHook::Tracepoint),
            "rw_on_switch_finished" => matches!(hook, Some(SleeperHook::Kprobe(_))),
            "rw_on_page_fault" => SEES_FAULTS && self.deferral == Some(Deferral::SyscallExit),
            _ => self.probes.needs(program),
        }
    }

    fn spare_slots(&self, cpus: u32) -> u32 {
        let affordable = || {
            let slots = rootward_memory::available() / SLOTS_ONE_PART_IN / size_of::<Walk>() as u64;
            slots.min(SPARE_SLOTS_FOR_UPROBES.into()) as u32
        };
        let for_uprobes = if self.has_uprobes { affordable() } else { 0 };
        for_uprobes.max(SPARE_SLOTS + cpus / 4)
    }

    fn tick_allowance(&self) -> Option<Duration> {
        let period = Duration::from_secs(1).checked_div(self.frequency.filter(|_| self.thins)?)?;
        Some((period / WALKS_ONE_PART_IN).max(ORDINARY_WALK.min(period / 4)))
    }

    /// A bit for each runtime that is linked in.
    pub(crate) fn runtime_bits(&self) -> u32 {
        let locators = (!self.locators.is_empty()).then_some(RUNTIME_FIRST_LOCATOR);
        let linked = self.runtimes.iter().map(|it| it.number).chain(locators);
        linked.fold(0, |bits, number| bits | 1 << number)
    }

    /// That of the first set of programs.
    pub(crate) fn config(&self) -> Config {
        let (follow, cgroup) = match self.follow {
            Follow::Marked => (FOLLOW_MARKED, 0),
            Follow::Cgroup(id) => (FOLLOW_CGROUP, id),
            Follow::All => (FOLLOW_ALL, 0),
        };
        let cpus = cpu_count();
        let mut config = Config {
            follow,
            cgroup,
            page_size: rustix::param::page_size() as u32,
            code_mask: rootward_unwind::code_mask(),
            runtimes: self.runtime_bits(),
            spare_slots: self.spare_slots(cpus),
            ring_groups: cpus.div_ceil(CPUS_PER_RING).min(RING_GROUPS),
            ring_bits: RING_BITS + (cpus / CPUS_PER_RING).max(1).ilog2().min(2),
            tick_allowance_ns: self.tick_allowance().unwrap_or_default().as_nanos() as u64,
            helper_reads: self.helper_reads.into(),
            pages_in: self.deferral.is_some().into(),
            deferral: self.deferral.unwrap_or(Deferral::None) as u32,
            syscalls: self.probes.syscalls(),
            prefilter: self.probes.prefilter(),
            watches_heap: self.probes.heap_interval.is_some().into(),
            heap_interval: self.probes.heap_interval.unwrap_or(0),
            ..Config::default()
        };
        if let Some(waits) = &self.waits {
            let flag = |wanted, flag| if wanted { flag } else { 0 };
            config.waits = WAITS_BLOCKED
                | flag(waits.for_cpu, WAITS_FOR_CPU)
                | flag(waits.hook == SleeperHook::SwitchOut, WAITS_WALKED_EARLY);
            config.min_wait_ns = waits.shortest.as_nanos().try_into().unwrap_or(u64::MAX);
            let entries = waits.interrupt_entries.iter().flatten();
            for (stubs, range) in config.interrupt_stubs.iter_mut().zip(entries) {
                (stubs.start, stubs.size) = (range.start, range.end.saturating_sub(range.start));
            }
        }
        config.keeps_times = self.keeps_times.into();
        config
    }
}

/// Goes by online CPUs, since a virtual machine may list hundreds of possible ones.
fn cpu_count() -> u32 {
    online_cpus().last().map_or(1, |last| last + 1)
}
