//! Attaching the programs that run at a plan's probes.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use libbpf_rs::{ProgramMut, UprobeOpts};
use libbpf_sys::{BPF_PERF_EVENT, bpf_link_create_opts};
use perf_event_open_sys::bindings::PERF_TYPE_TRACEPOINT;

use crate::bpf::state;
use crate::error::{During, Error};
use crate::memory_map::MemoryMap;
use crate::perf::{self, Scope};
use crate::probe_abi::SITE_ANY_OFFSET;
use crate::probe_plan::UprobeGroup;
use crate::successors::UPROBE_PROGRAM;
use crate::target_uprobes::TargetUprobes;
use crate::{Bpf, KernelHook, ProbePlan, Side, UprobeFilter, lock, semaphores};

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

/// Runs a plan's steps until dropped.
#[derive(Default)]
pub struct AttachedProbes {
    links: Vec<Box<dyn Send + Sync>>,
    uprobes: Option<Arc<Mutex<Uprobes>>>,
    /// The functions on which the kernel would place no kprobe.
    pub refused: Vec<String>,
}

/// Where the program for uprobes is attached.
pub(crate) struct Uprobes {
    groups: Vec<UprobeGroup>,
    uprobe_filter: Option<UprobeFilter>,
    /// `None` once the recording has detached them.
    attached: Option<AttachedProbes>,
}

impl Uprobes {
    /// Attaches `program`, and only then detaches the one before.
    pub(crate) fn move_to(&mut self, program: &ProgramMut<'_>) -> Result<(), Error> {
        if let Some(attached) = &mut self.attached {
            let mut new = AttachedProbes::default();
            for group in &self.groups {
                let (place, cookie) = (
                    (&*group.file, &group.sites[..]),
                    group.key | SITE_ANY_OFFSET,
                );
                new.add_uprobes(self.uprobe_filter.as_ref(), place, (program, cookie))?;
            }
            *attached = new;
        }
        Ok(())
    }
}

impl AttachedProbes {
    /// Attaches to the plan that the object was loaded for. A uprobe with no `uprobe_filter` is in
    /// every process that maps its file.
    pub fn new(
        bpf: &Bpf,
        plan: &ProbePlan,
        uprobe_filter: Option<&UprobeFilter>,
    ) -> Result<Self, Error> {
        let mut attached = Self::default();
        if !plan.uprobes.is_empty() {
            let mut uprobes = Uprobes {
                groups: plan.uprobes.clone(),
                uprobe_filter: uprobe_filter.cloned(),
                attached: Some(Self::default()),
            };
            let newest = &mut *lock(&bpf.newest);
            uprobes.move_to(&newest.program(bpf, UPROBE_PROGRAM))?;
            newest.uprobes = Arc::downgrade(attached.uprobes.insert(Arc::new(uprobes.into())));
        }
        attached.add_repairs(bpf, plan, uprobe_filter)?;
        attached.add_hooks(bpf, plan)?;
        Ok(attached)
    }

    /// Reports the execs and exits that end the targets' heaps.
    pub fn of_heap_lifetimes(bpf: &Bpf) -> Result<Self, Error> {
        let mut attached = Self::default();
        for program in ["rw_on_heap_exec", "rw_on_heap_exit"] {
            attached.links.push(Box::new(bpf.attach(program)?));
        }
        Ok(attached)
    }

    fn add_repairs(
        &mut self,
        bpf: &Bpf,
        plan: &ProbePlan,
        uprobe_filter: Option<&UprobeFilter>,
    ) -> Result<(), Error> {
        if !plan.repairs.is_empty() {
            let serving = semaphores::serve(bpf).during("watch the USDT semaphores")?;
            self.links.push(Box::new(serving));
        }
        for (file, repair) in &plan.repairs {
            let site = UserSite {
                offset: repair.site,
                semaphore: 0,
            };
            let cookie = (repair.distance as u64) << 32 | u64::from(repair.count);
            let program = bpf.program("rw_repair_semaphore");
            self.add_uprobes(uprobe_filter, (file, &[site]), (&program, cookie))?;
        }
        Ok(())
    }

    fn add_hooks(&mut self, bpf: &Bpf, plan: &ProbePlan) -> Result<(), Error> {
        const ACTION: &str = "attach the probe";
        let (mut programs, mut refusal) = (Vec::new(), None);
        // Returns come first, so that each call whose entry is seen can end.
        for (hook, key) in plan.hooks.iter().rev() {
            let program = bpf.program(hook.program());
            let event = match hook {
                KernelHook::TraceEvent(id) => {
                    let mut attributes = perf::software_event(0);
                    (attributes.type_, attributes.config) = (PERF_TYPE_TRACEPOINT, *id);
                    perf::open(&attributes, Scope::Everyone, 0).during(ACTION)?
                }
                KernelHook::Kprobe(address, name, side) => {
                    let text = CString::new(name.as_str())
                        .ok()
                        .filter(|_| address.is_none());
                    let (place, is_return) = (address.unwrap_or(0), *side == Side::Return);
                    match probe_event("kprobe", text.as_deref(), place, is_return) {
                        Ok(event) => event,
                        Err(error) => {
                            self.refused.push(name.clone());
                            refusal = Some(error);
                            continue;
                        }
                    }
                }
                _ if programs.contains(&hook.program()) => continue,
                _ => {
                    programs.push(hook.program());
                    let link = match hook {
                        KernelHook::Tracepoint(name) => program.attach_raw_tracepoint(name),
                        KernelHook::Syscall(_, Side::Entry) => {
                            program.attach_raw_tracepoint("sys_enter")
                        }
                        KernelHook::Syscall(..) => program.attach_raw_tracepoint("sys_exit"),
                        _ => program.attach(),
                    };
                    self.links.push(Box::new(link.during(ACTION)?));
                    continue;
                }
            };
            let link = link_to_event(program.as_fd(), &event, *key);
            self.links.push(Box::new(link.during(ACTION)?));
        }
        self.refused.dedup();
        let is_empty = self.links.is_empty() && self.uprobes.is_none();
        refusal
            .filter(|_| is_empty)
            .map_or(Ok(()), Err)
            .during(ACTION)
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
    /// Probes come and go one by one, and only all together can tell a loop's rounds from calls.
    pub fn set_all_probes_in(&self, are_in: bool) {
        state!(self, has_all_probes).store(are_in.into(), Ordering::SeqCst);
    }

    /// How many of the target's processes missed a USDT probe, as its semaphore was not
    /// raised in time.
    pub fn unraised_semaphores(&self) -> u64 {
        state!(self, unraised_semaphores).load(Ordering::Relaxed)
    }
}

impl Drop for AttachedProbes {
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

/// Opens a `kprobe` or a `uprobe` at a place: an address, or an offset from `name`. A program that
/// is linked to it runs on every CPU, not just the event's.
pub(crate) fn probe_event(
    source: &str,
    name: Option<&CStr>,
    place: u64,
    is_return: bool,
) -> io::Result<OwnedFd> {
    let mut attributes = perf::software_event(is_return.into());
    attributes.type_ = event_source(source).ok_or(io::ErrorKind::Unsupported)?;
    attributes.config1 = name.map_or(0, |name| name.as_ptr() as u64);
    attributes.config2 = place;
    perf::open(&attributes, Scope::Everyone, 0)
}

/// The number of a PMU, if the machine has it.
pub(crate) fn event_source(name: &str) -> Option<u32> {
    let number = std::fs::read_to_string(format!("/sys/bus/event_source/devices/{name}/type"));
    number.ok()?.trim().parse().ok()
}
