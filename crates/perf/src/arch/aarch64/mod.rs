//! arm64, whose numbers are DWARF's.

#[rustfmt::skip]
pub(super) const NUMBERS: [u32; 33] = [
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16,
    17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32,
];
pub(super) const SAMPLED: u64 = (1 << 33) - 1;
/// The bit of the stack pointer, which is that of no register of x86-64's.
pub(super) const TELLTALE: u64 = 1 << 31;
