//! Reading the stacks that BPF sends.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{self, Receiver};

use libbpf_rs::{MapHandle, RingBuffer, RingBufferBuilder};
use rootward_unwind::Ending;
use rootward_unwind::state::Cursor;
use zerocopy::FromBytes;

use crate::abi::{
    KernelRecord, MemoryRecord, QuestionRecord, RECORD_BYTES, RECORD_KERNEL, RECORD_MEMORY,
    RECORD_QUESTION, RECORD_SAMPLE, RECORD_SNAPSHOT, RECORD_USER, RECORD_WEIGHT, UserRecord,
    WeightRecord,
};
use crate::error::{During, Error};
use crate::probe_abi::{HeapRecord, RECORD_HEAP};
use crate::sample_abi::SampleRecord;
use crate::{Bpf, lock};

/// A user stack, as far as BPF walked it.
#[derive(Clone, Debug)]
pub struct UserStack {
    /// Whose it is, and under which key.
    pub header: UserRecord,
    /// How the walk ended in BPF.
    pub ending: Ending,
    /// Where it stopped.
    pub cursor: Cursor,
    /// Its packed frames, leaf first.
    pub frames: Vec<u64>,
}

/// One message from BPF.
#[derive(Debug)]
pub enum Record {
    /// A user stack, or a part of one.
    User(Box<UserStack>),
    /// The start of a user stack that user space must finish. Its memory came in earlier records.
    Snapshot(Box<UserStack>),
    /// An event with its time, or one that the count map had no room for.
    Weight(Box<WeightRecord>),
    /// Kernel addresses, leaf first. The header has the key of the user stack.
    Kernel(KernelRecord, Vec<u64>),
    /// A sample's leaf, and its branch records as the kernel lays them out.
    Sample(Box<SampleRecord>, Vec<u8>),
    /// Bytes of a snapshot.
    Memory(MemoryRecord, Vec<u8>),
    /// A piece of a runtime's data, such as a name or a table of lines.
    Bytes(MemoryRecord, Vec<u8>),
    /// An allocation, a free, or the end of a process's heap.
    Heap(HeapRecord),
    /// A runtime's question.
    Question(QuestionRecord, Vec<u8>),
}

impl Record {
    /// When it was sent, by `CLOCK_MONOTONIC`, if this kind of record has a timestamp.
    pub fn time_ns(&self) -> Option<u64> {
        match self {
            Self::User(stack) | Self::Snapshot(stack) => Some(stack.header.time_ns),
            Self::Sample(sample, _) => Some(sample.time_ns),
            Self::Question(question, _) => Some(question.time_ns),
            Self::Heap(event) => Some(event.time_ns),
            _ => None,
        }
    }
}

/// How the name of a group of CPUs' ring starts: see [`CPUS_PER_RING`](crate::abi::CPUS_PER_RING).
pub(crate) const GROUP_RING: &str = "rw_times_";

/// The ring of records, and the rings of any further groups of CPUs.
pub struct Records {
    rings: Vec<(MapHandle, RingBuffer<'static>)>,
    parsed: Receiver<Record>,
}

impl Records {
    /// Maps the rings of a loaded object.
    pub fn new(bpf: &Bpf) -> Result<Self, Error> {
        let (sender, parsed) = mpsc::channel();
        let open = |name: String| {
            let map = MapHandle::try_from(&bpf.map(&name)).during("open the ring buffer")?;
            let (mut builder, sender) = (RingBufferBuilder::new(), sender.clone());
            let forward = move |bytes: &[u8]| {
                let _ = parse(bytes).map(|record| sender.send(record));
                0
            };
            builder.add(&map, forward).during("map the ring buffer")?;
            let ring = builder.build().during("map the ring buffer")?;
            Ok((map, ring))
        };
        let count = lock(&bpf.newest).config.ring_groups;
        let groups = (1..count).map(|group| format!("{GROUP_RING}{group}"));
        let rings = ["rw_records".into()].into_iter().chain(groups).map(open);
        Ok(Self {
            rings: rings.collect::<Result<_, Error>>()?,
            parsed,
        })
    }

    /// Takes up to `limit` records from each ring, in the order sent, and tells whether more may
    /// wait.
    pub fn take(&mut self, limit: usize) -> (Vec<Record>, bool) {
        let taken = self.rings.iter().map(|(_, ring)| ring.consume_raw_n(limit));
        let more = taken.max().is_some_and(|most| most as usize == limit);
        (self.parsed.try_iter().collect(), more)
    }

    /// A descriptor for each ring, readable when records wait.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(|(map, _)| map.as_fd())
    }
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes)
}

pub(crate) fn parse(bytes: &[u8]) -> Option<Record> {
    match u32::read_from_prefix(bytes).ok()?.0 {
        RECORD_WEIGHT => Some(Record::Weight(
            WeightRecord::read_from_bytes(bytes).ok()?.into(),
        )),
        kind @ (RECORD_USER | RECORD_SNAPSHOT) => {
            let record = if kind == RECORD_USER {
                Record::User
            } else {
                Record::Snapshot
            };
            let (header, rest) = UserRecord::read_from_prefix(bytes).ok()?;
            let (cursor, frames) = Cursor::read_from_prefix(rest).ok()?;
            Some(record(Box::new(UserStack {
                header,
                ending: Ending::from_code(header.ending)?,
                cursor,
                frames: words(frames).collect(),
            })))
        }
        RECORD_HEAP => HeapRecord::read_from_bytes(bytes).ok().map(Record::Heap),
        RECORD_KERNEL => {
            let (header, frames) = KernelRecord::read_from_prefix(bytes).ok()?;
            let frames = words(frames).filter(|&address| address < rootward_perf::FIRST_MARKER);
            Some(Record::Kernel(header, frames.collect()))
        }
        RECORD_SAMPLE => {
            let (header, branches) = SampleRecord::read_from_prefix(bytes).ok()?;
            Some(Record::Sample(header.into(), branches.to_vec()))
        }
        RECORD_BYTES => {
            let (header, part) = MemoryRecord::read_from_prefix(bytes).ok()?;
            Some(Record::Bytes(header, part.to_vec()))
        }
        RECORD_QUESTION => {
            let (header, question) = QuestionRecord::read_from_prefix(bytes).ok()?;
            Some(Record::Question(header, question.to_vec()))
        }
        RECORD_MEMORY => {
            let (header, memory) = MemoryRecord::read_from_prefix(bytes).ok()?;
            Some(Record::Memory(header, memory.to_vec()))
        }
        _ => None,
    }
}
