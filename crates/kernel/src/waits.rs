//! Attaching the scheduler hooks that record waits, and collecting the waits still open at the end.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use libbpf_rs::Link;

use crate::abi::{OpenWait, Sleeper};
use crate::bpf::state;
use crate::error::{During, Error};
use crate::{Bpf, SleeperHook, WaitSettings, lock, monotonic_ns};

/// Waits can be recorded for this many threads at once, beyond the machine's count at the start.
pub const MORE_THREADS: u32 = 32_768;

/// The program that notes moves into the target's cgroup, and how many of the last it keeps.
pub(crate) const JOIN_PROGRAM: &str = "rw_on_join";
pub(crate) const JOINS: u32 = 1 << 14;

/// How many threads the whole machine has, whatever our namespace.
pub(crate) fn threads_alive() -> u32 {
    let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let threads = load.split(['/', ' ']).nth(4);
    threads.and_then(|it| it.parse().ok()).unwrap_or(0)
}

/// Records waits until dropped.
pub struct WaitHooks {
    bpf: Arc<Bpf>,
    walks_early: bool,
    _links: Vec<Link>,
}

impl WaitHooks {
    /// Attaches every hook, and only then starts timing waits.
    pub fn start(bpf: Arc<Bpf>, settings: &WaitSettings) -> Result<Self, Error> {
        let forgetter = settings.has_wakers().then_some("rw_forget_waking");
        let joiner = Some(JOIN_PROGRAM).filter(|it| lock(&bpf.newest).settings.needs(it));
        let names = forgetter
            .into_iter()
            .chain(joiner)
            .chain(settings.programs());
        let mut links = names
            .map(|name| bpf.attach(name))
            .collect::<Result<Vec<_>, _>>()?;
        match &settings.hook {
            SleeperHook::Tracepoint => links.push(bpf.attach("rw_on_scheduled")?),
            SleeperHook::Kprobe(function) => {
                let link = bpf
                    .program("rw_on_switch_finished")
                    .attach_kprobe(false, function);
                links.push(link.during("place a kprobe in the scheduler")?);
            }
            SleeperHook::SwitchOut => {}
        }
        state!(bpf, started_ns).store(monotonic_ns(), SeqCst);
        Ok(Self {
            bpf,
            walks_early: settings.hook == SleeperHook::SwitchOut,
            _links: links,
        })
    }

    /// Stops timing waits, and lists the threads that are off their CPUs.
    pub fn stop_clock(&self) -> Result<Vec<Sleeper>, Error> {
        state!(self.bpf, ended_ns).store(monotonic_ns(), SeqCst);
        self.bpf.iterate("rw_list_sleepers")
    }

    /// The stack keys of waits in progress. They are still in use, although they are not counted
    /// until their threads run again.
    pub fn held_keys(&self) -> Result<Vec<u64>, Error> {
        if !self.walks_early {
            return Ok(Vec::new());
        }
        let sleepers: Vec<Sleeper> = self.bpf.iterate("rw_list_sleepers")?;
        Ok(sleepers.iter().map(|it| it.early_stack).collect())
    }

    /// Whether some thread's waits went unrecorded, for being past [`MORE_THREADS`].
    pub fn left_threads_out(&self) -> bool {
        state!(self.bpf, lacked_timeline).load(SeqCst) != 0
    }

    /// Returns the time that no hook has counted. A sleeper listed here has not run since
    /// [`Self::stop_clock`], so a copy of its stack that was made since then is valid.
    pub fn close(self) -> Result<Vec<OpenWait>, Error> {
        self.bpf.iterate("rw_close_waits")
    }
}
