//! x86-64 in the header of an assembly.

pub(crate) const MACHINE: u16 = 0x8664;
