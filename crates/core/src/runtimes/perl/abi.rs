//! What Perl's steps are given. The build turns this into a C header.

use zerocopy::{Immutable, IntoBytes};

/// The kinds of frame.
pub const PERL_SUB: u32 = 0;
pub const PERL_MAIN: u32 = 1;
pub const PERL_EVAL: u32 = 2;
pub const PERL_SORT: u32 = 3;

#[repr(C)]
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
pub struct PerlLayout {
    /// How to find `PL_current_context`, the thread's interpreter.
    pub context: u64,
    pub context_kind: u32,
    /// The offset of `curstackinfo` in an interpreter. `curcop` is two words before it.
    pub stack_info: u32,
}
