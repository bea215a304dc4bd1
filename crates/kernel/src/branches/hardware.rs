//! Keeping the CPUs' branch recorders (such as Intel's LBR) running, and testing snapshots of them.
//!
//! This was written from the kernel's source. It has not run on a CPU that has such a recorder.

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use perf_event_open_sys::bindings::{self, perf_event_attr};

use super::tools::Tool;
use crate::arch::known_jump::jump_then_bpf;
use crate::arch::pmu::HYBRID_PMUS;
use crate::error::{During, Error};
use crate::perf::{self, Scope};
use crate::probe::event_source;

/// A period of several minutes, in cycles. No samples are wanted, but some kernels start Intel's
/// LBR only for a sampling event.
const IDLE_PERIOD: u64 = 1 << 40;

/// Whose branches are wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BranchScope {
    /// User-mode branches only, so that the kernel's path to a uprobe's program uses up no entries.
    User,
    /// Kernel branches. User-mode ones are recorded too, so that other events that sample all
    /// branches can share the CPU's single filter. Being older, they displace no kernel entries.
    Kernel,
}

/// Has every CPU record its taken branches, until dropped.
pub struct BranchRecorders {
    _events: Vec<OwnedFd>,
}

/// A snapshot that was taken just after known branches.
#[derive(Debug)]
pub struct SnapshotTrial {
    /// The bytes of a `struct rootward_branches`.
    pub snapshot: Vec<u8>,
    /// The last jump in user mode, from and to.
    pub jump: (u64, u64),
    /// The addresses of the BPF program that took the snapshot.
    pub program: Range<u64>,
}

impl BranchRecorders {
    /// Opens an event on each CPU.
    pub fn start(scope: BranchScope) -> Result<Self, Error> {
        let mut attributes = perf_event_attr {
            type_: bindings::PERF_TYPE_HARDWARE,
            sample_type: bindings::PERF_SAMPLE_BRANCH_STACK as u64,
            branch_sample_type: (bindings::PERF_SAMPLE_BRANCH_ANY
                | bindings::PERF_SAMPLE_BRANCH_USER) as u64,
            ..perf::software_event(0)
        };
        attributes.sample_period = IDLE_PERIOD;
        if scope == BranchScope::Kernel {
            attributes.branch_sample_type |= bindings::PERF_SAMPLE_BRANCH_KERNEL as u64;
        }
        // Pinned, since a multiplexed event would leave stale entries. Not precise, since the
        // kernel would then not read the branch registers.
        attributes.set_pinned(1);

        let mut pmus = Vec::from_iter(HYBRID_PMUS.into_iter().filter_map(event_source));
        pmus.extend(pmus.is_empty().then_some(0));
        let events = on_each_cpu(perf::possible_cpus()?, &pmus, |pmu, cpu| {
            attributes.config = u64::from(pmu) << 32 | bindings::PERF_COUNT_HW_CPU_CYCLES as u64;
            perf::open(&attributes, Scope::Everyone, cpu)
        })?;
        Ok(Self { _events: events })
    }

    /// Takes snapshots in the calling thread. An interrupt or a switch of tasks can spoil any one.
    pub fn trials(&self) -> Result<impl Iterator<Item = SnapshotTrial>, Error> {
        let tool = Tool::load("rw_try_snapshot")?;
        let program = tool.with_descriptor(code_of).during("find a BPF program")?;
        Ok(std::iter::from_fn(move || {
            let jump = tool.with_descriptor(jump_and_run)?;
            Some(SnapshotTrial {
                snapshot: tool.answer()?,
                jump,
                program: program.clone(),
            })
        }))
    }
}

/// Opens an event for each PMU and CPU that go together. A hybrid CPU's PMU gives ENOENT for
/// other kinds of core and for offline ones. Zen 3, which records branches for only one other
/// event, gives EINVAL.
fn on_each_cpu<T>(
    cpus: Range<u32>,
    pmus: &[u32],
    mut open: impl FnMut(u32, u32) -> io::Result<T>,
) -> Result<Vec<T>, Error> {
    let mut events = Vec::new();
    for (pmu, cpu) in cpus.flat_map(|cpu| pmus.iter().map(move |&pmu| (pmu, cpu))) {
        let opened = open(pmu, cpu);
        match opened.as_ref().err().and_then(io::Error::raw_os_error) {
            Some(libc::ENOENT | libc::ENODEV) => {}
            Some(libc::EOPNOTSUPP | libc::EINVAL) => return Err(Error::NoBranchRecorder),
            _ => events.push(opened.during("start the CPU's branch recorder")?),
        }
    }
    match events.is_empty() {
        true => Err(Error::NoBranchRecorder),
        false => Ok(events),
    }
}

fn code_of(program: BorrowedFd<'_>) -> io::Result<Range<u64>> {
    let (mut start, mut length) = (0u64, 0u32);
    let mut info = libbpf_sys::bpf_prog_info {
        nr_jited_ksyms: 1,
        jited_ksyms: &raw mut start as u64,
        nr_jited_func_lens: 1,
        jited_func_lens: &raw mut length as u64,
        ..Default::default()
    };
    let mut size = size_of_val(&info) as u32;
    // SAFETY: `info` is as large as `size` says, and each of its arrays has the one item it states.
    match unsafe { libbpf_sys::bpf_prog_get_info_by_fd(program.as_raw_fd(), &mut info, &mut size) }
    {
        0 => Ok(start..start + u64::from(length)),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}

/// Makes a known jump, then runs the program with no other branch before the system call. Returns
/// the jump's source and target.
fn jump_and_run(program: BorrowedFd<'_>) -> Option<(u64, u64)> {
    // A `bpf_attr` that asks for a run with no input. The kernel writes the results into it.
    let mut request = [0u32; 20];
    request[0] = program.as_raw_fd() as u32;
    // SAFETY: the request points to no memory, so the kernel touches only the request itself.
    let (jump, result) = unsafe { jump_then_bpf(libbpf_sys::BPF_PROG_TEST_RUN, &mut request) };
    (result == 0).then_some(jump)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hybrid_cpu_with_a_core_offline_records_on_the_rest() {
        let owners = [Some(4), None, Some(10)];
        let opened = on_each_cpu(0..3, &[4, 10], |pmu, cpu| {
            let has_it = owners[cpu as usize] == Some(pmu);
            (has_it.then_some((pmu, cpu))).ok_or(io::Error::from_raw_os_error(libc::ENOENT))
        });
        assert_eq!(opened.unwrap(), [(4, 0), (10, 2)]);

        for errno in [libc::ENOENT, libc::EOPNOTSUPP, libc::EINVAL] {
            let refuse = |_, _| Err::<(), _>(io::Error::from_raw_os_error(errno));
            let opened = on_each_cpu(0..3, &[0], refuse);
            assert!(matches!(opened, Err(Error::NoBranchRecorder)));
        }
    }
}
