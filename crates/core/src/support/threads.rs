//! Named threads, and locks that outlive a panic.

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

/// Locks a mutex and ignores poisoning: no lock here guards an invariant that a panic could break.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
