//! The records that BPF sends through its rings. The build turns this into a C header.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::abi::{Event, Vma, Weight};

/// A [`UserRecord`].
pub const RECORD_USER: u32 = 1;
/// A [`KernelRecord`].
pub const RECORD_KERNEL: u32 = 2;
/// A [`MemoryRecord`].
pub const RECORD_MEMORY: u32 = 3;
/// A [`UserRecord`] whose walk user space is to finish.
pub const RECORD_SNAPSHOT: u32 = 4;
/// A [`WeightRecord`].
pub const RECORD_WEIGHT: u32 = 5;
/// A [`SampleRecord`](crate::sample_abi::SampleRecord).
pub const RECORD_SAMPLE: u32 = 7;
/// A [`MemoryRecord`] with a piece of a runtime's data, under that data's key. Its `address` is the
/// piece's offset.
pub const RECORD_BYTES: u32 = 8;
/// A [`QuestionRecord`].
pub const RECORD_QUESTION: u32 = 9;

/// A question wakes user space unless another has within this time. User space then looks again.
pub const QUESTION_WAIT_NS: u64 = 8_000_000;

/// A runtime's steps ask what frames a key stands for. The question's bytes follow.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct QuestionRecord {
    /// [`RECORD_QUESTION`].
    pub kind: u32,
    /// The runtime's number.
    pub runtime: u32,
    /// The key.
    pub key: u64,
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
    /// When it was asked, by `CLOCK_MONOTONIC`.
    pub time_ns: u64,
}

/// An event with its weight. A count map's key is its time and its event.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
pub struct WeightRecord {
    /// [`RECORD_WEIGHT`], or 0 if it is a sum from a count map.
    pub kind: u64,
    /// When it happened or ended, by `CLOCK_MONOTONIC`. It is 0 if times are not kept.
    pub time_ns: u64,
    /// What happened.
    pub event: Event,
    /// Its weight.
    pub weight: Weight,
}

/// A user stack, or the start of one. The walk's cursor and frames follow it.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct UserRecord {
    /// [`RECORD_USER`] or [`RECORD_SNAPSHOT`].
    pub kind: u32,
    /// How the walk ended in BPF.
    pub ending: u32,
    /// The user stack's key.
    pub key: u64,
    /// If the walk was parked, the key under which the rest of its frames may come. Else 0.
    pub rest: u64,
    /// The first frame of that remainder.
    pub pending_frame: u64,
    /// When, by `CLOCK_MONOTONIC`.
    pub time_ns: u64,
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
    /// In a snapshot, the first address copied.
    pub stack_start: u64,
    /// In a snapshot, the address after the last. Pages between that have no record were absent.
    pub stack_end: u64,
    /// In a snapshot, the mapping of the frame at the cursor.
    pub vma: Vma,
}

/// A kernel stack, and the key of the user stack that goes with it.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct KernelRecord {
    /// [`RECORD_KERNEL`].
    pub kind: u32,
    /// How many frames follow, leaf first.
    pub frame_count: u32,
    /// The key of the kernel and user stacks together.
    pub key: u64,
    /// The user stack's key.
    pub user_key: u64,
    /// When it was first seen, by `CLOCK_BOOTTIME`, as the load times of BPF programs are.
    pub boot_ns: u64,
}

/// The header of some bytes of a snapshot. These records come before their [`UserRecord`], and
/// where two overlap the later one wins.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct MemoryRecord {
    /// [`RECORD_MEMORY`].
    pub kind: u32,
    /// Unused.
    pub padding: u32,
    /// The snapshot's key.
    pub key: u64,
    /// Where the bytes were.
    pub address: u64,
}
