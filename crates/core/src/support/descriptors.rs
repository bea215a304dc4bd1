//! Budgets the file descriptors that the process may have open.

use std::os::fd::AsRawFd;

use rustix::process::{Resource, getrlimit, setrlimit};

use crate::{Error, ErrorKind};

pub(crate) fn limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Raises the soft limit to the hard one, which must be enough to record with.
pub(crate) fn raise_limit() -> Result<(), Error> {
    let mut open_files = getrlimit(Resource::Nofile);
    open_files.current = open_files.maximum;
    let _ = setrlimit(Resource::Nofile, open_files);
    let (limit, needed) = (limit(), 3 * reserve());
    if limit >= needed {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::System,
        format!(
            "recording needs at least {needed} open files here, and the limit is {limit}: raise \
             it with `ulimit -n`, or in a service with LimitNOFILE"
        ),
    ))
}

/// The descriptors that are set aside for sampling, `/proc`, symbolization and output.
fn reserve() -> u64 {
    48 + 3 * rootward_kernel::online_cpus().len() as u64
}

/// The descriptors that the targets' files may hold.
pub(crate) struct DescriptorBudget {
    end: u64,
    was_exceeded: bool,
}

impl DescriptorBudget {
    pub(crate) fn new() -> Self {
        Self {
            end: limit().saturating_sub(reserve()),
            was_exceeded: false,
        }
    }

    /// The kernel gives out the lowest free number, so a high one means that few are left.
    pub(crate) fn admits(&mut self, file: &impl AsRawFd) -> bool {
        let is_admitted = (file.as_raw_fd() as u64) < self.end;
        self.was_exceeded |= !is_admitted;
        is_admitted
    }

    /// Tells of the files that were turned away since the last call.
    pub(crate) fn take_warning(&mut self) -> Option<String> {
        std::mem::take(&mut self.was_exceeded).then(|| {
            "there are too few descriptors to hold every file that was mapped, so stacks are cut \
             in the others: raise `ulimit -n`"
                .into()
        })
    }
}
