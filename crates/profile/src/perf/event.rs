//! An event of a recording, and its samples.

use rootward_perf::{Attr, Bytes, Callers, IN_USER, Sample};

use super::assemble::USER_FRAMES;
use crate::{Branch, Error, StackCopy};

const TYPE_SOFTWARE: u32 = 1;
const SOFTWARE_TASK_CLOCK: u64 = 1;
const SOFTWARE_BPF_OUTPUT: u64 = 10;
const OFF_CPU: &str = "offcpu-time";
/// `MAX_STACKS` in perf's `off_cpu.bpf.c`.
const OFF_CPU_MAX_STACK: u16 = 32;

/// One sample, with its addresses as the process had them.
#[derive(Clone, Debug)]
pub struct PerfSample {
    /// Where the event struck.
    pub ip: u64,
    /// Its branch records, newest first, including those that are not [real](Branch::is_real).
    pub branches: Vec<Branch>,
    /// The index of its event.
    pub(super) event: usize,
    pub(super) cpu_mode: u16,
    pub(super) pid: u32,
    pub(super) tid: u32,
    pub(super) period: u64,
    /// Leaf first, with the kernel's context markers.
    pub(super) chain: Vec<u64>,
    pub(super) callers: Callers,
    pub(super) copy: Option<Box<StackCopy>>,
}

#[derive(Default)]
pub(super) struct Event {
    pub name: String,
    /// Whether its periods are nanoseconds.
    pub is_clock: bool,
    is_bpf_output: bool,
    pub attr: Attr,
}

impl Event {
    pub fn parse(attr: &[u8]) -> Result<Self, Error> {
        let attr = Attr::parse(attr)?;
        let Attr { kind, config, .. } = attr;
        Ok(Self {
            name: format!("event {kind}:{config:#x}"),
            is_clock: kind == TYPE_SOFTWARE && config <= SOFTWARE_TASK_CLOCK,
            is_bpf_output: (kind, config) == (TYPE_SOFTWARE, SOFTWARE_BPF_OUTPUT),
            attr,
        })
    }

    /// An event that is known only by the name that `perf script` printed.
    pub fn named(name: &str, has_periods: bool) -> Self {
        let is_clock = ["cpu-clock", "task-clock"].map(|clock| name.starts_with(clock));
        Self {
            name: name.into(),
            is_clock: has_periods && is_clock.contains(&true),
            is_bpf_output: has_periods && name.starts_with(OFF_CPU),
            ..Self::default()
        }
    }

    /// Whether it is that of `perf record --off-cpu`, whose periods are nanoseconds of waiting.
    pub fn is_off_cpu(&self) -> bool {
        self.is_bpf_output && self.name.starts_with(OFF_CPU)
    }

    /// Copies out a sample of this event, whose index is `event`.
    pub fn sample(&self, event: usize, cpu_mode: u16, sample: &Sample) -> PerfSample {
        let wait = self.is_bpf_output.then(|| wait(event, sample.raw));
        wait.flatten().unwrap_or_else(|| PerfSample {
            ip: sample.ip,
            branches: Branch::decode_all(sample.branches).collect(),
            event,
            cpu_mode,
            pid: sample.pid,
            tid: sample.tid,
            period: sample.period,
            chain: sample.chain.words().collect(),
            callers: self.attr.callers(),
            copy: sample
                .user
                .filter(|it| it.is_64_bit)
                .map(|it| StackCopy::of(it).into()),
        })
    }
}

/// Decodes the sample in an `offcpu-time` event's raw data, as perf's `__set_offcpu_sample` does.
/// Event names come last in a file, so only its layout tells it from other BPF programs' output.
fn wait(event: usize, mut raw: Bytes) -> Option<PerfSample> {
    let (pid, tid, period) = (raw.u32().ok()?, raw.u32().ok()?, raw.u64().ok()?);
    let depth = raw.u64().ok()?;
    let chain = Vec::from_iter(Bytes(raw.take(depth.saturating_mul(8)).ok()?).words());
    let _cgroup = raw.u64().ok()?;
    (chain.first() == Some(&USER_FRAMES)).then(|| PerfSample {
        ip: chain.get(1).copied().unwrap_or(0),
        branches: Vec::new(),
        event,
        cpu_mode: IN_USER,
        pid,
        tid,
        period,
        chain,
        copy: None,
        callers: Callers::InChain {
            most: OFF_CPU_MAX_STACK,
        },
    })
}
