//! arm64.

pub(crate) mod arguments;
pub(crate) mod branches;
pub(crate) mod kernel;
pub(crate) mod probes;
pub(crate) mod tls;

/// The folder under `/lib` and `/usr/lib` in which Debian keeps this architecture's libraries.
pub(crate) const MULTIARCH: &str = "aarch64-linux-gnu";
