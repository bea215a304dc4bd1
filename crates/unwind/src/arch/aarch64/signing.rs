//! Pointer authentication puts a signature in a return address's unused bits.

#![allow(unsafe_code)]

/// The bits of a return address that are the address. They are the same in every process.
pub fn code_mask() -> u64 {
    // Bit 55 would make it an address of the kernel's.
    let mut mask = (1 << 55) - 1;
    // SAFETY: this is `xpaclri`, which changes only x30, and is a no-op on CPUs that do not sign.
    unsafe { std::arch::asm!("hint #7", inout("x30") mask, options(nomem, nostack, pure)) };
    mask
}
