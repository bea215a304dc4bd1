//! What PHP's steps are given. The build turns this into a C header.

use zerocopy::{Immutable, IntoBytes};

/// The kinds of frame: a function, a script that C runs, and one that another has included.
pub const PHP_FUNCTION: u32 = 0;
pub const PHP_MAIN: u32 = 1;
pub const PHP_INCLUDED: u32 = 2;
/// The tag of an item that stands for the code of PCRE's JIT.
pub const PHP_REGEXP: u8 = 8;

#[repr(C)]
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
pub struct PhpLayout {
    /// The ELF address of `executor_globals.current_execute_data`.
    pub current: u64,
    /// In a process: where opcache's JIT puts its code, and where PCRE's own code is.
    pub jit_start: u64,
    pub jit_size: u64,
    pub pcre_start: u64,
    pub pcre_size: u64,
    /// The offset of `filename` in a `zend_op_array`. Its first and last lines follow it.
    pub file_name: u32,
    /// How far above its stack pointer `execute_ex` has its return address, and the frame pointer.
    pub evaluator_return: u32,
    pub evaluator_fp: u32,
    pub padding: u32,
}
