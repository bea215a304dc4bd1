//! What BPF and user space share about probes. The build turns this into a C header.
//!
//! Each probed place has a short program of [`Step`]s, which BPF interprets before any walk. A step
//! computes one of [`SLOTS`] words from two others.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::abi::ThreadStack;

/// A site's key is its group shifted left by this, plus a file offset or a system call's number.
pub const SITE_GROUP_SHIFT: u32 = 48;
/// In a uprobe's cookie, in place of the offset: one cookie serves all of the group's sites.
pub const SITE_ANY_OFFSET: u64 = 0xffff_ffff_ffff;
/// The group of system calls' entries.
pub const GROUP_SYSCALL: u64 = 1;
/// That of their exits.
pub const GROUP_SYSCALL_EXIT: u64 = 2;
/// That of the one raw tracepoint.
pub const GROUP_TRACEPOINT: u64 = 3;
/// That of the one fentry.
pub const GROUP_FENTRY: u64 = 4;
/// That of its fexit.
pub const GROUP_FEXIT: u64 = 5;
/// Hooks that have a cookie get their groups from here up.
pub const FIRST_OWN_GROUP: u64 = 6;

/// A probed place.
#[repr(C)]
#[derive(Clone, Copy, Debug, IntoBytes, Immutable)]
pub struct ProbeSite {
    /// The index of its program's first step.
    pub first_step: u32,
    /// The number of its probe.
    pub probe: u32,
}

/// The most steps in a program.
pub const MOST_STEPS: u32 = 192;
/// The most steps in [`Config::prefilter`](crate::abi::Config::prefilter).
pub const PREFILTER_STEPS: usize = 24;
/// How many words a program has.
pub const SLOTS: u8 = 16;
/// What the hit weighs.
pub const SLOT_WEIGHT: u8 = 0;
/// What it is labelled by.
pub const SLOT_LABEL: u8 = 1;
/// Tells a call from the others that are under way: its stack pointer, as a rule.
pub const SLOT_CALL: u8 = 2;
/// The call's return address. This and the next slots are kept from its entry to its return.
pub const SLOT_RETURN: u8 = 3;
/// Where the call began. If it is not 0, it becomes the stack's leaf.
pub const SLOT_ENTRY: u8 = 4;
/// When the call began, and after its return how long it took.
pub const SLOT_TIME: u8 = 5;
/// The first that a program may use as it likes.
pub const SLOT_FREE: u8 = 6;
/// How many slots are kept.
pub const KEPT_SLOTS: u8 = 9;
/// As a step's second operand: its constant.
pub const SLOT_CONSTANT: u8 = 0xff;

/// In a heap's program: a `HEAP_*` kind.
pub const SLOT_HEAP_KIND: u8 = 6;
/// The block that a call is to move, or 0.
pub const SLOT_HEAP_OLD: u8 = 7;
/// Its size, if it is a mapping.
pub const SLOT_HEAP_OLD_SIZE: u8 = 8;
/// Where the call stores its result, or 0 if it returns it.
pub const SLOT_HEAP_OUT: u8 = 9;
/// The block's size.
pub const SLOT_HEAP_SIZE: u8 = 10;
/// The block.
pub const SLOT_HEAP_ADDRESS: u8 = 12;

/// The most bytes of a string that count.
pub const LONGEST_STRING: u32 = 255;
/// A string's value is a hash of its words, which starts from and multiplies by this.
pub const STRING_FACTOR: u64 = 0x1e37_79b9_7f4a_7c15;
/// The value of a string that could not be read.
pub const STRING_UNREAD: u64 = 2;
/// A flag: the string's address may be the kernel's.
pub const STRING_IN_KERNEL: u8 = 1;
/// A flag: user space needs its text.
pub const STRING_IS_SHOWN: u8 = 2;

/// What a step does with its operands `a` and `b`.
#[repr(u8)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, IntoBytes, Immutable)]
#[allow(missing_docs, reason = "the rest are C's operators")]
pub enum Operation {
    /// Ends the program, and counts nothing.
    #[default]
    Stop,
    /// Gives `b`.
    Copy,
    /// The word at offset `b` of the hook's context, or of the user registers.
    Context,
    /// That word's address.
    ContextAddress,
    /// The value at address `a + b` in the target.
    Read,
    /// The string at `a`, of at most `b` bytes.
    String,
    ProcessId,
    ThreadId,
    /// The address of the thread's name.
    ThreadName,
    /// This and those up to `Either` only calculate.
    ///
    /// `a`, sign-extended if its low half alone looks like a small negative `int`.
    GuessSign,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    Equal,
    Unequal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Both,
    Either,
    /// Stops if `a` is 0.
    Require,
    /// Drops what is kept of an earlier call in this one's place. `b` is 1 for a call in user code.
    ForgetCall,
    /// Keeps the call's slots.
    BeginCall,
    /// Restores them, or stops if the call's entry was not seen.
    EndCall,
    /// Notes that a call is about to jump back to its entry. `b` is as for `ForgetCall`.
    BeginRound,
    /// Drops that note, and stops if there was one, or if the probe that makes it may be missing.
    EndRound,
    /// Counts the hit. `b` is 1 if its weight is a latency.
    Count,
    /// Reports an event of the heap.
    HeapNote,
    /// An allocating function is entered.
    HeapEnter,
    /// It returns.
    HeapLeave,
}

/// One instruction of a site's program.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, IntoBytes, Immutable)]
pub struct Step {
    /// See [`SLOT_CONSTANT`].
    pub constant: u64,
    /// What it does.
    pub operation: Operation,
    /// The slot for its result.
    pub to: u8,
    /// The slot of its first operand.
    pub a: u8,
    /// That of its second.
    pub b: u8,
    /// How many of the result's high bits are replaced with its sign, or with 0.
    pub unused_bits: u8,
    /// Whether its operands and result are signed.
    pub is_signed: u8,
    /// The `STRING_*` flags.
    pub flags: u8,
    /// Unused.
    pub padding: u8,
}

/// How many bounds a histogram of latencies has: 1, 2, 5, 10 … µs, up to 500 s.
pub const LATENCY_BOUNDS: u32 = 27;

/// A [`HeapRecord`].
pub const RECORD_HEAP: u32 = 10;

/// An event of a process's heap.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes)]
pub struct HeapRecord {
    /// [`RECORD_HEAP`].
    pub kind: u32,
    /// One of the `HEAP_*` values.
    pub event: u32,
    /// When, by `CLOCK_MONOTONIC`.
    pub time_ns: u64,
    /// [`State::heap_epoch`](crate::abi::State::heap_epoch) at that time.
    pub epoch: u64,
    /// The block.
    pub address: u64,
    /// Its size.
    pub size: u64,
    /// The thread, and for a new block its stack.
    pub place: ThreadStack,
}
