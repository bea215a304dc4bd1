//! Attaching the programs that count a probe's hits.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::Arc;

use libbpf_rs::{Link, UprobeOpts};
use libbpf_sys::{BPF_PERF_EVENT, bpf_link_create_opts};

use crate::error::{During, Error};
use crate::memory_map::MemoryMap;
use crate::target_uprobes::TargetUprobes;
use crate::{Bpf, Confinement};

/// Where hits are counted.
#[derive(Clone, Debug)]
pub enum ProbeSite {
    /// Instructions of a file.
    User(Arc<File>, Vec<UserSite>),
    /// A tracepoint, without its group.
    Tracepoint(String),
    /// `sys_enter` or `sys_exit`, for one system call.
    Syscall(&'static str, u32),
    /// A kernel function, by kprobe.
    Kprobe(String),
    /// A kernel function, by fentry.
    Fentry(String),
}

/// An instruction that is safe to probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UserSite {
    /// Its file offset.
    pub offset: u64,
    /// The file offset of the counter that tells the program that it is watched, or 0.
    pub semaphore: u64,
}

impl ProbeSite {
    pub(crate) fn program(&self) -> &'static str {
        match self {
            Self::User(..) => "rw_on_uprobe",
            Self::Tracepoint(_) | Self::Syscall(..) => "rw_on_tracepoint",
            Self::Kprobe(_) => "rw_on_kprobe",
            Self::Fentry(_) => "rw_on_fentry",
        }
    }
}

/// Counts hits until dropped.
#[derive(Default)]
pub struct AttachedProbe {
    links: Vec<Link>,
    confined: Option<TargetUprobes>,
}

impl AttachedProbe {
    /// Attaches to the site that the object was loaded for. A uprobe with no `confinement` is in
    /// every process that maps its file.
    pub fn new(
        bpf: &Bpf,
        site: &ProbeSite,
        confinement: Option<&Confinement>,
    ) -> Result<Self, Error> {
        let (program, mut attached) = (bpf.program(site.program()), Self::default());
        let link = match site {
            ProbeSite::User(file, sites) => {
                let Some(confinement) = confinement else {
                    return Self::in_every_process(bpf, file, sites);
                };
                let probes = TargetUprobes::new(confinement, (file, sites), (program.as_fd(), 0));
                attached.confined = Some(probes.during("place the uprobe")?);
                return Ok(attached);
            }
            ProbeSite::Tracepoint(name) => program.attach_raw_tracepoint(name),
            ProbeSite::Syscall(name, _) => program.attach_raw_tracepoint(name),
            ProbeSite::Kprobe(name) => program.attach_kprobe(false, name),
            ProbeSite::Fentry(_) => program.attach(),
        };
        attached.links.push(link.during("attach the probe")?);
        Ok(attached)
    }

    fn in_every_process(bpf: &Bpf, file: &File, sites: &[UserSite]) -> Result<Self, Error> {
        const EVERY_PROCESS: i32 = -1;
        // The kernel says that it cannot probe an instruction only if the file is mapped.
        let _mapped = MemoryMap::all_inaccessible(file);
        let (program, path) = (
            bpf.program("rw_on_uprobe"),
            format!("/proc/self/fd/{}", file.as_raw_fd()),
        );
        let mut attached = Self::default();
        for site in sites {
            let options = UprobeOpts {
                ref_ctr_offset: site.semaphore as usize,
                ..UprobeOpts::default()
            };
            let link = program.attach_uprobe_with_opts(
                EVERY_PROCESS,
                &path,
                site.offset as usize,
                options,
            );
            attached.links.push(link.during("place the uprobe")?);
        }
        Ok(attached)
    }
}

impl Drop for AttachedProbe {
    fn drop(&mut self) {
        detach_together(&mut self.links);
    }
}

/// Drops links. Each detachment waits for grace periods, which threads can share.
pub(crate) fn detach_together<T: Send>(links: &mut Vec<T>) {
    const MOST_THREADS: usize = 256;
    let share = links.len().div_ceil(MOST_THREADS);
    std::thread::scope(|scope| {
        while !links.is_empty() {
            let some = links.split_off(links.len().saturating_sub(share));
            let _ = std::thread::Builder::new().spawn_scoped(scope, || drop(some));
        }
    });
}

pub(crate) fn link_options() -> bpf_link_create_opts {
    bpf_link_create_opts {
        sz: size_of::<bpf_link_create_opts>() as _,
        ..Default::default()
    }
}

pub(crate) fn link(
    program: BorrowedFd<'_>,
    target: i32,
    kind: u32,
    options: bpf_link_create_opts,
) -> io::Result<OwnedFd> {
    // SAFETY: the options state their size, and what they point to outlives the call.
    match unsafe { libbpf_sys::bpf_link_create(program.as_raw_fd(), target, kind, &options) } {
        error @ ..0 => Err(io::Error::from_raw_os_error(-error)),
        // SAFETY: the kernel has just given us this descriptor, and nothing else owns it.
        descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }),
    }
}

pub(crate) fn link_to_event(
    program: BorrowedFd<'_>,
    event: &OwnedFd,
    cookie: u64,
) -> io::Result<OwnedFd> {
    let mut options = link_options();
    options.__bindgen_anon_1.perf_event.bpf_cookie = cookie;
    link(program, event.as_raw_fd(), BPF_PERF_EVENT, options)
}
