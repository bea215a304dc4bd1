//! Raises USDT semaphores that the kernel has raised in the wrong place. If a semaphore's page is
//! mapped writable twice, the kernel picks the first mapping: see find_ref_ctr_vma().
//!
//! A uprobe in the file's initialization code posts a request, and spins until we answer. On detach
//! the kernel lowers the right semaphore by itself, even if we were killed.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use zerocopy::FromBytes;

use crate::Bpf;
use crate::abi::SemaphoreRequest;

const LOOK_EVERY: Duration = Duration::from_micros(500);

/// Starts a thread that answers requests until the returned sender is dropped.
pub(crate) fn serve(bpf: &Bpf) -> io::Result<Sender<()>> {
    let requests = MapHandle::try_from(&bpf.map("rw_semaphores")).map_err(io::Error::other)?;
    let (stop, stopped) = mpsc::channel();
    let answer = move || {
        // A target spins until we answer, so this thread needs a high priority.
        let _urgency = crate::Urgency::begin();
        while stopped.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
            let waiting = requests.keys().take(requests.max_entries() as usize);
            for bytes in waiting.filter_map(|key| requests.lookup(&key, MapFlags::ANY).ok()?) {
                // Errors are ignored here, since BPF counts the requests that go unanswered.
                let _ = SemaphoreRequest::read_from_bytes(&bytes).map(raise);
            }
        }
    };
    thread::Builder::new()
        .name("rw-semaphores".into())
        .spawn(answer)?;
    Ok(stop)
}

fn raise(request: SemaphoreRequest) -> io::Result<()> {
    let path = format!("/proc/{}/mem", request.tid);
    let memory = File::options().read(true).write(true).open(path)?;
    // The descriptor refers to the address space at the time of opening. If the thread is still
    // waiting, it cannot have called exec or exited, so this is the one that asked.
    if crate::monotonic_ns() < request.until_ns {
        memory.write_all_at(&(request.count as u16).to_ne_bytes(), request.address)?;
    }
    Ok(())
}
