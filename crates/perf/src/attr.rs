//! An event's `perf_event_attr`, which decides how its samples are laid out.

use crate::{Bytes, Damaged, UserState};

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
const REGS_USER: u64 = 1 << 12;
const STACK_USER: u64 = 1 << 13;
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
const BRANCH_COUNTERS: u64 = 1 << 19;
const ABI_64: u64 = 2;

/// Entries of a call chain from here up are `PERF_CONTEXT_*` markers, and no frames.
pub const FIRST_MARKER: u64 = -4095i64 as u64;

/// The size of a `perf_branch_entry`.
const BRANCH_BYTES: u64 = 24;
/// The usual `kernel.perf_event_max_stack`.
const DEFAULT_MAX_STACK: u16 = 127;
/// The size of the fields that are read. Older kernels have fewer, and the rest count as 0.
const ATTR_BYTES: usize = 112;

/// The fields of a `PERF_RECORD_SAMPLE`. Those that its event does not record are empty.
pub struct Sample<'a> {
    /// Where the event struck.
    pub ip: u64,
    /// The process, or `u32::MAX`.
    pub pid: u32,
    /// The thread, or `u32::MAX`.
    pub tid: u32,
    /// When, by its event's clock.
    pub time_ns: Option<u64>,
    /// How many events it stands for.
    pub period: u64,
    /// Words, leaf first, with the kernel's context markers.
    pub chain: Bytes<'a>,
    /// What a tracepoint or a BPF program wrote.
    pub raw: Bytes<'a>,
    /// Its `perf_branch_entry`s, newest first.
    pub branches: &'a [u8],
    /// A kernel thread has none.
    pub user: Option<UserState<'a>>,
}

/// Where a sample's callers in user space are.
#[derive(Clone, Copy, Debug)]
pub enum Callers {
    /// Without `-g`.
    NotRecorded,
    /// `--call-graph fp`
    InChain {
        /// The depth at which the kernel stops.
        most: u16,
    },
    /// `--call-graph dwarf`
    InStackCopy,
    /// `--call-graph lbr`
    InBranches,
}

/// The parts of a `perf_event_attr` that reading its event's records needs.
#[derive(Default)]
pub struct Attr {
    /// `PERF_TYPE_*`
    pub kind: u32,
    /// Which event of that type it is.
    pub config: u64,
    fixed_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    branch_sample_type: u64,
    user_registers: u64,
    max_stack: u16,
}

impl Attr {
    /// Reads a `perf_event_attr` of any version.
    pub fn parse(attr: &[u8]) -> Result<Self, Damaged> {
        let mut padded = attr.to_vec();
        padded.resize(ATTR_BYTES, 0);
        let at = |offset| Bytes(&padded).after(offset);
        let flags = at(40)?.u64()?;
        Ok(Self {
            kind: at(0)?.u32()?,
            config: at(8)?.u64()?,
            fixed_period: if flags & FREQUENCY == 0 {
                at(16)?.u64()?
            } else {
                1
            },
            sample_type: at(24)?.u64()?,
            read_format: at(32)?.u64()?,
            flags,
            branch_sample_type: at(72)?.u64()?,
            user_registers: at(80)?.u64()?,
            max_stack: Some(at(108)?.u16()?)
                .filter(|&most| most > 0)
                .unwrap_or(DEFAULT_MAX_STACK),
        })
    }

    /// That of an event with `sample_id_all` set, which takes no samples.
    pub fn side_band(sample_type: u64) -> Self {
        Self {
            sample_type,
            flags: SAMPLE_ID_ALL,
            ..Self::default()
        }
    }

    /// That of such an event whose samples have these user registers.
    pub fn copying(sample_type: u64, user_registers: u64) -> Self {
        Self {
            user_registers,
            ..Self::side_band(sample_type)
        }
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

    /// The process and the thread at the end of a record that is no sample.
    pub fn trailing_task(&self, body: Bytes) -> Option<(u32, u32)> {
        let task = self.trailing(body, TID, TIME | ID | STREAM_ID | CPU | IDENTIFIER)?;
        Some((task as u32, (task >> 32) as u32))
    }

    fn trailing(&self, body: Bytes, field: u64, later_fields: u64) -> Option<u64> {
        let offset = (body.0.len() as u64).checked_sub(self.size(field | later_fields));
        let offset = offset.filter(|_| self.flags & SAMPLE_ID_ALL != 0 && self.has(field))?;
        body.after(offset).ok()?.u64().ok()
    }

    /// Reads the body of one of this event's samples.
    pub fn sample<'a>(&self, body: Bytes<'a>) -> Result<Sample<'a>, Damaged> {
        let mut body = body.after(self.size(IDENTIFIER))?;
        let word = |body: &mut Bytes, field| self.has(field).then(|| body.u64()).transpose();
        let ip = word(&mut body, IP)?.unwrap_or(0);
        let task = word(&mut body, TID)?.unwrap_or(u64::MAX);
        let time_ns = word(&mut body, TIME)?;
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
        let chain = Bytes(body.take(depth.saturating_mul(8))?);
        let raw_bytes = if self.has(RAW) { body.u32()? } else { 0 };
        let raw = Bytes(body.take(raw_bytes.into())?);
        let entries = word(&mut body, BRANCH_STACK)?.unwrap_or(0);
        if entries > 0 && self.branch_sample_type & BRANCH_HW_INDEX != 0 {
            body.u64()?;
        }
        let branches = body.take(entries.saturating_mul(BRANCH_BYTES))?;
        if self.branch_sample_type & BRANCH_COUNTERS != 0 {
            body.take(entries.saturating_mul(8))?;
        }
        Ok(Sample {
            ip,
            pid: task as u32,
            tid: (task >> 32) as u32,
            time_ns,
            period,
            chain,
            raw,
            branches,
            user: self.user_state(body)?,
        })
    }

    fn user_state<'a>(&self, mut body: Bytes<'a>) -> Result<Option<UserState<'a>>, Damaged> {
        let abi = if self.has(REGS_USER) { body.u64()? } else { 0 };
        if abi == 0 {
            return Ok(None);
        }
        let values = Bytes(body.take(8 * words_in(self.user_registers))?);
        let size = if self.has(STACK_USER) { body.u64()? } else { 0 };
        let room = body.take(size)?;
        let copied = if size > 0 { body.u64()? } else { 0 };
        Ok(Some(UserState {
            is_64_bit: abi & ABI_64 != 0,
            stack: Bytes(room).take(copied)?,
            mask: self.user_registers,
            values,
        }))
    }

    /// Where its samples have their callers.
    pub fn callers(&self) -> Callers {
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

fn words_in(fields: u64) -> u64 {
    fields.count_ones().into()
}
