//! An event's `perf_event_attr`, which decides how its samples are laid out.

use super::assemble::USER_FRAMES;
use super::bytes::Bytes;
use super::record::IN_USER;
use crate::{Branch, Error};

const IP: u64 = 1 << 0;
const TID: u64 = 1 << 1;
const TIME: u64 = 1 << 2;
const ADDR: u64 = 1 << 3;
const READ: u64 = 1 << 4;
const CALLCHAIN: u64 = 1 << 5;
const ID: u64 = 1 << 6;
const CPU: u64 = 1 << 7;
const PERIOD: u64 = 1 << 8;
const STREAM_ID: u64 = 1 << 9;
const RAW: u64 = 1 << 10;
const BRANCH_STACK: u64 = 1 << 11;
const IDENTIFIER: u64 = 1 << 16;

const READ_TIMES: u64 = 0b11;
const READ_GROUP: u64 = 1 << 3;
/// `PERF_FORMAT_ID` and `PERF_FORMAT_LOST`, each of which adds a word to every counter.
const READ_EXTRAS: u64 = 1 << 2 | 1 << 4;

const FREQUENCY: u64 = 1 << 10;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const EXCLUDE_CALLCHAIN_USER: u64 = 1 << 22;

const BRANCH_CALL_STACK: u64 = 1 << 11;
const BRANCH_HW_INDEX: u64 = 1 << 17;

const TYPE_SOFTWARE: u32 = 1;
const SOFTWARE_TASK_CLOCK: u64 = 1;
const SOFTWARE_BPF_OUTPUT: u64 = 10;
const OFF_CPU: &str = "offcpu-time";
/// `MAX_STACKS` in perf's `off_cpu.bpf.c`.
const OFF_CPU_MAX_STACK: u16 = 32;
/// The usual `kernel.perf_event_max_stack`.
const DEFAULT_MAX_STACK: u16 = 127;
/// The size of the fields that are read. Older kernels have fewer, and the rest count as 0.
const ATTR_BYTES: usize = 112;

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
}

/// Where a sample's callers in user space are.
#[derive(Clone, Copy, Debug)]
pub(super) enum Callers {
    NotRecorded,
    InChain {
        most: u16,
    },
    /// `--call-graph dwarf`
    InStackCopy,
    /// `--call-graph lbr`
    InBranches,
}

#[derive(Default)]
pub(super) struct Event {
    pub name: String,
    /// Whether its periods are nanoseconds.
    pub is_clock: bool,
    is_bpf_output: bool,
    fixed_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    branch_sample_type: u64,
    max_stack: u16,
}

impl Event {
    pub fn parse(attr: &[u8]) -> Result<Self, Error> {
        let mut padded = attr.to_vec();
        padded.resize(ATTR_BYTES, 0);
        let at = |offset| Bytes(&padded).after(offset);
        let (kind, config, flags) = (at(0)?.u32()?, at(8)?.u64()?, at(40)?.u64()?);
        Ok(Self {
            name: format!("event {kind}:{config:#x}"),
            is_clock: kind == TYPE_SOFTWARE && config <= SOFTWARE_TASK_CLOCK,
            is_bpf_output: (kind, config) == (TYPE_SOFTWARE, SOFTWARE_BPF_OUTPUT),
            fixed_period: if flags & FREQUENCY == 0 {
                at(16)?.u64()?
            } else {
                1
            },
            sample_type: at(24)?.u64()?,
            read_format: at(32)?.u64()?,
            flags,
            branch_sample_type: at(72)?.u64()?,
            max_stack: Some(at(108)?.u16()?)
                .filter(|&most| most > 0)
                .unwrap_or(DEFAULT_MAX_STACK),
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

    fn has(&self, field: u64) -> bool {
        self.sample_type & field != 0
    }

    /// The bytes that `fields` take in this event's samples: 8 for each one that it has.
    fn size(&self, fields: u64) -> u64 {
        words_in(self.sample_type & fields) * 8
    }

    /// The event ID in a sample. perf ensures that it is at the same offset for all of
    /// a file's events.
    pub fn sample_id(&self, body: Bytes) -> Option<u64> {
        let offset = match self.has(IDENTIFIER) {
            true => 0,
            false => self.has(ID).then(|| self.size(IP | TID | TIME | ADDR))?,
        };
        body.after(offset).ok()?.u64().ok()
    }

    /// The ID at the end of a record that is no sample.
    pub fn trailing_id(&self, body: Bytes) -> Option<u64> {
        match self.has(IDENTIFIER) {
            true => self.trailing(body, IDENTIFIER, 0),
            false => self.trailing(body, ID, STREAM_ID | CPU),
        }
    }

    /// The time at the end of a record that is no sample.
    pub fn trailing_time(&self, body: Bytes) -> Option<u64> {
        self.trailing(body, TIME, ID | STREAM_ID | CPU | IDENTIFIER)
    }

    fn trailing(&self, body: Bytes, field: u64, later_fields: u64) -> Option<u64> {
        let offset = (body.0.len() as u64).checked_sub(self.size(field | later_fields));
        let offset = offset.filter(|_| self.flags & SAMPLE_ID_ALL != 0 && self.has(field))?;
        body.after(offset).ok()?.u64().ok()
    }

    /// A sample, and its time if it has one.
    pub fn sample(
        &self,
        event: usize,
        cpu_mode: u16,
        body: Bytes,
    ) -> Result<(PerfSample, Option<u64>), Error> {
        let mut body = body.after(self.size(IDENTIFIER))?;
        let word = |body: &mut Bytes, field| self.has(field).then(|| body.u64()).transpose();
        let ip = word(&mut body, IP)?.unwrap_or(0);
        let task = word(&mut body, TID)?.unwrap_or(u64::MAX);
        let time = word(&mut body, TIME)?;
        body.take(self.size(ADDR | ID | STREAM_ID | CPU))?;
        let period = word(&mut body, PERIOD)?.unwrap_or(self.fixed_period);
        if self.has(READ) {
            let counters = if self.read_format & READ_GROUP == 0 {
                1
            } else {
                body.u64()?
            };
            let each = 8 + 8 * words_in(self.read_format & READ_EXTRAS);
            body.take(8 * words_in(self.read_format & READ_TIMES))?;
            body.take(counters.saturating_mul(each))?;
        }
        let depth = word(&mut body, CALLCHAIN)?.unwrap_or(0);
        let chain = Bytes(body.take(depth.saturating_mul(8))?).words().collect();
        if self.has(RAW) {
            let size = body.u32()?;
            let raw = Bytes(body.take(size.into())?);
            if let Some(wait) = self.is_bpf_output.then(|| wait(event, raw)).flatten() {
                return Ok((wait, time));
            }
        }
        let entries = word(&mut body, BRANCH_STACK)?.unwrap_or(0);
        if entries > 0 && self.branch_sample_type & BRANCH_HW_INDEX != 0 {
            body.u64()?;
        }
        let entries = body.take(entries.saturating_mul(Branch::ENTRY_BYTES as u64))?;
        let sample = PerfSample {
            ip,
            branches: Branch::decode_all(entries).collect(),
            event,
            cpu_mode,
            pid: task as u32,
            tid: (task >> 32) as u32,
            period,
            chain,
            callers: self.callers(),
        };
        Ok((sample, time))
    }

    fn callers(&self) -> Callers {
        if self.has(BRANCH_STACK) && self.branch_sample_type & BRANCH_CALL_STACK != 0 {
            Callers::InBranches
        } else if !self.has(CALLCHAIN) {
            Callers::NotRecorded
        } else if self.flags & EXCLUDE_CALLCHAIN_USER != 0 {
            Callers::InStackCopy
        } else {
            Callers::InChain {
                most: self.max_stack,
            }
        }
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
        callers: Callers::InChain {
            most: OFF_CPU_MAX_STACK,
        },
    })
}

fn words_in(fields: u64) -> u64 {
    fields.count_ones().into()
}
