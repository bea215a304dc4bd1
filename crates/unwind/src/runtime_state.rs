//! What a walk keeps for language runtimes. The build turns this file into a C header.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Built-in runtimes are numbered from 1 up to this.
pub const BUILT_IN_LIMIT: u32 = 15;
/// The runtime number of the first user-supplied stack locator. The others follow it.
pub const RUNTIME_FIRST_LOCATOR: u32 = 16;
/// How many locators a user may have.
pub const LOCATOR_LIMIT: u32 = 4;
/// How many ranges a descriptor can claim.
pub const CLAIM_LIMIT: usize = 16;
/// How many runtimes can claim generated code in one process.
pub const CLAIMANT_LIMIT: usize = 4;
/// How many words of constants a descriptor can have.
pub const CONSTANT_COUNT: usize = 64;
/// How many words of state a runtime can keep during a walk.
pub const RUNTIME_STATE_WORDS: usize = 12;
/// How many runtimes' states a walk keeps beside the current one's.
pub const OTHER_RUNTIMES: usize = 2;
/// How many words a runtime can remember about a thread.
pub const NOTE_WORDS: usize = 2;
/// How many words a step can use in place of BPF's scarce stack.
pub const STEP_WORDS: usize = 36;
/// How many ranges of memory the runtimes can add to a snapshot.
pub const CAPTURED_RANGES: usize = 8;

/// The size of a cached line of memory that is not the stack.
pub const LINE_SIZE: usize = 128;
/// How many such lines a walk keeps.
pub const LINE_COUNT: usize = 32;
/// The total size of those lines.
pub const LINES_SIZE: usize = LINE_COUNT * LINE_SIZE;
/// The [`Memo`] cache has two to the power of this many entries.
pub const MEMO_BITS: u32 = 12;
/// How many entries the [`Memo`] cache has.
pub const MEMO_COUNT: usize = 1 << MEMO_BITS;
/// The largest size of a runtime's string, including its terminating zero.
pub const TEXT_SIZE: usize = 128;
/// The most words of a runtime's data that are copied, hashed or sent at once.
pub const WORDS_AT_ONCE: usize = 128;
/// The same in bytes.
pub const BYTES_AT_ONCE: usize = 8 * WORDS_AT_ONCE;
/// The most bytes that are sent under one key.
pub const BYTES_LIMIT: u64 = 262144;

// The ways to find a thread-local variable, each with a constant.

/// The constant is an offset from the thread pointer.
pub const TLS_FIXED: u32 = 2;
/// The constant's high half is the ELF address of a word that holds an offset from the thread
/// pointer. Its low half is added to that offset.
pub const TLS_BY_OFFSET: u32 = 3;
/// The constant's high half is the ELF address of a TLS module ID. Its low half is an offset in
/// that module's TLS block.
pub const TLS_BY_MODULE: u32 = 4;
/// As [`TLS_BY_OFFSET`], where the word is a TLS descriptor's argument.
pub const TLS_BY_DESCRIPTOR: u32 = 5;

/// The tags of the items of `sources.h`. This one's value is the key of a [`Source`].
pub const SOURCE_FRAME: u8 = 0;
/// C has called the frame before this.
pub const SOURCE_RUN_END: u8 = 1;
/// It stands for a native frame of the evaluator.
pub const SOURCE_EVALUATOR: u8 = 2;
/// The tag of a label whose text is the key of the next.
pub const LABEL_KEY: u8 = 15;

/// An interpreter's frame. Its names are told separately, and given here by their keys, or as 0.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Source {
    /// Its class or package.
    pub owner: u64,
    /// Its function.
    pub name: u64,
    /// Its file.
    pub file: u64,
    /// Its line, or 0.
    pub line: u32,
    /// What else the runtime needs to spell its name.
    pub kind: u32,
    /// Whether user space has all its names.
    pub is_told: u64,
}

/// A range of file offsets or of addresses.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Extent {
    /// Where it starts.
    pub start: u64,
    /// Its length in bytes.
    pub size: u64,
}

/// What a runtime claims of a file's code or of a process's generated code, and the constants that
/// its steps need there.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Descriptor {
    /// The runtime's number.
    pub runtime: u32,
    /// Whether it claims all code that has no CFI. For a process, that is all generated code.
    pub claims_without_cfi: u32,
    /// Whether its steps can capture, for a snapshot, the memory that they will need.
    pub captures: u32,
    /// Whether what its steps read off the stack outlasts a snapshot, so that user space may read
    /// it from the live process.
    pub reads_late: u32,
    /// Unused.
    pub padding: u32,
    /// How many of `constants` are in use. With none, a step finds there whatever came before.
    pub constant_count: u32,
    /// Tells it from every other descriptor that the environment has held. It is never 0.
    pub serial: u32,
    /// The environment's handle on the same process's next descriptor, or 0.
    pub next: u32,
    /// For a file, what is added to the offset of code to give its ELF address.
    pub code_shift: u64,
    /// For a process, what is added to an ELF address of the runtime's file to give an address.
    pub load_bias: u64,
    /// The other code that it claims, by file offset or by address. Unused entries are empty, and
    /// come last.
    pub claims: [Extent; CLAIM_LIMIT],
    /// Offsets, addresses and whatever else its steps need.
    pub constants: [u64; CONSTANT_COUNT],
}

/// The state of a runtime that the walk has left, and may come back to.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct OtherRuntime {
    /// Its number, or 0.
    pub number: u64,
    /// Its state.
    pub state: [u64; RUNTIME_STATE_WORDS],
}

/// The part of a walk's position that belongs to language runtimes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct RuntimeCursor {
    /// A bit for each runtime that the walk has met. With none, the other fields mean nothing.
    pub met: u32,
    /// The number of the runtime that was met last.
    pub number: u32,
    /// The environment's handle on the descriptor that claims the frame.
    pub descriptor: u32,
    /// How many steps the runtime has taken from the claimed frame.
    pub steps: u32,
    /// The claimed frame.
    pub frame: u64,
    /// What is added to an ELF address of the runtime's file to give an address in the process.
    pub load_bias: u64,
    /// The claimed frame's CFA, if its rule is a register plus an offset. Else 0.
    pub frame_end: u64,
    /// The runtime's private state. It starts as zeros, and is kept across all other frames.
    pub state: [u64; RUNTIME_STATE_WORDS],
    /// The states of the other runtimes that were met.
    pub others: [OtherRuntime; OTHER_RUNTIMES],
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
    /// A number that no recent walk has had.
    pub walk_id: u64,
    /// Changes whenever user space may have forgotten what it was told. A memo that saves telling
    /// something again must have this in its key.
    pub generation: u64,
    /// The serial of the descriptor that `constants` came from.
    pub constants_from: u32,
    /// The `Ending` of this step's first failed read, or 0.
    pub failure: u32,
    /// The walk's frame count before this step, to go back to if the step fails.
    pub frame_count_before: u64,
    /// The walk's hash before this step.
    pub hash_before: u64,
    /// The runtime's state before this step.
    pub state_before: [u64; RUNTIME_STATE_WORDS],
    /// The constants of the descriptor that claims the frame.
    pub constants: [u64; CONSTANT_COUNT],
    /// A step's own variables. Nothing here lasts until the next step.
    pub variables: [u64; STEP_WORDS],
    /// How many of `captured` are in use.
    pub captured_count: u64,
    /// The ranges that are to be added to a snapshot. A size of 0 means a stack, up to its end.
    pub captured: [Extent; CAPTURED_RANGES],
    /// The size of the data of which `bytes` is a part.
    pub whole_size: u64,
    /// Room for the header of the record in which BPF sends `bytes`.
    pub bytes_header: [u64; 4],
    /// Data that is being hashed or told to user space.
    pub bytes: [u64; WORDS_AT_ONCE],
    /// The address of each line.
    pub line_starts: [u64; LINE_COUNT],
    /// Copies of memory, one line after another.
    pub lines: [u8; LINES_SIZE],
    /// What runtimes have learned about frames. It is kept from one walk to the next.
    pub memos: [Memo; MEMO_COUNT],
}
