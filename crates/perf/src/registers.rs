//! The user registers in a sample, as x86-64's `asm/perf_regs.h` numbers them.

use crate::Bytes;

/// perf's number for each general register in the order of DWARF's, and then for the pc.
const NUMBERS: [u32; 17] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8];

/// The `sample_regs_user` that a walk needs.
pub const SAMPLED_REGISTERS: u64 = 0xff_01ff;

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
    pub fn registers(&self) -> [Option<u64>; NUMBERS.len()] {
        NUMBERS.map(|number| {
            let before = (self.mask & ((1 << number) - 1)).count_ones();
            let value = self.values.after(8 * u64::from(before)).ok()?.u64().ok();
            value.filter(|_| self.mask >> number & 1 != 0)
        })
    }
}
