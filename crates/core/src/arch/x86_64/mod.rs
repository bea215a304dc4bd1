//! x86-64.

pub(crate) mod arguments;
pub(crate) mod branches;
#[allow(dead_code, reason = "any runtime may be removed")]
pub(crate) mod functions;
pub(crate) mod kernel;
pub(crate) mod probes;
pub(crate) mod tls;

/// The folder under `/lib` and `/usr/lib` in which Debian keeps this architecture's libraries.
pub(crate) const MULTIARCH: &str = "x86_64-linux-gnu";
