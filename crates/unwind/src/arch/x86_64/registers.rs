//! The registers that a walk follows. The build turns this file into a C header.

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
/// A bit for each register.
pub type RegisterSet = u32;

/// How many registers a callee must preserve: rbx, rbp and r12 to r15, in that order.
pub const SAVED_COUNT: usize = 6;
/// Leaf functions keep data this many bytes below the stack pointer.
pub const RED_ZONE: u64 = 128;
