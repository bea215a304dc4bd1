//! x86-64.

pub(super) const NUMBERS: [u32; 17] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8];
pub(super) const SAMPLED: u64 = 0xff_01ff;
