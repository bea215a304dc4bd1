//! arm64.

pub(crate) mod branches;
pub(crate) mod kernel;
pub(crate) mod probes;
