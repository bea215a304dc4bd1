//! What the kernel refused, and what to do about it.

use std::io;

/// What the kernel refused, and what to do about it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The process lacks the capabilities.
    #[error("recording needs root (or CAP_BPF and CAP_PERFMON): run the same command with sudo")]
    NoPrivilege,
    /// The process is root, but lacks the capabilities.
    #[error(
        "rootward runs as root, but without CAP_BPF and CAP_PERFMON: grant them to its container \
         (docker run --cap-add BPF --cap-add PERFMON --cap-add SYS_ADMIN) or its service"
    )]
    NoCapabilities,
    /// Its capabilities are those of a user namespace.
    #[error(
        "rootward is root only in a user namespace, as in a rootless container, and the kernel \
         loads no tracing program from there: run it outside, and give it the target's -p or --cgroup"
    )]
    InUserNamespace,
    /// The kernel may freeze when BPF reads user memory.
    #[error(
        "Linux {running} can freeze the machine when BPF reads user memory from an interrupt: \
         upgrade to Linux {mended} or later"
    )]
    KernelFreezes {
        /// Its version.
        running: String,
        /// The first later version with the fix.
        mended: &'static str,
    },
    /// The kernel lets BPF read none of its memory.
    #[error(
        "the kernel is locked down in confidentiality mode, which forbids BPF to read its memory: \
         boot it with lockdown=integrity"
    )]
    LockedDown,
    /// The kernel predates the maple tree of mappings, which the BPF lookup reads.
    #[error("this kernel keeps no maple tree of mappings (mm_mt): Linux 6.1 or later is needed")]
    NoMapleTree,
    /// Loading might leave other processes short of memory.
    #[error(
        "recording needs {needed} MiB of memory, and only {available} MiB can be spared: free \
         some, or raise the limit of rootward's cgroup or `ulimit`"
    )]
    LowMemory {
        /// In MiB.
        needed: u64,
        /// In MiB.
        available: u64,
    },
    /// The kernel does not describe its types.
    #[error(
        "the kernel has no BTF (/sys/kernel/btf/vmlinux is missing): mount sysfs, or boot a \
         kernel built with CONFIG_DEBUG_INFO_BTF, as Debian's and Ubuntu's are"
    )]
    NoBtf,
    /// The user may not even sample their own processes.
    #[error(
        "kernel.perf_event_paranoid is {level}, so only root may sample: run the same command with \
         sudo, or allow users their own processes with `sudo sysctl kernel.perf_event_paranoid=2`"
    )]
    Paranoid {
        /// The setting's value.
        level: i32,
    },
    /// Something other than that setting forbids perf.
    #[error(
        "perf_event_open is forbidden here, as by a container's seccomp filter: allow it \
         (docker run --cap-add PERFMON), or run rootward outside"
    )]
    NoPerf,
    /// perf's rings count as locked memory.
    #[error(
        "perf's rings need more locked memory than is left: end this user's other recordings, or \
         raise `ulimit -l` or kernel.perf_event_mlock_kb"
    )]
    NoLockedMemory,
    /// The programs did not load.
    #[error("the kernel refused rootward's BPF programs; please report this, with `uname -a`: {0}")]
    Refused(String),
    /// No kernel function can be probed.
    #[error(
        "this kernel has no kprobes and refuses fentry on that function, so it cannot be probed: \
         use a tracepoint, or a kernel built with CONFIG_KPROBES"
    )]
    NoKernelProbes,
    /// No program can run at a kernel function's return.
    #[error("this kernel refuses fexit on that function")]
    NoFexit,
    /// The CPU's branch recorder did not start.
    #[error("the CPU has no branch recorder that perf can start")]
    NoBranchRecorder,
    /// A user's object did not link.
    #[error("cannot link the BPF object (compile it with `clang -target bpf -O2 -g`): {0}")]
    Unlinkable(String),
    /// A user's locator did not compile, link or load.
    #[error("{0}")]
    Locator(String),
    /// The sample rate is over the kernel's limit.
    #[error(
        "{wanted} Hz is over the kernel's limit of {limit} Hz: ask for less, or raise \
         kernel.perf_event_max_sample_rate"
    )]
    RateTooHigh {
        /// The rate asked for.
        wanted: u32,
        /// The kernel's limit.
        limit: u32,
    },
    /// The sample rate is zero.
    #[error("the frequency must be from 1 to {limit} Hz")]
    NoRate {
        /// The most that the kernel allows.
        limit: u32,
    },
    /// The period is out of range.
    #[error("the period must be at least {shortest}, and under 2^63; a clock's is in nanoseconds")]
    BadPeriod {
        /// The shortest period that the kernel honours.
        shortest: u64,
    },
    /// An event's name or syntax is not valid on this machine.
    #[error("cannot read the event {spelling:?}: {why}")]
    EventSpelling {
        /// What was asked for.
        spelling: String,
        /// The cause and the fix.
        why: String,
    },
    /// The machine cannot sample an event.
    #[error("cannot sample {name}: {why}")]
    EventRefused {
        /// What was asked for.
        name: String,
        /// The cause and the fix.
        why: String,
    },
    /// Some other call failed.
    #[error("cannot {action}: {source}{}", advice(source))]
    Call {
        /// What was being done.
        action: &'static str,
        /// The kernel's answer.
        source: io::Error,
    },
}

fn advice(error: &io::Error) -> &'static str {
    /// The kernel's own code, which libc has no words for.
    const ENOTSUPP: i32 = 524;
    match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => {
            "; run as root, and in a container grant CAP_BPF and CAP_PERFMON, with CAP_SYS_ADMIN \
             where kernel.perf_event_paranoid is over 2"
        }
        Some(ENOTSUPP) => "; this kernel cannot attach programs of that kind, and a newer one may",
        Some(libc::EMFILE) => "; raise the limit on open files (ulimit -n)",
        _ => "",
    }
}

/// Names the action that a failed call was part of.
pub(crate) trait During<T> {
    fn during(self, action: &'static str) -> Result<T, Error>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &'static str) -> Result<T, Error> {
        self.map_err(|source| Error::Call { action, source })
    }
}

impl<T> During<T> for rustix::io::Result<T> {
    fn during(self, action: &'static str) -> Result<T, Error> {
        self.map_err(io::Error::from).during(action)
    }
}

impl<T> During<T> for libbpf_rs::Result<T> {
    fn during(self, action: &'static str) -> Result<T, Error> {
        let in_full = |error| io::Error::other(format!("{error:#}"));
        self.map_err(in_full).during(action)
    }
}
