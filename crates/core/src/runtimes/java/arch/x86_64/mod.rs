//! HotSpot on x86-64.

/// The address in a reference of the generational ZGC. It lies just above the one bit that is set
/// among bits 12 to 15: see ZPointerLoadShiftTable.
pub(crate) fn without_color(reference: u64) -> u64 {
    reference.unbounded_shr((reference & 0xf000).trailing_zeros() + 1)
}

/// Where the JVM is, from its launcher's folder. The last two are JDK 8's.
pub(crate) const JVM_FOLDERS: [&str; 3] = [
    "../lib/server",
    "../lib/amd64/server",
    "../jre/lib/amd64/server",
];
