//! A walk's state, as BPF and user space share it. The build turns this file into a C header.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::rule::Rule;

/// How many registers a walk follows: the general ones by DWARF number, then the pc.
pub const REGISTER_COUNT: usize = 17;
/// The number of the register that holds a system call's result.
pub const REGISTER_RESULT: usize = 0;
/// The frame pointer's number.
pub const REGISTER_FP: usize = 6;
/// The stack pointer's number.
pub const REGISTER_SP: usize = 7;
/// The pc's number.
pub const REGISTER_PC: usize = 16;

/// The pc is an instruction about to run. Without this flag it is a return address.
pub const CURSOR_AT_INSTRUCTION: u32 = 1;
/// The step that led here was not from CFI, and has yet to be checked.
pub const CURSOR_UNPROVEN: u32 = 2;
/// A runtime has the frame at the cursor, and takes the next step too.
pub const CURSOR_IN_RUNTIME: u32 = 4;
/// The runtime that claims the frame at the cursor has left it to native rules.
pub const CURSOR_DECLINED: u32 = 8;

/// Stacks of up to this many frames are exact. Past it, repeats are folded.
pub const EXACT_FRAMES: usize = 1024;
/// The most frames that a stack keeps.
pub const FRAME_CAPACITY: usize = 1536;
/// The most steps that a walk takes.
pub const STEP_LIMIT: u32 = 131072;

/// A frame in a file is the file's ID above an offset of this many bits.
pub const FRAME_OFFSET_BITS: u32 = 36;
/// This bit makes the rest of a frame an address, in memory that has no file.
pub const FRAME_ANONYMOUS: u64 = 0x8000_0000_0000_0000;
/// The frame that stands for folded repeats. No file has ID 0.
pub const FRAME_RECURSION: u64 = 1;
/// Without [`FRAME_ANONYMOUS`], this bit makes a frame a runtime's item: its number, a tag and a
/// value. Labels are kept as items too, and so are part of the stack's key.
pub const FRAME_ITEM: u64 = 0x4000_0000_0000_0000;
/// Where an item has its runtime's number, in four bits.
pub const ITEM_RUNTIME_SHIFT: u32 = 58;
/// The item is a label, not a frame.
pub const ITEM_LABEL: u64 = 0x0200_0000_0000_0000;
/// The item's value is the key of a text.
pub const ITEM_TEXT: u64 = 0x0100_0000_0000_0000;
/// How many bits an item's value has. Its tag is the four above them.
pub const ITEM_VALUE_BITS: u32 = 52;

/// The number of GHC's runtime.
pub const RUNTIME_GHC: u32 = 1;
/// The number of Go's.
pub const RUNTIME_GO: u32 = 2;
/// The number of CPython's.
pub const RUNTIME_PYTHON: u32 = 3;
/// The number of a user's first locator. The others follow it.
pub const RUNTIME_FIRST_LOCATOR: u32 = 8;
/// How many locators a user may have.
pub const LOCATOR_LIMIT: u32 = 4;
/// Among the bits of the runtimes met: the last has kept all its frames ahead of their places, so
/// the frames that it claims are left to native rules.
pub const RUNTIME_IS_AHEAD: u32 = 0x1_0000;
/// How many ranges of a file a runtime can claim.
pub const CLAIM_LIMIT: usize = 16;
/// How many constants a descriptor has.
pub const CONSTANT_COUNT: usize = 24;
/// How many words of state a runtime has in a walk.
pub const RUNTIME_STATE_WORDS: usize = 8;

/// The size of a page, which a read gets whole or not at all.
pub const PAGE_SIZE: usize = 4096;
/// The most stack that one read takes.
pub const WINDOW_SIZE: usize = PAGE_SIZE;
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
/// The size of them all.
pub const LINES_SIZE: usize = LINE_COUNT * LINE_SIZE;
/// A walker has two to the power of this many memos.
pub const MEMO_BITS: u32 = 11;
/// How many memos it has.
pub const MEMO_COUNT: usize = 1 << MEMO_BITS;
/// The most bytes that a text takes, with the zero that ends it.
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

/// What a runtime knows of one file before any walk.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Descriptor {
    /// The runtime's number.
    pub runtime: u32,
    /// Whether it claims all the code that has no CFI.
    pub claims_without_cfi: u32,
    /// What is added to the file offset of code to give its ELF address.
    pub code_shift: u64,
    /// What else it claims. The unused entries are empty, and come last.
    pub claims: [Claim; CLAIM_LIMIT],
    /// Offsets, addresses and whatever else its steps need.
    pub constants: [u64; CONSTANT_COUNT],
}

/// Where a walk stands in a runtime.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct RuntimeCursor {
    /// A bit for each runtime that the walk has met. With none, the other fields mean nothing.
    pub met: u32,
    /// The last of them.
    pub number: u32,
    /// Where the environment keeps the descriptor of the claimed frame's file.
    pub descriptor: u32,
    /// How many steps the runtime has taken from the claimed frame.
    pub steps: u32,
    /// What is added to an ELF address of that file to give an address in the process.
    pub load_bias: u64,
    /// The claimed frame's CFA, where its rule gives that plainly. Else 0.
    pub frame_end: u64,
    /// The last code address that the runtime asked about.
    pub wanted: u64,
    /// The runtime's own. It starts as zeros, and is kept across native frames.
    pub state: [u64; RUNTIME_STATE_WORDS],
}

/// Something that a runtime has learned of a frame.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Memo {
    /// The frame, or 0.
    pub key: u64,
    /// What was learned.
    pub value: u64,
}

/// What only runtimes' steps touch.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct RuntimeRoom {
    /// A bit for each of `lines` that this walk has read.
    pub lines_read: u64,
    /// The descriptor that `constants` came from. Its place is never reused.
    pub constants_from: u32,
    /// The walk's frame count before this step, to go back to if the step fails.
    pub frame_count_before: u32,
    /// Likewise its hash.
    pub hash_before: u64,
    /// Likewise the runtime's state.
    pub state_before: [u64; RUNTIME_STATE_WORDS],
    /// The constants of the claimed frame's file.
    pub constants: [u64; CONSTANT_COUNT],
    /// The address of each line.
    pub line_starts: [u64; LINE_COUNT],
    /// Copies of memory, one line after another.
    pub lines: [u8; LINES_SIZE],
    /// They outlive the walk.
    pub memos: [Memo; MEMO_COUNT],
}

/// Where a walk stands. A walk can be parked as this, and go on elsewhere.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Cursor {
    /// Each register's value, or where it was saved: most are never needed, so never read.
    pub registers: [u64; REGISTER_COUNT],
    /// A bit for each register that can be had.
    pub known: u32,
    /// A bit for each register whose entry is an address.
    pub in_memory: u32,
    /// The `CURSOR_*` flags.
    pub flags: u32,
    /// How many frames the walk has kept.
    pub frame_count: u32,
    /// Whether the stack is known not to be the one that the thread began on. It is set only when the
    /// walk is handed to user space.
    pub is_on_fiber: u64,
    /// Where it stands in a runtime.
    pub runtime: RuntimeCursor,
}

/// A run of executable memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Mapping {
    /// Its first address.
    pub start: u64,
    /// Its length in bytes.
    pub size: u64,
    /// Added to an address, it gives the frame.
    pub frame_bias: u64,
    /// Where the environment keeps its rules.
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

/// All that a walk writes. It opens with the cursor and the frames, which BPF sends as they lie.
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
    /// What a uretprobe puts in place of a return address, or 0.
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
    /// Rules by frame. It outlives the walk.
    pub rule_cache: [CachedRule; RULE_CACHE_SIZE],
    /// What only runtimes' steps touch.
    pub room: RuntimeRoom,
}
