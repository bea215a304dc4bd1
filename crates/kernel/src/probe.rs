//! Attaching the programs that count a probe's hits.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use libbpf_rs::{ProgramMut, UprobeOpts};
use libbpf_sys::{BPF_PERF_EVENT, bpf_link_create_opts};

use crate::bpf::state;
use crate::branches::{ProbePlace, link_event};
use crate::error::{During, Error};
use crate::memory_map::MemoryMap;
use crate::successors::UPROBE_PROGRAM;
use crate::target_uprobes::TargetUprobes;
use crate::{Bpf, UprobeFilter, lock, semaphores};

/// Where hits are counted.
#[derive(Clone, Debug)]
pub enum ProbeSite {
    /// Instructions of a file.
    User(Arc<File>, Vec<UserSite>, Vec<SemaphoreRepair>),
    /// A tracepoint, without its group.
    Tracepoint(String),
    /// `sys_enter` or `sys_exit`, for one system call.
    Syscall(&'static str, u32),
    /// A kernel function, by kprobe.
    Kprobe(String),
    /// Several kernel functions of one name, by address.
    Kprobes(Vec<u64>),
    /// A kernel function, by fentry.
    Fentry(String),
}

/// An instruction that is safe to probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UserSite {
    /// Its file offset.
    pub offset: u64,
    /// The file offset of its USDT semaphore, or 0.
    pub semaphore: u64,
}

/// A USDT semaphore that we must raise ourselves, because the kernel raises it in the wrong mapping
/// when its file is loaded.
#[derive(Clone, Copy, Debug)]
pub struct SemaphoreRepair {
    /// The file offset of an instruction that runs as the file is initialized.
    pub site: u64,
    /// The distance in memory from that instruction to the semaphore.
    pub distance: i32,
    /// How many probe sites share the semaphore. On detach, the kernel lowers it once for each.
    pub count: u16,
}

impl ProbeSite {
    pub(crate) fn program(&self) -> &'static str {
        match self {
            Self::User(..) => UPROBE_PROGRAM,
            Self::Tracepoint(_) | Self::Syscall(..) => "rw_on_tracepoint",
            Self::Kprobe(_) | Self::Kprobes(_) => "rw_on_kprobe",
            Self::Fentry(_) => "rw_on_fentry",
        }
    }
}

/// Counts hits until dropped.
#[derive(Default)]
pub struct AttachedProbe {
    links: Vec<Box<dyn Send + Sync>>,
    uprobes: Option<Arc<Mutex<Uprobes>>>,
}

/// Where the program that counts a uprobe's hits is attached.
pub(crate) struct Uprobes {
    file: Arc<File>,
    sites: Vec<UserSite>,
    uprobe_filter: Option<UprobeFilter>,
    /// `None` once the recording has detached them.
    attached: Option<AttachedProbe>,
}

impl Uprobes {
    /// Attaches `program`, and only then detaches the one before.
    pub(crate) fn move_to(&mut self, program: &ProgramMut<'_>) -> Result<(), Error> {
        if let Some(attached) = &mut self.attached {
            let (mut new, place) = (AttachedProbe::default(), (&*self.file, &self.sites[..]));
            new.add_uprobes(self.uprobe_filter.as_ref(), place, (program, 0))?;
            *attached = new;
        }
        Ok(())
    }
}

impl AttachedProbe {
    /// Attaches to the site that the object was loaded for. A uprobe with no `uprobe_filter` is in
    /// every process that maps its file.
    pub fn new(
        bpf: &Bpf,
        site: &ProbeSite,
        uprobe_filter: Option<&UprobeFilter>,
    ) -> Result<Self, Error> {
        let (program, mut attached) = (bpf.program(site.program()), Self::default());
        let link = match site {
            ProbeSite::User(file, sites, repairs) => {
                let mut uprobes = Uprobes {
                    file: file.clone(),
                    sites: sites.clone(),
                    uprobe_filter: uprobe_filter.cloned(),
                    attached: Some(Self::default()),
                };
                let newest = &mut *lock(&bpf.newest);
                uprobes.move_to(&newest.program(bpf, UPROBE_PROGRAM))?;
                newest.uprobes = Arc::downgrade(attached.uprobes.insert(Arc::new(uprobes.into())));
                if !repairs.is_empty() {
                    let serving = semaphores::serve(bpf).during("watch the USDT semaphores")?;
                    attached.links.push(Box::new(serving));
                }
                for repair in repairs {
                    let site = UserSite {
                        offset: repair.site,
                        semaphore: 0,
                    };
                    let cookie = (repair.distance as u64) << 32 | u64::from(repair.count);
                    let program = bpf.program("rw_repair_semaphore");
                    attached.add_uprobes(uprobe_filter, (file, &[site]), (&program, cookie))?;
                }
                return Ok(attached);
            }
            ProbeSite::Kprobes(addresses) => {
                for &place in addresses {
                    let link = link_event(program.as_fd(), None, ProbePlace { place, site: 0 });
                    attached
                        .links
                        .push(Box::new(link.during("attach the probe")?));
                }
                return Ok(attached);
            }
            ProbeSite::Tracepoint(name) => program.attach_raw_tracepoint(name),
            ProbeSite::Syscall(name, _) => program.attach_raw_tracepoint(name),
            ProbeSite::Kprobe(name) => program.attach_kprobe(false, name),
            ProbeSite::Fentry(_) => program.attach(),
        };
        attached
            .links
            .push(Box::new(link.during("attach the probe")?));
        Ok(attached)
    }

    fn add_uprobes(
        &mut self,
        uprobe_filter: Option<&UprobeFilter>,
        (file, sites): (&File, &[UserSite]),
        (program, cookie): (&ProgramMut<'_>, u64),
    ) -> Result<(), Error> {
        const EVERY_PROCESS: i32 = -1;
        if let Some(uprobe_filter) = uprobe_filter {
            let probes =
                TargetUprobes::new(uprobe_filter, (file, sites), (program.as_fd(), cookie));
            self.links
                .push(Box::new(probes.during("place the uprobe")?));
            return Ok(());
        }
        // Map the file, since the kernel rejects an unsupported instruction only when it sets a
        // breakpoint in some mapping: see install_breakpoint().
        let _mapped = MemoryMap::all_inaccessible(file);
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        for site in sites {
            let options = UprobeOpts {
                ref_ctr_offset: site.semaphore as usize,
                cookie,
                ..UprobeOpts::default()
            };
            let offset = site.offset as usize;
            let link = program.attach_uprobe_with_opts(EVERY_PROCESS, &path, offset, options);
            self.links.push(Box::new(link.during("place the uprobe")?));
        }
        Ok(())
    }
}

impl Bpf {
    /// How many of the target's processes missed a USDT probe, as its semaphore was not
    /// raised in time.
    pub fn unraised_semaphores(&self) -> u64 {
        state!(self, unraised_semaphores).load(Ordering::Relaxed)
    }
}

impl Drop for AttachedProbe {
    fn drop(&mut self) {
        let counting = self
            .uprobes
            .as_ref()
            .and_then(|it| lock(it).attached.take());
        self.links.extend(counting.map(|it| Box::new(it) as _));
        detach_together(&mut self.links);
    }
}

/// Drops links in parallel. Each detach waits for RCU grace periods, and parallel waits overlap.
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
