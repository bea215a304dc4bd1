//! What .NET's steps share with its Rust. The build turns this into a C header.

#![allow(dead_code, reason = "only the C uses some of it")]

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The tags of items: a method, and one of its handlers, which has a frame of its own.
pub const DOTNET_METHOD: u8 = 0;
pub const DOTNET_HANDLER: u8 = 1;
/// Either has this bit in a dynamic method, whose key is then that of its name.
pub const DOTNET_DYNAMIC: u8 = 2;

/// The `RangeSectionMap` is a tree of this many levels, each of which takes eight bits of an address,
/// down to this one.
pub const DOTNET_MAP_LEVELS: u64 = 5;
pub const DOTNET_MAP_SHIFT: u64 = 17;
/// Offsets that hold from .NET 8 to 10, and that later releases are checked against. In a
/// `RangeSectionFragment`, whose first word is the next:
pub const DOTNET_FRAGMENT_BEGIN: u64 = 8;
pub const DOTNET_FRAGMENT_END: u64 = 16;
pub const DOTNET_FRAGMENT_SECTION: u64 = 24;
/// In a `RangeSection`, which starts with its bounds:
pub const DOTNET_SECTION_FLAGS: u64 = 16;
pub const DOTNET_SECTION_MODULE: u64 = 32;
pub const DOTNET_SECTION_HEAP: u64 = 40;
/// In a `HeapList`:
pub const DOTNET_HEAP_BASE: u64 = 32;
pub const DOTNET_HEAP_MAP: u64 = 40;
/// In a `RealCodeHeader`:
pub const DOTNET_HEADER_METHOD: u64 = 24;
pub const DOTNET_HEADER_COUNT: u64 = 32;
pub const DOTNET_HEADER_FUNCTIONS: u64 = 36;
/// The size of a `RUNTIME_FUNCTION`.
pub const DOTNET_FUNCTION_SIZE: u64 = 12;

#[repr(C)]
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
pub struct DotnetLayout {
    /// The address of the map of all managed code, or 0 if that has not been found.
    pub code_map: u64,
    /// Whether it will not be found.
    pub is_refused: u64,
    /// Where a `DynamicMethodDesc` has its name.
    pub dynamic_name: u64,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct DotnetQuestion {
    /// For code that the JIT has made, its `MethodDesc` and the first word of that. Else 0.
    pub method: u64,
    pub method_word: u64,
    /// For precompiled code, its `Module`.
    pub module: u64,
    /// The address of its `RUNTIME_FUNCTION`, and the base of the addresses there.
    pub function: u64,
    pub base: u64,
}
