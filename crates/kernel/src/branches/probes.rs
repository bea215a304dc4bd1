//! Placing many probes, of which the kernel may refuse some, and taking them away promptly.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use libbpf_sys::{BPF_TRACE_FEXIT, BPF_TRACE_UPROBE_MULTI};

use super::abi::{AFTER_RETURN, SITE_BY_OFFSET};
use super::{BranchHook, BranchPrograms};
use crate::UserSite;
use crate::error::{During, Error};
use crate::memory_map::MemoryMap;
use crate::probe::{detach_together, link, link_options, link_to_event, probe_event};
use crate::target_uprobes::TargetUprobes;

/// The kernel's own ENOTSUPP, which no header for user space has.
const NOT_SUPPORTED: i32 = 524;

/// Where a probe goes.
#[derive(Clone, Copy, Debug)]
pub struct ProbePlace {
    /// A file offset, or an address in the kernel.
    pub place: u64,
    /// The site index that its hits report. With [`AFTER_RETURN`], the probe is a kretprobe.
    pub site: u32,
}

/// Attached probes. Dropping this detaches them.
#[derive(Default)]
pub struct BranchProbes(Vec<Box<dyn Send>>);

impl BranchProbes {
    /// Adds probes, and gives the sites of those that the kernel would not take.
    pub fn add(
        &mut self,
        programs: &BranchPrograms,
        places: &[ProbePlace],
    ) -> Result<Vec<u32>, Error> {
        let mut loaded = programs.object.progs();
        let program = loaded.find(|program| program.name() == programs.hook.program());
        let program = program.expect("the program is compiled into the object");
        let (program, mut refused) = (program.as_fd(), Vec::new());
        match &programs.hook {
            BranchHook::User {
                file,
                uprobe_filter: Some(uprobe_filter),
                ..
            } => {
                programs.number_by_offset(places)?;
                let attach = |places: &[ProbePlace]| {
                    let sites = places.iter().map(|each| UserSite {
                        offset: each.place,
                        semaphore: 0,
                    });
                    let sites = Vec::from_iter(sites);
                    TargetUprobes::new(uprobe_filter, (file, &sites), (program, SITE_BY_OFFSET))
                };
                (places.chunks(places.len().max(1)))
                    .try_for_each(|all| self.add_by_halves(all, &attach, &mut refused))
                    .during("place the uprobes")?;
            }
            BranchHook::User { file, is_multi, .. } => {
                // Map the file, since the kernel rejects an unsupported instruction only when it
                // sets a breakpoint in some mapping: see install_breakpoint().
                let _mapped = MemoryMap::all_inaccessible(file);
                let path = format!("/proc/self/fd/{}", file.as_raw_fd());
                let path = CString::new(path).unwrap_or_default();
                let attach = |places: &[ProbePlace]| match is_multi {
                    true => link_uprobes(program, &path, places),
                    false => link_event(program, Some(&path), places[0]),
                };
                let at_once = if *is_multi { places.len().max(1) } else { 1 };
                (places.chunks(at_once))
                    .try_for_each(|some| self.add_by_halves(some, &attach, &mut refused))
                    .during("place the uprobes")?;
            }
            BranchHook::Kernel => {
                let attach = |places: &[ProbePlace]| link_event(program, None, places[0]);
                (places.chunks(1))
                    .try_for_each(|one| self.add_by_halves(one, &attach, &mut refused))
                    .during("place the kprobes")?;
            }
            BranchHook::KernelReturn(_) => {
                let linked = link(program, 0, BPF_TRACE_FEXIT, link_options());
                let linked = linked.during("attach to the function's return")?;
                self.0.push(Box::new(linked));
            }
        }
        Ok(refused)
    }

    /// One refused probe fails a whole link, so this bisects `places` to find the refused ones.
    fn add_by_halves<T: Send + 'static>(
        &mut self,
        places: &[ProbePlace],
        attach: &dyn Fn(&[ProbePlace]) -> io::Result<T>,
        refused: &mut Vec<u32>,
    ) -> io::Result<()> {
        match (attach(places), places) {
            (Ok(link), _) => self.0.push(Box::new(link)),
            (Err(error), _) if !is_about_the_place(&error) => return Err(error),
            (_, [only]) => refused.push(only.site),
            _ => {
                let (first, second) = places.split_at(places.len() / 2);
                self.add_by_halves(first, attach, refused)?;
                self.add_by_halves(second, attach, refused)?;
            }
        }
        Ok(())
    }
}

impl Drop for BranchProbes {
    fn drop(&mut self) {
        detach_together(&mut self.0);
    }
}

fn is_about_the_place(error: &io::Error) -> bool {
    use libc::{EBUSY, EILSEQ, EINVAL, ENOENT, ENOEXEC, EOPNOTSUPP};
    matches!(
        error.raw_os_error(),
        Some(NOT_SUPPORTED | EOPNOTSUPP | EINVAL | EILSEQ | ENOEXEC | EBUSY | ENOENT)
    )
}

/// Attaches all the uprobes with one link. They fire in every process that maps the file.
pub(super) fn link_uprobes(
    program: BorrowedFd<'_>,
    path: &CStr,
    places: &[ProbePlace],
) -> io::Result<OwnedFd> {
    let offsets = Vec::from_iter(places.iter().map(|each| each.place));
    let cookies = Vec::from_iter(places.iter().map(|each| u64::from(each.site)));
    let mut options = link_options();
    options.__bindgen_anon_1.uprobe_multi.cnt = places.len() as u32;
    options.__bindgen_anon_1.uprobe_multi.path = path.as_ptr();
    options.__bindgen_anon_1.uprobe_multi.offsets = offsets.as_ptr();
    options.__bindgen_anon_1.uprobe_multi.cookies = cookies.as_ptr();
    link(program, 0, BPF_TRACE_UPROBE_MULTI, options)
}

/// A uprobe if there is a path, else a kprobe.
fn link_event(program: BorrowedFd<'_>, path: Option<&CStr>, at: ProbePlace) -> io::Result<OwnedFd> {
    let source = if path.is_some() { "uprobe" } else { "kprobe" };
    let event = probe_event(source, path, at.place, at.site == AFTER_RETURN)?;
    link_to_event(program, &event, at.site.into())
}
