//! x86-64.

pub(crate) mod known_jump;
pub(crate) mod pmu;
