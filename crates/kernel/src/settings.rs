//! What to load, and how that shapes the object.

use std::ops::Range;
use std::time::Duration;

use libbpf_rs::OpenObject;
use zerocopy::IntoBytes;

use crate::abi::{
    ANY_SYSCALL, Config, FOLLOW_ALL, FOLLOW_CGROUP, FOLLOW_MARKED, Place, SPARE_SCRATCH,
    WAITS_BLOCKED, WAITS_FOR_CPU, WAITS_WALKED_EARLY,
};
use crate::error::{During, Error};
use crate::python_abi::PYTHON_THREADS;
use crate::waits::{MORE_THREADS, threads_alive};
use crate::{Deferral, LocatorObject, ProbeSite};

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
    /// Whether those samples come from anything but a plain clock.
    pub any_event: bool,
    /// How to record waits, if at all.
    pub waits: Option<WaitSettings>,
    /// What to count the hits of.
    pub probe: Option<ProbeSite>,
    /// How walks go on past absent pages. `None` brings in no page, even where a hook may sleep.
    pub deferral: Option<Deferral>,
    /// Read kernel memory as Linux 6.1 must, even where there is a faster way.
    pub helper_reads: bool,
    /// Act as if the mapping lookup had failed its self-test.
    pub snapshots_only: bool,
    /// The locators to link in, in the order of their numbers.
    pub locators: Vec<LocatorObject>,
    /// Whether to load Python's steps.
    pub python: bool,
}

/// How to record waits.
#[derive(Clone, Debug)]
pub struct WaitSettings {
    /// Whether a wait for a CPU alone gets a stack too.
    pub for_cpu: bool,
    /// The shortest wait that gets a stack.
    pub shortest: Duration,
    /// To record wakers: the kernel's code through which interrupts come in.
    pub interrupt_entries: Option<Range<u64>>,
    /// Where a sleeper's stack is walked.
    pub hook: SleeperHook,
}

impl WaitSettings {
    /// The programs for the scheduler's switches and wake-ups.
    pub(crate) fn programs(&self) -> [&'static str; 2] {
        [
            match self.hook {
                SleeperHook::SwitchOut => "rw_walk_on_switch",
                _ => "rw_on_switch",
            },
            match self.interrupt_entries {
                Some(_) => "rw_walk_on_waking",
                None => "rw_on_waking",
            },
        ]
    }
}

/// Where a sleeper's stack is walked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SleeperHook {
    /// As it comes back to a CPU, at `sched_exit_tp`.
    Tracepoint,
    /// The same, by a kprobe on this function.
    Kprobe(String),
    /// As it leaves, however short the wait turns out to be.
    SwitchOut,
}

impl Settings {
    pub(crate) fn apply(&self, open: &mut OpenObject) -> Result<(), Error> {
        let cpus = libbpf_rs::num_possible_cpus().during("count the CPUs")? as u32;
        // A map is in use for a quarter of a second. This allows for user space being late.
        let events = cpus
            .saturating_mul(self.frequency.unwrap_or(0))
            .clamp(1 << 14, 1 << 19);
        for mut map in open.maps_mut() {
            match map.name().to_str().unwrap_or_default() {
                ".rodata.rootward" => map.set_initial_value(self.config().as_bytes()),
                "rw_scratch" | "rootward__kernel_frames" | "rootward__samples" => {
                    map.set_max_entries(SPARE_SCRATCH + cpus)
                }
                "rw_timelines" if self.waits.is_some() => {
                    map.set_max_entries(threads_alive() + MORE_THREADS)
                }
                "rw_python_threads" if self.python => map.set_max_entries(PYTHON_THREADS),
                "rw_counts_0" | "rw_counts_1" if self.waits.is_some() => {
                    map.set_max_entries(events)
                }
                "rw_counts_0" | "rw_counts_1" => map
                    .set_max_entries(events)
                    .and(map.set_key_size(size_of::<Place>() as u32)),
                _ => Ok(()),
            }
            .during("size a BPF map")?;
        }
        for mut program in open.progs_mut() {
            let name = program.name().to_string_lossy().into_owned();
            program.set_autoload(self.needs(&name));
            if let ("rw_on_fentry", Some(ProbeSite::Fentry(function))) = (&*name, &self.probe) {
                program
                    .set_attach_target(0, Some(function.clone()))
                    .map_err(|_| Error::NoKernelProbes)?;
            }
        }
        Ok(())
    }

    fn needs(&self, program: &str) -> bool {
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
            "rw_on_scheduled" => hook == Some(&SleeperHook::Tracepoint),
            "rw_on_switch_finished" => matches!(hook, Some(SleeperHook::Kprobe(_))),
            "rw_on_page_fault" => self.deferral == Some(Deferral::SyscallExit),
            _ => self
                .probe
                .as_ref()
                .is_some_and(|site| site.program() == program),
        }
    }

    fn config(&self) -> Config {
        let (follow, cgroup) = match self.follow {
            Follow::Marked => (FOLLOW_MARKED, 0),
            Follow::Cgroup(id) => (FOLLOW_CGROUP, id),
            Follow::All => (FOLLOW_ALL, 0),
        };
        let mut config = Config {
            follow,
            cgroup,
            helper_reads: self.helper_reads.into(),
            pages_in: self.deferral.is_some().into(),
            deferral: self.deferral.unwrap_or(Deferral::None) as u32,
            syscall: match self.probe {
                Some(ProbeSite::Syscall(_, number)) => number,
                _ => ANY_SYSCALL,
            },
            ..Config::default()
        };
        if let Some(waits) = &self.waits {
            let flag = |wanted, flag| if wanted { flag } else { 0 };
            config.waits = WAITS_BLOCKED
                | flag(waits.for_cpu, WAITS_FOR_CPU)
                | flag(waits.hook == SleeperHook::SwitchOut, WAITS_WALKED_EARLY);
            config.min_wait_ns = waits.shortest.as_nanos().try_into().unwrap_or(u64::MAX);
            let entries = waits.interrupt_entries.clone().unwrap_or_default();
            (config.interrupts_start, config.interrupts_end) = (entries.start, entries.end);
        }
        config
    }
}
