//! What V8's steps are given, and what they ask. The build turns this into a C header.

use zerocopy::{FromBytes, Immutable, IntoBytes};

// The tags of items. All but the last are keys that the steps ask about.

/// A function at a place that is not known.
pub const NODE_FUNCTION: u8 = 1;
/// A function at an offset in its bytecode.
pub const NODE_INTERPRETED: u8 = 2;
/// A function at an address in its compiled code.
pub const NODE_COMPILED: u8 = 3;
/// The same in a prologue, if a register does hold the function whose code that is.
pub const NODE_ENTERING: u8 = 4;
/// A function that is built in. It follows its native frame, if it has one.
pub const NODE_BUILTIN: u8 = 5;
pub const NODE_REGEXP: u8 = 6;

/// Up to Node 20, a function with a breakpoint has a `DebugInfo` in its script's place. This is
/// where that has the script.
pub const NODE_DEBUG_SCRIPT: u64 = 24;

#[repr(C)]
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
pub struct NodeLayout {
    /// A bit for each type of frame whose caller is V8's code too.
    pub inner_types: u64,
    /// A bit for each that WebAssembly's code makes.
    pub wasm_types: u64,
    /// The type of a regular expression's frame, or 0 if those have none.
    pub regexp_type: u32,
    pub is_understood: u32,
    /// These are offsets from a tagged pointer. In a `JSFunction`:
    pub function_shared: u32,
    /// In a `SharedFunctionInfo`: its script, and its number within that, or -1.
    pub shared_script: u32,
    pub shared_literal: u32,
    /// In a `Script`.
    pub script_id: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct NodeQuestion {
    /// The item's tag.
    pub tag: u32,
    /// Whether `place` is an instruction that is about to run, not a return address.
    pub is_leaf: u32,
    /// The function's `SharedFunctionInfo`, and what tells that from any other of its isolate: the
    /// word with its script's ID, and its number.
    pub shared: u64,
    pub marks: [u64; 2],
    /// An address, or an offset from a `BytecodeArray`'s tagged pointer.
    pub place: u64,
    /// The code before and at that address, which tells it from later code there.
    pub code: [u64; 2],
}
