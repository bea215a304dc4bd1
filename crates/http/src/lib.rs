//! HTTP by way of the proxies that curl would use.
//!
//! Internal to rootward: any release may change any of it.

mod exempt;
mod forward;
#[cfg(any(test, feature = "mock"))]
pub mod mock;
mod proxies;

pub use proxies::{BadProxy, Proxies};
