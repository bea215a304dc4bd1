//! x86-64.

pub(crate) mod known_jump;
pub(crate) mod pmu;

/// The part of the public headers that is this architecture's: its path, and its text.
pub(crate) const PUBLIC_HEADER: (&str, &str) = (
    "rootward/arch/x86_64/registers.h",
    include_str!("../../../include/rootward/arch/x86_64/registers.h"),
);

/// Whether the kernel has a tracepoint for page faults.
pub(crate) const SEES_FAULTS: bool = true;
