//! HotSpot on arm64.

/// The address in a reference of the generational ZGC, which lies above 16 bits of colour.
pub(crate) fn without_color(reference: u64) -> u64 {
    reference >> 16
}

/// Where the JVM is, from its launcher's folder. The last two are JDK 8's.
pub(crate) const JVM_FOLDERS: [&str; 3] = [
    "../lib/server",
    "../lib/aarch64/server",
    "../jre/lib/aarch64/server",
];
