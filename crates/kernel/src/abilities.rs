//! What this kernel has and allows, found by trying and never by its version.

use std::path::Path;
use std::sync::OnceLock;

use libbpf_rs::btf::{Btf, types};

use crate::abi::{DEFERRAL_NONE, DEFERRAL_SYSCALL_EXIT, DEFERRAL_TASK_WORK};
use crate::bpf::open_object;
use crate::syscall_exit;

static TRIALS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/trial.bpf.o"));

/// How a walk resumes after a non-resident page, when its hook may not sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Deferral {
    /// It does not resume.
    None = DEFERRAL_NONE,
    /// Just before its task returns to user mode.
    TaskWork = DEFERRAL_TASK_WORK,
    /// When its task next leaves a system call.
    SyscallExit = DEFERRAL_SYSCALL_EXIT,
}

impl Deferral {
    /// The best way that the kernel accepts.
    pub fn best() -> Self {
        static BEST: OnceLock<Deferral> = OnceLock::new();
        *BEST.get_or_init(|| {
            // The trials run in parallel, since each parses the kernel's BTF, which is slow.
            std::thread::scope(|scope| {
                let at_syscall_exit = scope.spawn(syscall_exit::may_sleep);
                if loads("rw_try_task_work") && !is_realtime() {
                    Self::TaskWork
                } else if at_syscall_exit.join().unwrap_or(false) {
                    Self::SyscallExit
                } else {
                    Self::None
                }
            })
        })
    }
}

/// Whether the kernel is PREEMPT_RT. On those, another thread queues the task work, perhaps
/// after the task has run on and changed its stack. Before Linux 7.3.6, that race can also
/// crash the kernel.
fn is_realtime() -> bool {
    let build = rustix::system::uname();
    build.version().to_string_lossy().contains("PREEMPT_RT")
}

/// Whether the verifier rejects an endless loop. Some kernel builds do not, so rootward must then
/// check a locator's loops itself.
pub(crate) fn refuses_endless_loops() -> bool {
    !loads("rw_try_endless_loop")
}

fn loads(trial: &str) -> bool {
    open_object(TRIALS).is_ok_and(|mut open| {
        for mut program in open.progs_mut().filter(|program| program.name() == trial) {
            program.set_autoload(true);
        }
        open.load().is_ok()
    })
}

/// Whether the kernel has kprobes.
pub fn has_kprobes() -> bool {
    Path::new("/sys/bus/event_source/devices/kprobe").exists()
}

/// The names of the tracepoints in vmlinux (not in modules), without their groups.
pub fn tracepoints() -> Vec<String> {
    let Ok(btf) = Btf::from_vmlinux() else {
        return Vec::new();
    };
    let typedefs = btf.type_by_kind::<types::Typedef<'_>>();
    let names = typedefs.filter_map(|typedef| typedef.name()?.to_str()?.strip_prefix("btf_trace_"));
    names.map(Into::into).collect()
}
