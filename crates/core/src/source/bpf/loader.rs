//! Links each runtime's steps into the BPF programs, once a target turns out to have it.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Weak};
use std::time::Duration;

use rootward_kernel::{Bpf, RuntimeObject};

use crate::runtimes::RuntimeSet;
use crate::{Error, spawn};

/// A failure may be for want of memory. It is retried after this long, and then ever more seldom.
const FIRST_RETRY: Duration = Duration::from_secs(10);

enum Request {
    Load(RuntimeObject),
    /// Dropped once the runtimes before it are loaded.
    Mark(Sender<()>),
}

/// Has a thread of its own, since the verifier takes long. Meanwhile, walks that come to the
/// runtime's frames end in snapshots.
pub(super) struct Loader(Sender<Request>);

impl Loader {
    pub(super) fn start(bpf: &Arc<Bpf>, runtimes: &Arc<RuntimeSet>) -> Result<Self, Error> {
        let (requests, requested) = mpsc::channel();
        let sender = requests.clone();
        runtimes.on_first_file(move |object| drop(sender.send(Request::Load(object))));
        // Weak, so that the thread keeps nothing of a recording that has ended.
        let (bpf, runtimes) = (Arc::downgrade(bpf), Arc::downgrade(runtimes));
        spawn("loader", move || serve(&requested, &bpf, &runtimes))?;
        Ok(Self(requests))
    }

    /// Waits until the runtimes that have been met so far are loaded.
    pub(super) fn catch_up(&self) {
        let (done, dropped) = mpsc::channel();
        let _ = self.0.send(Request::Mark(done));
        let _ = dropped.recv();
    }
}

fn serve(requested: &Receiver<Request>, bpf: &Weak<Bpf>, runtimes: &Weak<RuntimeSet>) {
    let (mut objects, mut pause) = (Vec::new(), FIRST_RETRY);
    loop {
        let wait = if objects.is_empty() {
            Duration::MAX
        } else {
            pause
        };
        let first = match requested.recv_timeout(wait) {
            Err(RecvTimeoutError::Disconnected) => return,
            received => received.ok(),
        };
        let mut marks = Vec::new();
        for request in first.into_iter().chain(requested.try_iter()) {
            match request {
                Request::Load(object) => objects.push(object),
                Request::Mark(done) => marks.push(done),
            }
        }
        let Some((bpf, runtimes)) = bpf.upgrade().zip(runtimes.upgrade()) else {
            return;
        };
        match bpf.add_runtimes(&objects) {
            Ok(()) => objects.clear(),
            Err(error) => {
                runtimes.warn(format!(
                    "a runtime that the target started could not be loaded: {error}"
                ));
                pause = pause.saturating_mul(2);
            }
        }
    }
}
