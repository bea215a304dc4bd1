//! One ELF file: its identity, addresses and machine code.
//!
//! Internal to rootward: any release may change any of it.
//!
//! Files belong to the profiled programs, so they may be malformed or change at any time. They are
//! read with `pread`, never mapped: a truncated file then gives an error, not SIGBUS.

mod address;
pub mod arch;
mod error;
mod file;
pub mod flow;
pub mod go;
mod identity;
mod signature;
mod source;
mod strings;

pub use address::{ElfAddress, FileOffset};
pub use arch::{Abi, Architecture, Relocation};
pub use error::Error;
pub use file::{ElfFile, Section, Segment, inflation_limit};
pub use identity::Identity;
pub use signature::{Location, Parameter, Signature, ValueKind};
pub use source::Source;
pub use strings::{NAME_LIMIT, c_string};
