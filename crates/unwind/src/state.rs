//! A walk's state, as BPF and user space share it. The build turns this file into a C header.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub use crate::arch::registers::*;
use crate::rule::Rule;

/// The pc is an instruction about to run. Without this flag it is a return address.
pub const CURSOR_AT_INSTRUCTION: u32 = 1;
/// The step that led here was a guess, not from CFI, so the pc has yet to be checked.
pub const CURSOR_UNPROVEN: u32 = 2;
/// A language runtime is handling the frame at the cursor, and takes the next step too.
pub const CURSOR_IN_RUNTIME: u32 = 4;
/// The runtime that claims the frame at the cursor has declined it, so native rules apply.
pub const CURSOR_DECLINED: u32 = 8;

/// Stacks of up to this many frames are exact. Beyond that, repeated frames are folded.
pub const EXACT_FRAMES: usize = 1024;
/// The most frames that a stack keeps.
pub const FRAME_CAPACITY: usize = 1536;
/// The most steps that a walk takes.
pub const STEP_LIMIT: u32 = 131072;

/// A frame in a file is one word: the file's ID, then the file offset in this many low bits.
pub const FRAME_OFFSET_BITS: u32 = 36;
/// With this bit set, the rest of a frame is an address in anonymous memory.
pub const FRAME_ANONYMOUS: u64 = 0x8000_0000_0000_0000;
/// The frame that stands for folded repeats. No file has ID 0.
pub const FRAME_RECURSION: u64 = 1;
/// With this bit set and [`FRAME_ANONYMOUS`] clear, a frame is an item from a runtime: the
/// runtime's number, a tag and a value. Labels are items too, and so are part of the stack's key.
pub const FRAME_ITEM: u64 = 0x4000_0000_0000_0000;
/// The position of an item's four-bit runtime number.
pub const ITEM_RUNTIME_SHIFT: u32 = 58;
/// The item is a label, not a frame.
pub const ITEM_LABEL: u64 = 0x0200_0000_0000_0000;
/// The item's value is the hash of a string, which is sent separately.
pub const ITEM_TEXT: u64 = 0x0100_0000_0000_0000;
/// How many bits an item's value has. Its tag is the four above them.
pub const ITEM_VALUE_BITS: u32 = 52;

/// The number of GHC's runtime.
pub const RUNTIME_GHC: u32 = 1;
/// The number of Go's runtime.
pub const RUNTIME_GO: u32 = 2;
/// The number of CPython's runtime.
pub const RUNTIME_PYTHON: u32 = 3;
/// The runtime number of the first user-supplied stack locator. The others follow it.
pub const RUNTIME_FIRST_LOCATOR: u32 = 8;
/// How many locators a user may have.
pub const LOCATOR_LIMIT: u32 = 4;
/// A flag in [`RuntimeCursor::met`]: the latest runtime has already recorded all its frames, ahead
/// of the native walk, so the frames that it claims are unwound by native rules.
pub const RUNTIME_IS_AHEAD: u32 = 0x1_0000;
/// How many ranges of a file a runtime can claim.
pub const CLAIM_LIMIT: usize = 16;
/// How many constants a descriptor has.
pub const CONSTANT_COUNT: usize = 24;
/// How many words of state a runtime can keep during a walk.
pub const RUNTIME_STATE_WORDS: usize = 8;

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

/// The size of a cached line of memory that is not the stack.
pub const LINE_SIZE: usize = 128;
/// How many such lines a walk keeps.
pub const LINE_COUNT: usize = 32;
/// The total size of those lines.
pub const LINES_SIZE: usize = LINE_COUNT * LINE_SIZE;
/// The [`Memo`] cache has two to the power of this many entries.
pub const MEMO_BITS: u32 = 11;
/// How many entries the [`Memo`] cache has.
pub const MEMO_COUNT: usize = 1 << MEMO_BITS;
/// The largest size of a runtime's string, including its terminating zero.
pub const TEXT_SIZE: usize = 128;

/// A range of file offsets whose frames a runtime is asked about.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Claim {
    /// Its first offset.
    pub start: u32,
    /// Its length in bytes.
    pub size: u32,
}

/// Describes a file to the runtime that recognised it: the code it claims, and its constants.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Descriptor {
    /// The runtime's number.
    pub runtime: u32,
    /// Whether the runtime claims all of the file's code that has no CFI.
    pub claims_without_cfi: u32,
    /// What is added to the file offset of code to give its ELF address.
    pub code_shift: u64,
    /// The other ranges that it claims. Unused entries are empty, and come last.
    pub claims: [Claim; CLAIM_LIMIT],
    /// Offsets, addresses and whatever else its steps need.
    pub constants: [u64; CONSTANT_COUNT],
}

/// The part of a walk's position that belongs to language runtimes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct RuntimeCursor {
    /// A bit for each runtime that the walk has met. With none, the other fields mean nothing.
    pub met: u32,
    /// The number of the runtime that was met last.
    pub number: u32,
    /// The position, in the unwind tables, of the descriptor of the claimed frame's file.
    pub descriptor: u32,
    /// How many steps the runtime has taken from the claimed frame.
    pub steps: u32,
    /// What is added to an ELF address of that file to give an address in the process.
    pub load_bias: u64,
    /// The claimed frame's CFA, if its rule is a register plus an offset. Else 0.
    pub frame_end: u64,
    /// The last code address that the runtime asked about.
    pub wanted: u64,
    /// The runtime's private state. It starts as zeros, and is kept across native frames.
    pub state: [u64; RUNTIME_STATE_WORDS],
}

/// A cache entry: something that a runtime has learned about a frame.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Memo {
    /// The frame, or 0.
    pub key: u64,
    /// What was learned. Its meaning is up to the runtime.
    pub value: u64,
}

/// Working memory that only language runtimes use.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct RuntimeRoom {
    /// A bit for each of `lines` that this walk has read.
    pub lines_read: u64,
    /// The position of the descriptor that `constants` came from. Positions are never reused.
    pub constants_from: u32,
    /// The walk's frame count before this step, to go back to if the step fails.
    pub frame_count_before: u32,
    /// The walk's hash before this step.
    pub hash_before: u64,
    /// The runtime's state before this step.
    pub state_before: [u64; RUNTIME_STATE_WORDS],
    /// The constants of the claimed frame's file.
    pub constants: [u64; CONSTANT_COUNT],
    /// The address of each line.
    pub line_starts: [u64; LINE_COUNT],
    /// Copies of memory, one line after another.
    pub lines: [u8; LINES_SIZE],
    /// What runtimes have learned about frames. It is kept from one walk to the next.
    pub memos: [Memo; MEMO_COUNT],
}

/// A walk's position. It is enough to resume the walk later, in BPF or in user space.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Cursor {
    /// Each register's value, or the address where it was saved. Most are never needed, so they are
    /// read only on demand.
    pub registers: [u64; REGISTER_COUNT],
    /// A bit for each register whose value can be recovered.
    pub known: u32,
    /// A bit for each register whose entry is an address.
    pub in_memory: u32,
    /// The `CURSOR_*` flags.
    pub flags: u32,
    /// How many frames the walk has kept.
    pub frame_count: u32,
    /// Whether the stack is known not to be the one that the thread began on. It is set only when
    /// the walk is parked or handed to user space.
    pub is_on_fiber: u64,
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
    /// A handle on its unwind rules, which only the environment (BPF or user space) interprets.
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
    /// The frame at the cursor, once it is known to be real and until it is kept. Else 0.
    pub pending_frame: u64,
    /// The environment's handle on the process.
    pub process: u64,
    /// The address that uretprobes substitute for return addresses, or 0.
    pub trampoline: u64,
    /// The address of the window's first byte.
    pub window_start: u64,
    /// A word can be read from the window at any offset below this.
    pub window_reach: u32,
    /// How many mappings have been looked up.
    pub mapping_count: u32,
    /// The mapping of the frame at the cursor.
    pub mapping: Mapping,
    /// The last few mappings looked up.
    pub mappings: [Mapping; MAPPINGS_AT_HAND],
    /// A copy of a part of the stack.
    pub window: [u8; WINDOW_SIZE],
    /// Rules by frame. They are kept from one walk to the next.
    pub rule_cache: [CachedRule; RULE_CACHE_SIZE],
    /// Working memory that only language runtimes use.
    pub room: RuntimeRoom,
}
