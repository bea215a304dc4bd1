//! Named threads, their priority, and locks that outlive a panic.

use rustix::process::{getpriority_process, setpriority_process};
use rustix::thread::gettid;

use super::Error;

/// Starts a thread named `rw-NAME`.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<std::thread::JoinHandle<T>, Error> {
    let thread = std::thread::Builder::new()
        .name(format!("rw-{name}"))
        .spawn(work);
    thread.map_err(|error| Error::system("start a thread", error))
}

/// Runs the calling thread ahead of ordinary ones until it is dropped, where we may.
pub(crate) struct Urgency(i32);

impl Urgency {
    pub(crate) fn begin() -> Self {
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

/// Locks a mutex and ignores poisoning: no lock here guards an invariant that a panic could break.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
