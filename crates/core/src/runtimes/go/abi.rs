//! The constants that Go's steps are given. The build turns this into a C header.

#![allow(dead_code, reason = "only the C uses some of it")]

use zerocopy::{Immutable, IntoBytes};

/// How many of the runtime's functions are claimed. Their indexes follow.
pub const GO_FUNCTIONS: usize = 10;
pub const GO_SYSTEMSTACK: usize = 0;
/// Where calls have a link register, its mark is where in `g` it saves its caller's.
pub const GO_MORESTACK: usize = 1;
pub const GO_MCALL: usize = 2;
/// `asmcgocall`. Its mark is where in its frame it saves the goroutine.
pub const GO_CGOCALL: usize = 3;
pub const GO_CALLBACK: usize = 4;
pub const GO_CROSSCALL: usize = 5;
pub const GO_SCHEDULE: usize = 6;
/// `nanotime1`. From its mark on, a register holds the stack pointer that its prologue left.
pub const GO_NANOTIME: usize = 7;
/// The function that gives the time of day, likewise.
pub const GO_NOW: usize = 8;
/// `goexit`, the root of every goroutine, where its labels are read.
pub const GO_EXIT: usize = 9;

/// The tags of labels: the goroutine's ID, and the value of a profiler label.
pub const GO_ID: u8 = 0;
pub const GO_LABEL: u8 = 1;

/// A claimed function.
#[repr(C)]
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
pub struct GoFunction {
    /// Its ELF address.
    pub address: u64,
    /// 0 if it was not found.
    pub size: u32,
    /// How far its prologue lowers the stack pointer.
    pub frame_size: u16,
    /// An offset whose meaning depends on the function.
    pub mark: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
pub struct GoLayout {
    pub functions: [GoFunction; GO_FUNCTIONS],
    /// The offset of `g` from the thread pointer.
    pub g_offset: u64,
    /// The ELF address of that offset, if the dynamic loader chooses it. Else 0.
    pub g_offset_at: u64,
    /// The offset of `curg` in `m`.
    pub m_current: u64,
    /// The offsets of `goid` and `labels` in `g`, or 0. A program that sets no labels gives none.
    pub g_id: u64,
    pub g_labels: u64,
}
