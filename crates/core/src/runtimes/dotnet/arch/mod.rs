//! What .NET calls this architecture.

mod x86_64;

pub(super) use x86_64::*;
