//! What HotSpot's steps are given, and what they ask. The build turns this into a C header.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The tags of items. The first three are keys that the steps ask about.
pub const JAVA_INTERPRETED: u8 = 1;
pub const JAVA_COMPILED: u8 = 2;
pub const JAVA_STUB: u8 = 3;
/// A virtual thread has more frames here, frozen on the heap.
pub const JAVA_FROZEN: u8 = 4;
/// The walk went astray, at some point after the first of the Java frames before this.
pub const JAVA_ASTRAY: u8 = 5;

/// The states of a JVM. While it starts, its code cache is not laid out for good.
pub const JAVA_STARTING: u32 = 1;
pub const JAVA_RUNNING: u32 = 0;
pub const JAVA_NOT_UNDERSTOOD: u32 = 2;

/// The most parts that the code cache can have.
pub const JAVA_HEAPS: usize = 4;
/// How many bits of a compilation's number the steps keep.
pub const JAVA_COMPILE_ID_BITS: u32 = 27;

/// A `CodeHeap`.
#[repr(C)]
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
pub struct JavaHeap {
    pub start: u64,
    pub size: u64,
    /// Has a byte for each segment: how many segments to go back towards its block's start.
    pub segment_map: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
pub struct JavaLayout {
    /// Tells this JVM from all others.
    pub process: u64,
    pub heaps: [JavaHeap; JAVA_HEAPS],
    /// The range that all the heaps lie in.
    pub code_start: u64,
    pub code_size: u64,
    pub interpreter_start: u64,
    pub interpreter_size: u64,
    /// Where Java returns to when C++ has called it.
    pub call_stub_return: u64,
    /// The address of the count of garbage collections, or 0 if these two counts do not cover all
    /// that frees classes or code.
    pub collections: u64,
    /// The address of the count of the sweeper's passes, or 0. From JDK 20 only collections free code.
    pub sweeps: u64,
    /// The bits of a `Symbol`'s first word that never change.
    pub symbol_mask: u64,

    pub state: u32,
    pub segment_shift: u32,
    /// The size of a `HeapBlock`, which comes before each blob, and its field.
    pub block_size: u32,
    pub block_used: u32,
    /// In a `CodeBlob`.
    pub blob_size: u32,
    pub blob_header_size: u32,
    pub blob_frame_size: u32,
    pub blob_name: u32,
    /// The size of an `nmethod`, and its fields.
    pub nmethod_size: u32,
    pub compile_id: u32,
    pub entry_bci: u32,
    pub osr_entry: u32,
    pub verified_entry: u32,
    /// If this is not 0, `verified_entry` is no address but 16 bits to add to this field's offset.
    pub code_offset: u32,
    pub stub_offset: u32,
    pub original_pc_offset: u32,
    /// From a `Method` to its names.
    pub method_const: u32,
    pub const_pool: u32,
    pub const_name_index: u32,
    pub pool_size: u32,
    pub pool_holder: u32,
    pub class_name: u32,
    /// Whether interpreted frames have a slot for their class, as from JDK 9.
    pub has_mirror_slot: u32,
    /// The room that a `ContinuationEntry` takes on the stack.
    pub entry_size: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct JavaQuestion {
    /// The item's tag.
    pub tag: u32,
    /// Whether `place` is an instruction that is about to run, not a return address.
    pub is_leaf: u32,
    /// A `Method`, or a `CodeBlob`.
    pub subject: u64,
    /// The address of a bytecode, which may be 0, or of an instruction.
    pub place: u64,
    /// What tells the subject from a later one at its address. For compiled code, that is its
    /// compilation's number. For a method, it is the masked first words of its class's name and
    /// its own, each 0 if its page was absent.
    pub marks: [u64; 2],
}
