//! How to get from a frame to its caller. The build turns this file into a C header.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub use crate::arch::registers::SAVED_COUNT;

/// Nobody has looked at this code yet: it has no CFI, and no rule was derived for it.
pub const RULE_UNKNOWN: u8 = 0;
/// CFA = `cfa_register` + `cfa_offset`.
pub const RULE_OFFSET: u8 = 1;
/// CFA = the word at (`cfa_register` + `cfa_offset`), plus `cfa_addend`.
pub const RULE_DEREF: u8 = 2;
/// As [`RULE_DEREF`], with 8 times `other_register` added to the word's address.
pub const RULE_DEREF_INDEXED: u8 = 3;
/// As [`RULE_OFFSET`], plus 8 once the low four bits of the pc reach `cfa_addend`.
pub const RULE_PLT: u8 = 4;
/// A signal trampoline: the kernel's `ucontext` is at the stack pointer + `cfa_offset`.
pub const RULE_SIGNAL: u8 = 5;
/// The outermost frame.
pub const RULE_ROOT: u8 = 6;
/// CFI that fits no other kind. Only user space can evaluate it.
pub const RULE_COMPLEX: u8 = 7;
/// The code was examined and gave no rule, so a checked frame-pointer step is all that is left.
pub const RULE_DECLINED: u8 = 8;

/// The rule is not from CFI, so the step counts only if it lands just after a call.
pub const RULE_IS_DERIVED: u8 = 1;
/// The return address is in `other_register`, not on the stack.
pub const RULE_RETURNS_BY_REGISTER: u8 = 2;
/// `saved` counts from the frame pointer, not from the CFA, as where GCC realigns the stack.
pub const RULE_SAVES_FROM_FRAME_POINTER: u8 = 4;
/// The code is returned to but never called, so the frame is the return address itself, not the
/// byte before it. Signal trampolines and fiber entries have this flag on that preceding byte.
pub const RULE_IS_PLANTED: u8 = 8;
/// A signal handler faked the call of this code, so its return address is an instruction that has
/// not run yet.
pub const RULE_INTERRUPTS_CALLER: u8 = 16;
/// The code directly follows a `clone`. If the result is zero, this is a new thread's root frame.
pub const RULE_IS_ROOT_IN_CHILD: u8 = 32;
/// `return_offset` and `saved` count from `cfa_register`, as in a frame too large for their range.
pub const RULE_SAVES_FROM_BASE: u8 = 64;
/// A runtime is asked about the frame first. This flag is never in a table: it is added on lookup,
/// from the file's descriptor.
pub const RULE_IS_CLAIMED: u8 = 128;

/// In `saved`: the register still holds the caller's value.
pub const SAVED_UNCHANGED: i16 = 32767;
/// In `saved`: the caller's value cannot be had.
pub const SAVED_LOST: i16 = 32766;

/// How to get from a frame to its caller. The CFA is the caller's stack pointer, and registers go
/// by their DWARF numbers.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Rule {
    /// One of the kinds above.
    pub kind: u8,
    /// Any of the flags above.
    pub flags: u8,
    /// The register that the CFA is computed from.
    pub cfa_register: u8,
    /// A second register, for the kinds and flags that name it.
    pub other_register: u8,
    /// Bytes added to `cfa_register`.
    pub cfa_offset: i32,
    /// A second constant, for the kinds that name it.
    pub cfa_addend: i16,
    /// Where the return address is, in bytes from the CFA.
    pub return_offset: i16,
    /// Where each preserved register is, in bytes from the CFA.
    pub saved: [i16; SAVED_COUNT],
}

/// Log2 of the size of a table's pages, which need not be the machine's. A table's index has one
/// entry for each such page of the file.
pub const TABLE_PAGE_BITS: u32 = 12;

/// The start of a table, which is an array of 32-bit words that holds no pointer:
///
/// 1. This header.
/// 2. `page_count + 1` words: for each page from `first_page` on, how many rows lie before it.
/// 3. `row_count` words, in order of file offset. The top [`TABLE_PAGE_BITS`] bits are the offset
///    within the page, and the rest an index into the rules. A row holds until the next one.
/// 4. The distinct rules.
///
/// Offsets before the first row or past the last page are [`RULE_UNKNOWN`].
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct TableHeader {
    /// The page of the first row.
    pub first_page: u32,
    /// How many pages the index covers.
    pub page_count: u32,
    /// How many rows there are.
    pub row_count: u32,
}

impl Rule {
    /// A rule of this kind with the return address where a call leaves it, and nothing else set.
    pub const fn of_kind(kind: u8) -> Self {
        Self {
            kind,
            flags: 0,
            cfa_register: 0,
            other_register: 0,
            cfa_offset: 0,
            cfa_addend: 0,
            return_offset: crate::arch::cfi::RETURN_OFFSET,
            saved: [SAVED_UNCHANGED; SAVED_COUNT],
        }
    }
}
