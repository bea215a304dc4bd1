//! perf's records, from a live ring or from perf.data, and the address spaces that they describe.
//! The layouts are those of `linux/perf_event.h`. Nothing here does I/O or trusts its input.
//!
//! Internal to rootward: any release may change any of it.

mod address_space;
mod arch;
mod attr;
mod bytes;
mod record;
mod registers;
mod tracker;

pub use address_space::{AddressSpace, Mapping};
pub use arch::SAMPLED_REGISTERS;
pub use attr::{Attr, Callers, FIRST_MARKER, Sample};
pub use bytes::{Bytes, Damaged};
pub use record::{FileId, FileNumbers, Header, IN_KERNEL, IN_USER, Mmap, Record, Task};
pub use registers::UserState;
pub use tracker::{Process, Tracker};
