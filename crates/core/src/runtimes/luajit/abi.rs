//! What LuaJIT's steps share with its Rust. The build turns this into a C header.

#![allow(dead_code, reason = "only the C uses some of it")]

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The tags of items: a frame, and the code of a trace.
pub const LUA_FRAME: u8 = 0;
pub const LUA_TRACE: u8 = 1;

/// In a `GCproto`, which its bytecode follows: the word with its count of instructions in the upper
/// half, its file's name, and the word with its first line and its count of lines.
pub const LUA_PROTO_SIZE: u64 = 104;
pub const LUA_PROTO_COUNT: u64 = 8;
pub const LUA_PROTO_FILE: u64 = 64;
pub const LUA_PROTO_LINES: u64 = 72;
/// Also there: the end of its constant objects, the word with their count in the lower half,
/// the one with its whole size there, and its names of upvalues, which those of locals follow.
pub const LUA_PROTO_CONSTANTS: u64 = 32;
pub const LUA_PROTO_OBJECTS: u64 = 48;
pub const LUA_PROTO_WHOLE_SIZE: u64 = 56;
pub const LUA_PROTO_NAMES: u64 = 88;
/// In a `GCstr`, the word with its hash and its length, and its text.
pub const LUA_STRING_HASH: u64 = 16;
pub const LUA_STRING_TEXT: u64 = 24;
/// In any object, the word with its type in the second byte, and that of a string.
pub const LUA_OBJECT_KIND: u64 = 8;
pub const LUA_STRING_KIND: u64 = 4;
/// The type of a function. A value has its type's complement in its top 17 bits.
pub const LUA_FUNCTION: u64 = 8;
pub const LUA_TYPE_SHIFT: u64 = 47;
/// In a `GCfunc`, its bytecode.
pub const LUA_FUNCTION_CODE: u64 = 32;
/// As many of a caller's slots as a question has room for.
pub const LUA_SLOTS: usize = 119;
/// How many words of names, and how many constants, go into a fingerprint.
pub const LUA_HASHED: u64 = 8;

/// Where fields of the `global_State` are, from the dispatch table that a register points to.
#[repr(C)]
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
pub struct LuaLayout {
    /// `cur_L`
    pub current: u64,
    /// `vmstate`
    pub activity: u64,
}

/// A place in a Lua function. All is 0 for any other function.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct LuaPlace {
    pub proto: u64,
    /// The address after its instruction, or 0 if that is not known.
    pub pc: u64,
    /// Tells it from a successor at its address: see `Proto::fingerprint`.
    pub fingerprint: u64,
}

/// Functions have no names of their own, so a frame is named from the call that made it.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct LuaCall {
    pub callee: LuaPlace,
    pub caller: LuaPlace,
}

/// A call, with the values that show what its caller meant to call.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct LuaQuestion {
    pub call: LuaCall,
    /// The caller's `GCfunc`, and the callee's first argument.
    pub closure: u64,
    pub receiver: u64,
    /// The caller's first slots.
    pub slot_count: u64,
    pub slots: [u64; LUA_SLOTS],
}
