//! Links runtimes and locators into our programs, and all of those into other people's.

use std::borrow::Cow;
use std::ffi::CString;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::ptr;

use libbpf_rs::MapCore;

use crate::bpf::{libbpf_warnings, listen_to_libbpf, object};
use crate::error::{During, Error};
use crate::{Bpf, Deferral, Settings, lock};

/// A built-in runtime's steps, compiled for BPF.
#[derive(Clone, Copy, Debug)]
pub struct RuntimeObject {
    /// The runtime's number.
    pub number: u32,
    /// The object for any kernel.
    pub plain: &'static [u8],
    /// The object for kernels with task work.
    pub task_work: &'static [u8],
}

impl Bpf {
    /// A compiled BPF object, with all that `rootward.h` declares linked in.
    pub fn link_library(&self, object: &[u8]) -> Result<Vec<u8>, Error> {
        let settings = &lock(&self.newest).settings;
        Ok(linked(&[object, object!("library", settings.deferral)], settings)?.into())
    }

    /// Every map, by name. A linked object must use these in place of its own.
    pub fn shared_maps(&self) -> Result<Vec<(String, OwnedFd)>, Error> {
        let shared = self.maps().map(|map| {
            let descriptor = map.as_fd().try_clone_to_owned().during("share a BPF map")?;
            Ok((map.name().to_string_lossy().into_owned(), descriptor))
        });
        shared.collect()
    }
}

/// Links the objects with the runtimes and locators that are wanted, which replace our stubs.
pub(crate) fn linked<'a>(
    objects: &[&'a [u8]],
    settings: &Settings,
) -> Result<Cow<'a, [u8]>, Error> {
    let mut all = objects.to_vec();
    all.extend(settings.runtimes.iter().map(|it| match settings.deferral {
        Some(Deferral::TaskWork) => it.task_work,
        _ => it.plain,
    }));
    let numbered = Vec::from_iter(
        (0..)
            .zip(&settings.locators)
            .map(|(index, it)| it.numbered(index)),
    );
    all.extend((!numbered.is_empty()).then(|| object!("locator", settings.deferral)));
    all.extend(numbered.iter().map(Vec::as_slice));
    if all.len() == 1 {
        return Ok(objects[0].into());
    }
    listen_to_libbpf();
    let output = rustix::fs::memfd_create("linked", rustix::fs::MemfdFlags::CLOEXEC)
        .during("make a memfd")?;
    let path = format!("/proc/self/fd/{}", output.as_raw_fd());
    if !link(&path, &all) {
        return Err(Error::Unlinkable(libbpf_warnings()));
    }
    Ok(std::fs::read(path).during("read the linked object")?.into())
}

/// Calls libbpf directly, because libbpf-rs's linker panics when libbpf reports an error.
fn link(output: &str, objects: &[&[u8]]) -> bool {
    let output = CString::new(output).unwrap_or_default();
    // SAFETY: the linker is checked, used and freed here, and only reads the path and the buffers.
    unsafe {
        let linker = libbpf_sys::bpf_linker__new(output.as_ptr(), ptr::null_mut());
        let add = |object: &&[u8]| {
            let (bytes, size) = (object.as_ptr().cast_mut().cast(), object.len() as _);
            libbpf_sys::bpf_linker__add_buf(linker, bytes, size, ptr::null()) == 0
        };
        let linked = !linker.is_null()
            && objects.iter().all(add)
            && libbpf_sys::bpf_linker__finalize(linker) == 0;
        libbpf_sys::bpf_linker__free(linker);
        linked
    }
}
