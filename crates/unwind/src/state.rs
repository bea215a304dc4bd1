//! A walk's state, as BPF and user space share it. The build turns this file into a C header.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub use crate::arch::registers::*;
use crate::rule::Rule;
pub use crate::runtime_state::*;

/// The pc is an instruction about to run. Without this flag it is a return address.
pub const CURSOR_AT_INSTRUCTION: u32 = 1;
/// The step that led here was a guess, not from CFI, so the pc has yet to be checked.
pub const CURSOR_UNPROVEN: u32 = 2;
/// A language runtime is handling the frame at the cursor, and takes the next step too.
pub const CURSOR_IN_RUNTIME: u32 = 4;
/// The runtime that claims the frame at the cursor has declined it, so native rules apply.
pub const CURSOR_DECLINED: u32 = 8;
/// With [`CURSOR_DECLINED`]: the runtime's own frames replace this one, so it is not kept.
pub const CURSOR_REPLACED: u32 = 16;
/// A step by the frame pointer led here, and the stack pointer may be higher than it seems.
pub const CURSOR_SP_IS_LOW: u32 = 32;

/// Stacks of up to this many frames are exact. Beyond that, repeated frames are folded.
pub const EXACT_FRAMES: usize = 1024;
/// The most frames that a stack keeps.
pub const FRAME_CAPACITY: usize = 1536;
/// The most steps that a walk takes.
pub const STEP_LIMIT: u32 = 131072;

/// A frame in a file is one word: the file's ID, then the file offset in this many low bits.
pub const FRAME_OFFSET_BITS: u32 = 36;
/// With this bit set and [`FRAME_ITEM`] clear, the rest of a frame is an address in generated code.
pub const FRAME_ANONYMOUS: u64 = 0x4000_0000_0000_0000;
/// The frame that stands for folded repeats. No file has ID 0.
pub const FRAME_RECURSION: u64 = 1;
/// With this bit set, a frame is an item from a runtime: the runtime's number, a tag and a value.
/// Labels are items too, and so are part of the stack's key.
pub const FRAME_ITEM: u64 = 0x8000_0000_0000_0000;
/// The position of an item's five-bit runtime number.
pub const ITEM_RUNTIME_SHIFT: u32 = 58;
/// The item is a label, not a frame.
pub const ITEM_LABEL: u64 = 0x0200_0000_0000_0000;
/// The item's value is the hash of a string, which is sent separately.
pub const ITEM_TEXT: u64 = 0x0100_0000_0000_0000;
/// How many bits an item's value has. Its tag is the four above them.
pub const ITEM_VALUE_BITS: u32 = 52;

/// In [`Mapping::rules`] of generated code: user space has not seen this mapping. It may be a copy
/// of a file's text, so only the frames that a runtime claims in it can be trusted.
pub const MAPPING_IS_UNLISTED: u64 = 0x8000_0000_0000_0000;

/// Memory is copied in aligned blocks of this size. It divides every page size, so a read within
/// one block succeeds or fails as a whole.
pub const BLOCK_SIZE: usize = 4096;
/// The most bytes of stack that one read copies.
pub const WINDOW_SIZE: usize = BLOCK_SIZE;
/// How many mappings a walk remembers.
pub const MAPPINGS_AT_HAND: usize = 8;
/// The rule cache has two to the power of this many entries.
pub const RULE_CACHE_BITS: u32 = 12;
/// How many entries the rule cache has.
pub const RULE_CACHE_SIZE: usize = 1 << RULE_CACHE_BITS;
/// Its index has a pair of places for each hash of a frame.
pub const RULE_INDEX_SIZE: usize = 2 * RULE_CACHE_SIZE;

/// A walk's position. It is enough to resume the walk later, in BPF or in user space.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Cursor {
    /// Each register's value, or the address where it was saved. Most are never needed, so they are
    /// read only on demand.
    pub registers: [u64; REGISTER_COUNT],
    /// A bit for each register whose value can be recovered.
    pub known: RegisterSet,
    /// A bit for each register whose entry is an address.
    pub in_memory: RegisterSet,
    /// The `CURSOR_*` flags.
    pub flags: u32,
    /// How many frames the walk has kept.
    pub frame_count: u32,
    /// Whether the stack is known not to be the one that the thread began on. It is set only when
    /// the walk is parked or handed to user space.
    pub is_on_fiber: u32,
    /// How many times the walk has been parked and resumed.
    pub resume_count: u32,
    /// Where the thread's thread-local storage is. It is set like `is_on_fiber`, and for a
    /// runtime's steps.
    pub thread_pointer: u64,
    /// The kernel's number for the address space, which an exec changes. It is set likewise.
    pub address_space: u64,
    /// The position within a language runtime's stack.
    pub runtime: RuntimeCursor,
}

/// A range of executable memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Mapping {
    /// Its first address.
    pub start: u64,
    /// Its length in bytes.
    pub size: u64,
    /// Added to an address, it gives the frame.
    pub frame_bias: u64,
    /// A handle on its unwind rules, which only the environment (BPF or user space) interprets. For
    /// generated code it is 0 unless a runtime claims some of the process's.
    pub rules: u64,
}

/// An entry of the rule cache. File IDs are never reused, so it cannot go stale.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct CachedRule {
    /// The frame, or 0.
    pub frame: u64,
    /// Its rule.
    pub rule: Rule,
}

/// All of a walk's mutable state. The cursor and frames come first, so BPF can send them in place.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Walk {
    /// Where the walk stands.
    pub cursor: Cursor,
    /// The frames so far, leaf first.
    pub frames: [u64; FRAME_CAPACITY],
    /// A hash of those frames.
    pub hash: u64,
    /// All the kept frames that are not items, ORed together.
    pub frame_bits: u64,
    /// The frame at the cursor, once it is known to be real and until it is kept. Else 0.
    pub pending_frame: u64,
    /// The environment's handle on the process.
    pub process: u64,
    /// The address that uretprobes substitute for return addresses, or 0.
    pub trampoline: u64,
    /// The bits of a return address that are not its signature.
    pub code_mask: u64,
    /// An address in the page that the last failed read needed.
    pub absent: u64,
    /// The key under which captured memory is sent, or 0 if there has been no capture.
    pub snapshot_key: u64,
    /// The work done so far, in steps. A costly step counts as several.
    pub steps: u32,
    /// The environment's handle on the descriptor that claims the pending frame.
    pub claimant: u32,
    /// Whether `room` has been readied for this walk.
    pub has_room: u32,
    /// Whether runtimes are capturing memory for a snapshot.
    pub is_capturing: u32,
    /// The address of the window's first byte.
    pub window_start: u64,
    /// A word can be read from the window at any offset below this.
    pub window_reach: u32,
    /// How many mappings have been looked up.
    pub mapping_count: u32,
    /// The place in `rule_cache` of the rule that was found last.
    pub last_rule: u32,
    /// How many rules have ever been put there.
    pub rule_count: u32,
    /// The mapping of the frame at the cursor.
    pub mapping: Mapping,
    /// The last few mappings looked up.
    pub mappings: [Mapping; MAPPINGS_AT_HAND],
    /// A copy of a part of the stack.
    pub window: [u8; WINDOW_SIZE],
    /// Rules, in the order that their frames were met. They are kept from one walk to the next.
    pub rule_cache: [CachedRule; RULE_CACHE_SIZE],
    /// Where to look for a frame there.
    pub rule_index: [u16; RULE_INDEX_SIZE],
    /// Working memory that only language runtimes use.
    pub room: RuntimeRoom,
}
