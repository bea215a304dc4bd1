//! What V8 does differently on each CPU.

mod x86_64;

pub(super) use x86_64::*;
