//! Marking and listing the tasks to record.

use std::io::Read;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::SeqCst;

use libbpf_rs::{Iter, IterOpts};
use zerocopy::FromBytes;

use crate::Bpf;
use crate::abi::Thread;
use crate::bpf::state;
use crate::error::{During, Error};

impl Bpf {
    /// Makes the calling thread's next child a target, from its exec on.
    pub fn mark_next_child(&self) -> Result<(), Error> {
        self.run("rw_mark_next_child", 0).map(drop)
    }

    /// Makes a running process and its descendants targets.
    pub fn mark_process(&self, pid: u32) -> Result<(), Error> {
        let _asking = self.question.lock().unwrap_or_else(PoisonError::into_inner);
        state!(self, requested).store(pid.into(), SeqCst);
        let listed = self.target_threads();
        state!(self, requested).store(0, SeqCst);
        listed.map(drop)
    }

    /// Every thread of the targets, kernel threads aside.
    pub fn target_threads(&self) -> Result<Vec<Thread>, Error> {
        self.iterate("rw_list_targets")
    }

    /// Runs a program on every task, and gives what it wrote.
    pub(crate) fn iterate<T: FromBytes>(&self, program: &str) -> Result<Vec<T>, Error> {
        let link = self.program(program).attach_iter_with_opts(IterOpts::None);
        let link = link.during("attach a task iterator")?;
        let mut tasks = Iter::new(&link).during("start a task iterator")?;
        let mut bytes = Vec::new();
        while let Err(error) = tasks.read_to_end(&mut bytes) {
            // The iterator returns EAGAIN after a long run of tasks with no output.
            if error.kind() != std::io::ErrorKind::WouldBlock {
                return Err(error).during("list tasks");
            }
        }
        let items = bytes.chunks_exact(size_of::<T>());
        Ok(items
            .filter_map(|item| T::read_from_bytes(item).ok())
            .collect())
    }
}
