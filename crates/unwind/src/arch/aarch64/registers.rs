//! The registers that a walk follows. The build turns this file into a C header.

/// How many registers a walk follows: the general ones by DWARF number, then the pc.
pub const REGISTER_COUNT: usize = 33;
/// The number of the register that holds a system call's result.
pub const REGISTER_RESULT: usize = 0;
/// The frame pointer's number.
pub const REGISTER_FP: usize = 29;
/// The link register's number.
pub const REGISTER_LINK: usize = 30;
/// The stack pointer's number.
pub const REGISTER_SP: usize = 31;
/// The pc's number.
pub const REGISTER_PC: usize = 32;
/// A bit for each register.
pub type RegisterSet = u64;

/// How many of the registers that a callee preserves are followed: x29, x19 to x25, x27 and x28. Without
/// x26, which no compiler or runtime finds a frame by, a rule fits in 32 bytes.
pub const SAVED_COUNT: usize = 10;
/// This many bytes below the stack pointer are read. The ABI keeps nothing there, but Go does.
pub const RED_ZONE: u64 = 128;
