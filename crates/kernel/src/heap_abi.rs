//! The events of a heap, as the preloaded library, BPF and user space number them.

/// A block was allocated.
pub const HEAP_ALLOCATED: u32 = 0;
/// It is about to be freed.
pub const HEAP_FREED: u32 = 1;
/// It is about to be reallocated, which frees it unless [`HEAP_KEPT`] follows.
pub const HEAP_MOVING: u32 = 2;
/// Reallocating it failed.
pub const HEAP_KEPT: u32 = 3;
/// Anonymous memory was mapped.
pub const HEAP_MAPPED: u32 = 4;
/// A range of addresses is unmapped, or replaced.
pub const HEAP_UNMAPPED: u32 = 5;
/// What the thread has just unmapped is now here.
pub const HEAP_REMAPPED: u32 = 6;
/// The preloaded library has started. The size is 1 if it sees all of the allocator's functions.
pub const HEAP_WATCHED: u32 = 7;
/// The process has begun another program.
pub const HEAP_EXECUTED: u32 = 8;
/// It has ended.
pub const HEAP_EXITED: u32 = 9;
/// It has loaded a library whose calls pass the preloaded one by.
pub const HEAP_BYPASSED: u32 = 10;
