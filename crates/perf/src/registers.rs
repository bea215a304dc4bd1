//! The user registers in a sample.

use crate::{Bytes, arch};

/// A sample's user registers, and the copy of its stack from the stack pointer up.
#[derive(Clone, Copy)]
pub struct UserState<'a> {
    /// Whether the thread runs 64-bit code.
    pub is_64_bit: bool,
    /// It is empty if the event takes none.
    pub stack: &'a [u8],
    pub(crate) mask: u64,
    pub(crate) values: Bytes<'a>,
}

impl UserState<'_> {
    /// In the order of DWARF's numbers, and then the pc. `None` where the event lacks one.
    pub fn registers(&self) -> impl ExactSizeIterator<Item = Option<u64>> {
        arch::numbers(self.mask).iter().map(|number| {
            let before = (self.mask & ((1 << number) - 1)).count_ones();
            let value = self.values.after(8 * u64::from(before)).ok()?.u64().ok();
            value.filter(|_| self.mask >> number & 1 != 0)
        })
    }
}
