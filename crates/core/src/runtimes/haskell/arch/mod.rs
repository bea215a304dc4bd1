//! What GHC's runtime is recognised by.

mod x86_64;

pub(super) use x86_64::*;
