//! What every layer uses: errors, threads, and the budgets of memory and descriptors.

mod bell;
pub(crate) mod descriptors;
mod error;
pub(crate) mod memory;
mod suggestions;
mod threads;

pub(crate) use bell::Bell;
pub use error::{Error, ErrorKind};
pub(crate) use rootward_kernel::{Urgency, monotonic_ns};
pub use suggestions::suggestions;
pub(crate) use threads::lock;
pub use threads::spawn;
