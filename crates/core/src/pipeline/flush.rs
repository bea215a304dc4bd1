//! Flushes a recording while it goes on, and frees what is no longer in use.

use std::sync::mpsc;

use rootward_unwind::Frame;

use super::unwinder::Job;
use super::{Batch, PATIENCE, Pipeline, Request};
use crate::process::ProcessTable;
use crate::{Error, ErrorKind, Overhead, lock};

impl Pipeline {
    /// The events since the last flush, and the time that they run up to.
    pub(crate) fn flush(&mut self) -> Result<(Batch, u64), Error> {
        self.await_request(Request::Weigh);
        if self.collecting.is_finished() || self.unwinding.is_finished() {
            return Err(Error::thread_failed());
        }
        if self.files.catalog.is_running_out() {
            let message = "the recording has met 66 million files, and must be started again";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let mut weights = lock(&self.weights);
        let ((events, losses, resolution), until_ns) = (weights.take(), weights.until_ns);
        drop(weights);
        self.catch_up();

        let warning = lock(&self.files.opener).descriptors.take_warning();
        let batch = Batch {
            resolver: self.resolver.clone(),
            events,
            losses,
            heap: self.heap.clone(),
            resolution,
            processes: ProcessTable::take(self.process_table.as_deref()),
            process_labels: self.process_labels.clone(),
            overhead: Overhead::default(),
            warnings: Vec::from_iter(warning),
        };
        Ok((batch, until_ns))
    }

    /// Frees what the last two batches have not used. Call it once a batch has become a profile.
    ///
    /// `held` are keys that the source made earlier and has yet to count, such as those of open
    /// waits. `resend` must make the source send each stack again when it next sees it.
    pub(crate) fn release(
        &mut self,
        held: &[u64],
        resend: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.resolver.programs.release();
        for frame in self.resolver.stacks.release(held) {
            if let Frame::File(id, _) = frame {
                self.files.catalog.get(id);
            }
        }
        resend()?;

        let (retired, gone) = self.files.catalog.release();
        let (done, answer) = mpsc::channel();
        let _ = self.jobs.send(Job::Withdraw(retired, done));
        lock(&self.resolver.symbolizer).release(&gone);
        self.resolver.runtimes.release(&gone);
        if let Some(process_labels) = &self.process_labels {
            lock(process_labels).release();
        }
        self.table_bytes = answer.recv_timeout(PATIENCE).unwrap_or(self.table_bytes);
        rootward_kernel::return_free_memory();
        Ok(())
    }
}
