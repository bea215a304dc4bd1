//! Tells BPF and perf which tasks are targets.

use std::os::fd::AsFd;

use rootward_kernel::abi::Thread;
use rootward_kernel::{Bpf, SideBand, Watched};

use crate::Error;
use crate::support::descriptors;
use crate::target::OpenTarget;

/// Marks the target, and has perf report its mappings. Gives its running threads, and perhaps a
/// warning.
pub(super) fn watch(
    target: &OpenTarget,
    bpf: &Bpf,
    side_band: &mut SideBand,
) -> Result<(Vec<Thread>, Option<String>), Error> {
    let mut warning = None;
    match target {
        OpenTarget::Command(launch) => {
            return Ok(side_band
                .watch(Watched::Thread(launch.parent_tid))
                .map(|()| (Vec::new(), None))?);
        }
        OpenTarget::Machine => {
            return Ok(side_band
                .watch(Watched::Everyone)
                .map(|()| (Vec::new(), None))?);
        }
        OpenTarget::Cgroup { directory, .. } => {
            warning = side_band.watch(Watched::Cgroup(directory.as_fd())).err().map(|_| {
                "perf cannot watch this cgroup (is its controller in a v1 hierarchy?), so a short \
                 process that joins it from outside may be gone before its files are found"
                    .to_owned()
            });
        }
        OpenTarget::Processes(running) => {
            for (pid, _) in running {
                bpf.mark_process(*pid)?;
            }
        }
    }
    let mut threads = bpf.target_threads()?;
    let mut unwatched = 0;
    if warning.is_some() || matches!(target, OpenTarget::Processes(_)) {
        // If descriptors run out, each process's first thread is the one most worth having.
        threads.sort_by_key(|thread| thread.pid != thread.tid);
        let spare = descriptors::limit() as usize / 2;
        for thread in &threads {
            if side_band.descriptor_count() < spare {
                side_band.watch(Watched::Thread(thread.tid))?;
            } else {
                unwatched += 1;
            }
        }
    }
    let warning = warning.or((unwatched > 0).then(|| {
        format!(
            "there are too few descriptors to follow what {unwatched} threads map, so their new code \
             is found late: raise `ulimit -n`, or record their cgroup"
        )
    }));
    Ok((threads, warning))
}
