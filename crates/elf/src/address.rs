//! The two ways to refer to a location in an ELF file: by file offset and by virtual address.

/// A distance in bytes from the start of a file. Frames and unwind tables use these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileOffset(pub u64);

/// An address as the file states it, before any load bias. Symbols and DWARF use these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ElfAddress(pub u64);
