//! Return addresses are not signed.

/// The bits of a return address that are the address.
pub fn code_mask() -> u64 {
    u64::MAX
}
