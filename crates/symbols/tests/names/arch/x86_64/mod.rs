//! What the tests know of x86-64.

pub const LIBC: &str = "/usr/lib/x86_64-linux-gnu/libc.so.6";
/// That of trap.h.
pub const TRAP: &str = "ud2";
