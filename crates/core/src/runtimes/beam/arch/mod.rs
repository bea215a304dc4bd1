//! What is read from the machine code of BEAM's emulator and of the code that it generates.

mod x86_64;

pub(super) use x86_64::*;
