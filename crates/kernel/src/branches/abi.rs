//! What the branch programs share with user space. The build turns this into a C header.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The site may be the traced function's return. Its stack is walked if the value is a wanted one.
pub const SITE_RETURN: u32 = 1;
/// The site may be a tail call out of the probed code, so its stack is walked.
pub const SITE_EXIT: u32 = 2;
/// The branch's target is the value of its operand: see [`BranchSite::displacement`].
pub const SITE_INDIRECT: u32 = 4;
/// The target is read from memory, at the address that the operand gives.
pub const SITE_IN_MEMORY: u32 = 8;

/// As a register number: none. Ordinary register numbers are word indexes into `pt_regs`.
pub const NO_REGISTER: u32 = 255;
/// As a register number: the file's load bias.
pub const LOAD_BIAS: u32 = 254;

/// The site of a hit that comes after a kernel function has returned.
pub const AFTER_RETURN: u32 = 0xffff_ffff;
/// The cookie of uprobes that cannot each have their own. Their sites are found by file offset.
pub const SITE_BY_OFFSET: u64 = 0xffff_fffe;
/// How many entries a snapshot has room for.
pub const SNAPSHOT_ENTRIES: usize = 64;

/// A probed instruction. Its index is its probe's cookie.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Immutable, IntoBytes)]
pub struct BranchSite {
    /// Its address in the kernel, or as its file states it.
    pub address: u64,
    /// The start of the contiguous code that holds it. A jump within that is not a tail call.
    pub part_start: u64,
    /// How long that code is.
    pub part_size: u64,
    /// The operand is this, plus `base`, plus `index` times `scale`.
    pub displacement: u64,
    /// The base register.
    pub base: u32,
    /// The index register.
    pub index: u32,
    /// 1, 2, 4 or 8.
    pub scale: u32,
    /// The `SITE_*` bits.
    pub flags: u32,
    /// The register that it tests besides the flags, or [`NO_REGISTER`].
    pub tested: u64,
}

/// The return values whose paths are wanted: those in either range, once masked.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Immutable, IntoBytes)]
pub struct WantedValues {
    /// The bits that hold the value.
    pub mask: u64,
    /// Each range's first value.
    pub first: [u64; 2],
    /// Each range's last value minus its first.
    pub more: [u64; 2],
}

/// What the programs are loaded with.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Immutable, IntoBytes)]
pub struct BranchConfig {
    /// Which returns get a stack.
    pub wanted: WantedValues,
    /// Whether to track calls by goroutine, since goroutines change threads and move their stacks.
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
    /// Rises whenever hits may have been missed. A call during which it changes is incomplete.
    pub breaks: u64,
    /// How many records were lost for lack of room.
    pub lost: u64,
    /// How many of the target's returns were seen. It is counted only when taking snapshots.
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
    /// Identifies the stack that the code runs on: a thread's, a goroutine's or an interrupt's.
    pub strand: u64,
    /// [`BranchState::breaks`].
    pub breaks: u64,
    /// The stack pointer.
    pub sp: u64,
    /// The register that holds return values.
    pub value: u64,
    /// The value of the site's [`BranchSite::tested`].
    pub tested: u64,
    /// Where an indirect branch leads, or 0 if that could not be read.
    pub target: u64,
    /// The target as a packed frame, if it is user code outside the site's part. Else 0.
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
    /// Each entry's two addresses as packed frames, if they are in user-space files. Else 0.
    pub frames: [[u64; 2]; SNAPSHOT_ENTRIES],
}
