//! Events whose samples carry a thread's registers and a copy of its stack. They need no BPF, and
//! no privilege for the user's own processes.

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use perf_event_open_sys::bindings::{self, perf_event_attr};
use rootward_perf::{Attr, Bytes, Header, SAMPLED_REGISTERS};
use rustix::process::{Resource, getrlimit};

use crate::error::{During, Error};
use crate::event::{Counters, Plan, ThisMachine};
use crate::perf::{self, Ring, Scope};
use crate::rate_limit::{RATE_LIMIT, RateLimitKeeper};
use crate::side_band::silent_event;

/// The most that perf copies: a record's size has 16 bits.
const LONGEST_COPY: usize = 63 << 10;
const LARGEST_RING: usize = 2 << 20;
const SMALLEST_RING: usize = 64 << 10;
/// What each CPU may lock beyond `ulimit -l`, by the default `kernel.perf_event_mlock_kb`.
const FREE_BYTES: u64 = 512 << 10;
/// A ring has room for at least this many samples, whose copies are shorter if they must be.
const FEWEST_SAMPLES: usize = 8;
const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";

/// What perf lets this process do with its own threads.
#[derive(Clone, Copy)]
pub struct OwnThreads {
    sees_kernel: bool,
}

impl OwnThreads {
    /// Fails if perf allows nothing.
    pub fn ask() -> Result<Self, Error> {
        let mut event = silent_event();
        match perf::open(&event, Scope::Thread(0), perf::ANY_CPU) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(forbidden()),
            Err(error) if error.raw_os_error() == Some(libc::ENOSYS) => Err(forbidden()),
            opened => opened.during("open a perf event"),
        }?;
        event.set_exclude_kernel(0);
        let sees_kernel = perf::open(&event, Scope::Thread(0), perf::ANY_CPU).is_ok();
        Ok(Self { sees_kernel })
    }
}

fn forbidden() -> Error {
    let level = fs::read_to_string(PARANOID).ok();
    match level.and_then(|it| it.trim().parse().ok()) {
        Some(level @ 3..) => Error::Paranoid { level },
        _ => Error::NoPerf,
    }
}

impl Counters for OwnThreads {
    fn try_open(&self, attributes: &perf_event_attr, cpu: u32) -> Result<(), i32> {
        let opened = perf::open(attributes, Scope::Thread(0), cpu).map(drop);
        opened.map_err(|error| error.raw_os_error().unwrap_or(libc::EINVAL))
    }

    fn cpus(&self) -> std::ops::Range<u32> {
        ThisMachine.cpus()
    }

    fn rate_limit(&self) -> u32 {
        ThisMachine.rate_limit()
    }

    fn tick_cost(&self) -> std::time::Duration {
        ThisMachine.tick_cost()
    }

    fn sees_kernel(&self) -> bool {
        self.sees_kernel
    }
}

/// One CPU's samples, and its targets' context switches, names, forks and exits.
pub struct CopyRing {
    /// Its CPU.
    pub cpu: u32,
    /// How many samples it has room for.
    pub capacity: usize,
    attr: Attr,
    ring: Ring,
    attributes: perf_event_attr,
}

impl CopyRing {
    /// A ring for each online CPU, as large as may be locked. With no plan, there are no samples.
    pub fn all(plan: Option<&Plan>) -> Result<Vec<Self>, Error> {
        let cpus = crate::online_cpus().len().max(1) as u64;
        let spare = getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX) / cpus;
        let room = FREE_BYTES
            .saturating_add(spare)
            .min(2 * LARGEST_RING as u64);
        // A power of two that leaves some of the room to the rings of mappings.
        let mut bytes = (1 << (room * 3 / 4).ilog2()).min(LARGEST_RING);
        loop {
            let rings = perf::possible_cpus()?.map(|cpu| Self::new(plan, cpu, bytes).transpose());
            match rings.flatten().collect::<io::Result<_>>() {
                Err(error) if error.raw_os_error() != Some(libc::EPERM) => {
                    return Err(error).during("make a ring for samples");
                }
                Err(_) if bytes == SMALLEST_RING => return Err(Error::NoLockedMemory),
                Err(_) => bytes /= 2,
                Ok(rings) => return Ok(rings),
            }
        }
    }

    fn new(plan: Option<&Plan>, cpu: u32, bytes: usize) -> io::Result<Option<Self>> {
        let mut owner = silent_event();
        owner.wakeup_watermark = bytes as u32 / 2;
        let owner = match perf::open(&owner, Scope::Thread(std::process::id()), cpu) {
            Err(error) if perf::is_gone(&error) => return Ok(None),
            opened => opened?,
        };
        let copied = LONGEST_COPY.min(bytes / FEWEST_SAMPLES);
        let mut here = plan.into_iter().flat_map(|it| &it.opened);
        let sampled = here.find(|it| it.cpus.contains(&cpu));
        let attributes = attributes(sampled.map(|it| it.attributes), copied);
        Ok(Some(Self {
            cpu,
            capacity: bytes / copied,
            attr: Attr::copying(attributes.sample_type, attributes.sample_regs_user),
            ring: Ring::new(owner, bytes)?,
            attributes,
        }))
    }

    /// Passes each record that waits to `visit`.
    pub fn drain(&mut self, mut visit: impl FnMut(&Attr, Header, Bytes)) {
        self.ring
            .drain(|header, body| visit(&self.attr, header, body));
    }

    /// A descriptor that is readable after each sample.
    pub fn bell(&self) -> io::Result<OwnedFd> {
        self.ring.as_fd().try_clone_to_owned()
    }
}

fn attributes(sampled: Option<perf_event_attr>, copied: usize) -> perf_event_attr {
    let mut attributes = sampled.unwrap_or_else(silent_event);
    let fields = bindings::PERF_SAMPLE_IP
        | bindings::PERF_SAMPLE_TID
        | bindings::PERF_SAMPLE_TIME
        | bindings::PERF_SAMPLE_CALLCHAIN
        | bindings::PERF_SAMPLE_REGS_USER
        | bindings::PERF_SAMPLE_STACK_USER;
    attributes.sample_type = fields.into();
    // With this field, a software event of a fixed period would sample every occurrence.
    if attributes.freq() != 0 {
        attributes.sample_type |= u64::from(bindings::PERF_SAMPLE_PERIOD);
    }
    attributes.sample_regs_user = SAMPLED_REGISTERS;
    attributes.sample_stack_user = copied as u32;
    attributes.set_exclude_callchain_user(1);
    attributes.set_exclude_callchain_kernel(attributes.exclude_kernel());
    attributes.set_sample_id_all(1);
    attributes.set_inherit(1);
    attributes.set_context_switch(1);
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    attributes.set_task(1);
    attributes.set_watermark(0);
    attributes.wakeup_events = 1;
    attributes.set_disabled(1);
    attributes
}

/// The events that feed the rings. Dropping them ends the sampling.
pub struct CopyEvents {
    events: Vec<OwnedFd>,
    /// Declared after `events`, so that the limit is restored only once they are closed.
    _rate_limit_keeper: Option<RateLimitKeeper>,
}

impl CopyEvents {
    /// None is open yet.
    pub fn new(plan: Option<&Plan>) -> Self {
        let keeper = plan.filter(|it| it.uses_a_pmu());
        Self {
            events: Vec::new(),
            _rate_limit_keeper: keeper.and_then(|_| RateLimitKeeper::new(RATE_LIMIT.as_ref())),
        }
    }

    /// Has a thread, and all that it starts, report to a ring. A `launcher` is not itself
    /// recorded, and its child only from its exec on.
    pub fn add(&mut self, ring: &CopyRing, tid: u32, is_launcher: bool) -> Result<(), Error> {
        let mut attributes = ring.attributes;
        attributes.set_enable_on_exec(is_launcher.into());
        let event = match perf::open(&attributes, Scope::Thread(tid), ring.cpu) {
            Err(error) if perf::is_gone(&error) => return Ok(()),
            opened => opened.during("open the event to sample")?,
        };
        (ring.ring.receive_from(&event)).during("connect the event to its ring")?;
        if !is_launcher {
            perf::enable(event.as_fd())?;
        }
        self.events.push(event);
        Ok(())
    }
}

/// Where a thread has its list of robust futexes, or 0. glibc keeps it in the thread's descriptor.
pub fn robust_list(tid: u32) -> io::Result<u64> {
    let (mut head, mut size) = (0u64, 0usize);
    // SAFETY: the kernel writes one pointer and one size, to these two variables.
    let result = unsafe { libc::syscall(libc::SYS_get_robust_list, tid, &mut head, &mut size) };
    (result == 0)
        .then_some(head)
        .ok_or_else(io::Error::last_os_error)
}

/// Keeps the calling thread on one CPU, and has it preempt what runs there as soon as it wakes.
pub fn stand_by_on(cpu: u32) {
    let mut only = rustix::thread::CpuSet::new();
    if (cpu as usize) < rustix::thread::CpuSet::MAX_CPU {
        only.set(cpu as usize);
        let _ = rustix::thread::sched_setaffinity(None, &only);
    }
    // Since Linux 6.12, a thread that asks for a shorter slice than the running one preempts it.
    // Only root may have the higher priority.
    for nice in [-10, rustix::process::getpriority_process(None).unwrap_or(0)] {
        let attributes = libc::sched_attr {
            size: size_of::<libc::sched_attr>() as u32,
            sched_policy: libc::SCHED_OTHER as u32,
            sched_flags: 0,
            sched_nice: nice,
            sched_priority: 0,
            sched_runtime: 100_000,
            sched_deadline: 0,
            sched_period: 0,
        };
        // SAFETY: `attributes` is a whole `sched_attr` that states its own size.
        if unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0) } == 0 {
            break;
        }
    }
}
