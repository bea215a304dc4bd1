//! Raises the USDT semaphores that the kernel has raised in another mapping of their page.
//!
//! A uprobe where the file is initialized asks for that, and waits. The kernel lowers the right one
//! again by itself, even if we are killed.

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

/// Answers until the sender is dropped.
pub(crate) fn serve(bpf: &Bpf) -> io::Result<Sender<()>> {
    let requests = MapHandle::try_from(&bpf.map("rw_semaphores")).map_err(io::Error::other)?;
    let (stop, stopped) = mpsc::channel();
    let answer = move || {
        // A target is spinning, so this must not wait its turn.
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), -10);
        while stopped.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
            let waiting = requests.keys().take(requests.max_entries() as usize);
            for bytes in waiting.filter_map(|key| requests.lookup(&key, MapFlags::ANY).ok()?) {
                // BPF counts those that stay unanswered.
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
    // The descriptor is bound to one program's memory. If the thread is still waiting, it is the
    // program that asked.
    if crate::monotonic_ns() < request.until_ns {
        memory.write_all_at(&(request.count as u16).to_ne_bytes(), request.address)?;
    }
    Ok(())
}
