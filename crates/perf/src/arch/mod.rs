//! The user registers in a sample, as each architecture's `asm/perf_regs.h` numbers them.
//!
//! A recording may come from another machine, so every architecture is always compiled in.

mod aarch64;
mod x86_64;

/// The `sample_regs_user` that a walk needs on this machine.
pub const SAMPLED_REGISTERS: u64 = match cfg!(target_arch = "aarch64") {
    true => aarch64::SAMPLED,
    false => x86_64::SAMPLED,
};

/// perf's number for each general register in the order of DWARF's, and then for the pc, on the
/// architecture that this `sample_regs_user` is for.
pub(crate) fn numbers(mask: u64) -> &'static [u32] {
    match mask & aarch64::TELLTALE {
        0 => &x86_64::NUMBERS,
        _ => &aarch64::NUMBERS,
    }
}
