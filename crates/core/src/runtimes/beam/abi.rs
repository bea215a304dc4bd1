//! What BEAM's steps share with its Rust. The build turns this into a C header.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// An item's tag below this is a place in generated code, so many words after the last. An item with
/// this tag has a count of words that is too large for that.
pub const BEAM_GAP: u8 = 14;
/// The root of a scheduler that runs no process.
pub const BEAM_SCHEDULER: u8 = 15;

/// An atom is a word that has `BEAM_ATOM` in these bits.
pub const BEAM_ATOM_MASK: u64 = 0xffff_ffff_0000_003f;
pub const BEAM_ATOM: u64 = 11;

#[repr(C)]
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
pub struct BeamLayout {
    /// The register in which a dirty scheduler keeps its process.
    pub dirty_register: u64,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct BeamQuestion {
    pub pc: u64,
    /// 1 if that is a return address.
    pub is_return: u64,
    /// The address of the last atom before it, or 0 if that is not found, and the two words that end
    /// there. Mostly those name its module and its function.
    pub atom: u64,
    pub names: [u64; 2],
}
