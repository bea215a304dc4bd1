//! What the branch programs share with user space. The build turns this into a C header.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The site may be the traced function's return, so the stack is wanted if the value is.
pub const SITE_RETURN: u32 = 1;
/// It may be a tail call out of the probed code, so the stack is wanted.
pub const SITE_EXIT: u32 = 2;
/// Its target is the sum of its operand.
pub const SITE_INDIRECT: u32 = 4;
/// Its target is in memory, at that sum.
pub const SITE_IN_MEMORY: u32 = 8;

/// An operand's register, where it has none. The others are words of `pt_regs`.
pub const NO_REGISTER: u32 = 255;
/// Stands for the distance of the file in memory from its own addresses.
pub const LOAD_BIAS: u32 = 254;

/// The site of a hit that comes after a kernel function has returned.
pub const AFTER_RETURN: u32 = 0xffff_ffff;
/// The cookie of uprobes that share one, and are told apart by their file offsets.
pub const SITE_BY_OFFSET: u64 = 0xffff_fffe;
/// How many entries a snapshot has room for.
pub const SNAPSHOT_ENTRIES: usize = 64;

/// A probed instruction. Its index is its probe's cookie.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Immutable, IntoBytes)]
pub struct BranchSite {
    /// Its address in the kernel, or as its file states it.
    pub address: u64,
    /// Where the code around it starts. A jump that stays in there is no tail call.
    pub part_start: u64,
    /// How long that code is.
    pub part_size: u64,
    /// The operand is this, plus `base`, plus `index` times `scale`.
    pub displacement: u64,
    /// A register.
    pub base: u32,
    /// A register.
    pub index: u32,
    /// 1, 2, 4 or 8.
    pub scale: u32,
    /// The `SITE_*` bits.
    pub flags: u32,
}

/// The return values whose paths are wanted: those in either range, once masked.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Immutable, IntoBytes)]
pub struct WantedValues {
    /// The bits that hold the value.
    pub mask: u64,
    /// Each range's first value.
    pub first: [u64; 2],
    /// How many more it has.
    pub more: [u64; 2],
}

/// What the programs are loaded with.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Immutable, IntoBytes)]
pub struct BranchConfig {
    /// Which returns get a stack.
    pub wanted: WantedValues,
    /// Whether calls belong to goroutines, which change threads and move their stacks.
    pub follows_goroutines: u64,
}

/// Variables that both sides see.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct BranchState {
    /// While this is 0, hits are only counted.
    pub is_on: u64,
    /// Hits of breakpoints in any process, and snapshots sent.
    pub hits: u64,
    /// How often hits have been missed: a call that spans a change of this has holes.
    pub breaks: u64,
    /// Records that found no room.
    pub lost: u64,
    /// The target's returns, where only snapshots are taken.
    pub returns: u64,
}

/// A thread came to a site. Code addresses are without the load bias.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, KnownLayout)]
pub struct BranchHit {
    /// The site's index, or [`AFTER_RETURN`].
    pub site: u32,
    /// The CPU's flags.
    pub flags: u32,
    /// Tells apart the stacks on which calls nest: of threads, goroutines and interrupts.
    pub strand: u64,
    /// [`BranchState::breaks`].
    pub breaks: u64,
    /// The stack pointer.
    pub sp: u64,
    /// The register that holds return values.
    pub value: u64,
    /// The register that `loop` and `jrcxz` test.
    pub counter: u64,
    /// Where an indirect branch leads, or 0 if that could not be read.
    pub target: u64,
    /// The same as a packed frame, if it lies outside the site's part of a user's file. Else 0.
    pub target_frame: u64,
    /// The stack's key, where it is wanted.
    pub stack: u64,
}

/// The CPU's branch records at a hit.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, KnownLayout)]
pub struct BranchSnapshot {
    /// The hit.
    pub hit: BranchHit,
    /// The load bias.
    pub bias: u64,
    /// How many bytes of entries there are, or a negative error number.
    pub size: i64,
    /// The kernel's `perf_branch_entry`s, newest first.
    pub entries: [[u8; 24]; SNAPSHOT_ENTRIES],
    /// Each entry's two addresses as packed frames, if they are in users' files. Else 0.
    pub frames: [[u64; 2]; SNAPSHOT_ENTRIES],
}
