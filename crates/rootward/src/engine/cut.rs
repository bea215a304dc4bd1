//! Takes what an engine has gathered while it runs on, and lets go of what has gone.

use std::sync::mpsc;

use rootward_unwind::Frame;

use super::{Engine, Harvest, PATIENCE};
use crate::collector::Request;
use crate::finisher::Job;
use crate::{Error, ErrorKind, lock};

impl Engine {
    /// The events since the last cut, and the time that they run up to.
    pub(crate) fn cut(&mut self) -> Result<(Harvest, u64), Error> {
        self.await_request(Request::Weigh);
        if self.collecting.is_finished() || self.finishing.is_finished() {
            return Err(Error::thread_failed());
        }
        if self.catalog.is_running_out() {
            let message = "the recording has met 66 million files, and must be started again";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let mut weights = lock(&self.weights);
        let ((events, losses), until_ns) = (weights.take(), weights.until_ns);
        drop(weights);
        self.catch_up();

        let mut warnings = self.warnings.clone();
        warnings.extend(self.told.take_warnings(&self.bpf));
        warnings.extend(lock(&self.opener).descriptors.take_warning());
        warnings.extend(lock(&self.weights).take_warning());
        let harvest = Harvest {
            stacks: self.stacks.clone(),
            events,
            losses,
            overhead: self.told.take_overhead(&self.bpf),
            census: self.census.clone(),
            namer: self.namer.clone(),
            warnings,
        };
        Ok((harvest, until_ns))
    }

    /// Follows the laying out of each cut. What BPF may have met up to now is kept for the next.
    ///
    /// `held` are the keys that BPF got earlier, and has yet to count.
    pub(crate) fn release(&mut self, held: &[u64]) -> Result<(), Error> {
        for frame in self.stacks.release(held) {
            if let Frame::File(id, _) = frame {
                self.catalog.get(id);
            }
        }
        self.bpf.forget_sent_keys()?;

        let (retired, gone) = self.catalog.release();
        let (done, answer) = mpsc::channel();
        let _ = self.jobs.send(Job::Withdraw(retired, done));
        lock(&self.namer).release(&gone);
        for runtime in self.catalog.runtimes.iter() {
            runtime.release(&gone);
        }
        if let Some(census) = &self.census {
            lock(census).release();
        }
        self.table_bytes = answer.recv_timeout(PATIENCE).unwrap_or(self.table_bytes);
        rootward_kernel::return_free_memory();
        Ok(())
    }
}
