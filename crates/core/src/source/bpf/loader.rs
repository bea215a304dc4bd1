//! Links each runtime's steps into the BPF programs, once a target turns out to have it.

use std::fs::File;
use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Weak};

use rootward_elf::ElfFile;
use rootward_kernel::{Bpf, RuntimeObject};

use crate::runtimes::RuntimeSet;
use crate::{Error, spawn};

enum Request {
    Load(RuntimeObject),
    /// Dropped once the runtimes before it are loaded.
    Mark(Sender<()>),
}

/// The runtimes that are worth loading at the start, since these files will probably be mapped.
pub(super) fn expected(runtimes: &RuntimeSet, files: &[PathBuf]) -> Vec<RuntimeObject> {
    let parsed = files.iter().filter_map(|path| {
        let elf = ElfFile::parse(File::open(path).ok()?).ok()?;
        Some((path.as_path(), elf))
    });
    runtimes.objects_for(&Vec::from_iter(parsed))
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
        spawn("loader", move || {
            while let Ok(first) = requested.recv() {
                let (mut objects, mut marks) = (Vec::new(), Vec::new());
                for request in [first].into_iter().chain(requested.try_iter()) {
                    match request {
                        Request::Load(object) => objects.push(object),
                        Request::Mark(done) => marks.push(done),
                    }
                }
                load(&bpf, &runtimes, &objects);
            }
        })?;
        Ok(Self(requests))
    }

    /// Waits until the runtimes that have been met so far are loaded.
    pub(super) fn catch_up(&self) {
        let (done, dropped) = mpsc::channel();
        let _ = self.0.send(Request::Mark(done));
        let _ = dropped.recv();
    }
}

fn load(bpf: &Weak<Bpf>, runtimes: &Weak<RuntimeSet>, objects: &[RuntimeObject]) -> Option<()> {
    let error = bpf.upgrade()?.add_runtimes(objects).err()?;
    let warning = format!("a runtime that the target started could not be loaded: {error}");
    runtimes.upgrade()?.warn(warning);
    Some(())
}
