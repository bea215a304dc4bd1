//! What Ruby's steps are given. The build turns this into a C header.

use zerocopy::{Immutable, IntoBytes};

/// The kinds of frame: of an instance's method or no method, and of a class's own.
pub const RUBY_INSTANCE: u32 = 0;
pub const RUBY_SINGLETON: u32 = 1;

#[repr(C)]
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
pub struct RubyLayout {
    /// How to find `ruby_current_ec`, the thread's execution context.
    pub context: u64,
    /// The ELF address of `ruby_global_symbols.ids`.
    pub ids: u64,
    pub context_kind: u32,
    /// `tLAST_OP_ID`. An ID up to this is its own serial number.
    pub last_operator: u32,
    /// The size of an `rb_control_frame_t`.
    pub frame_size: u32,
    /// The offset of `insns_info` in an instruction sequence's body.
    pub instructions: u32,
    /// Whether a short string has its length in its flags, as up to Ruby 3.1.
    pub packs_lengths: u32,
    /// The offsets of a class's `classpath`, and of a singleton's object. Both are 0 in the
    /// versions whose own traces have no classes.
    pub class_path: u32,
    pub attached: u32,
    /// Whether YJIT's code makes a frame the top one before it fills it in, as in Ruby 3.1.
    pub pushes_early: u32,
}
