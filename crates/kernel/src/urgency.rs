//! A priority for the threads that must keep up with a target.

use rustix::process::{getpriority_process, setpriority_process};
use rustix::thread::gettid;

/// Runs the calling thread ahead of ordinary ones until it is dropped, where we may.
pub struct Urgency(i32);

impl Urgency {
    /// Raises the calling thread's priority.
    pub fn begin() -> Self {
        let usual = getpriority_process(Some(gettid())).unwrap_or(0);
        let _ = setpriority_process(Some(gettid()), usual.min(-10));
        Self(usual)
    }
}

impl Drop for Urgency {
    fn drop(&mut self) {
        let _ = setpriority_process(Some(gettid()), self.0);
    }
}
