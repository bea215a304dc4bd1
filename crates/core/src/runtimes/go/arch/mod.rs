//! What is read from the machine code of Go's runtime.

mod x86_64;

pub(super) use x86_64::*;
