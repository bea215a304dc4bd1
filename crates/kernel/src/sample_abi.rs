//! What samples of perf events share with user space. The build turns this into a C header.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::abi::Vma;

/// Samples in user mode are left out.
pub const EXCLUDES_USER: u64 = 1;
/// Samples in the kernel are left out.
pub const EXCLUDES_KERNEL: u64 = 2;

/// The sample has no separate leaf: it points at the instruction that was interrupted.
pub const LEAF_NONE: u32 = 0;
/// Its leaf is a packed user frame.
pub const LEAF_FRAME: u32 = 1;
/// Its leaf is a user address, whose file BPF does not know yet.
pub const LEAF_ADDRESS: u32 = 2;
/// Its leaf is a kernel address.
pub const LEAF_KERNEL: u32 = 3;
/// The sample is in an excluded mode. It is never sent.
pub const LEAF_EXCLUDED: u32 = 4;

/// A sample's precise instruction and branch records, which add to the stack at its interrupt. The
/// branch records follow this header, newest first.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct SampleRecord {
    /// [`RECORD_SAMPLE`](crate::abi::RECORD_SAMPLE).
    pub kind: u32,
    /// One of the `LEAF_*` values.
    pub leaf_kind: u32,
    /// The key of the stack, the leaf and the branch records together.
    pub key: u64,
    /// The key of the stack.
    pub stack: u64,
    /// The instruction that the CPU attributed the sample to.
    pub leaf: u64,
    /// When, by `CLOCK_MONOTONIC`.
    pub time_ns: u64,
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
    /// The mapping of a leaf that is a user address.
    pub vma: Vma,
}

/// A return address that a uretprobe has replaced. It comes as memory, at the stack pointer with
/// which its function was entered.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, KnownLayout)]
pub struct TakenReturn {
    /// What stands in its place.
    pub trampoline: u64,
    /// The return address.
    pub address: u64,
}
