//! What is read from the machine code of LuaJIT.

mod x86_64;

pub(super) use x86_64::*;
