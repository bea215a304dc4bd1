//! What is read from the machine code of Perl.

mod x86_64;

pub(super) use x86_64::*;
