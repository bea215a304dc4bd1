//! Linking rootward's functions into other people's programs.

use std::ffi::CString;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::ptr;

use libbpf_rs::MapCore;

use crate::bpf::{libbpf_warnings, listen_to_libbpf, object};
use crate::error::{During, Error};
use crate::switches::switched;
use crate::{Bpf, LocatorObject};

impl Bpf {
    /// A compiled BPF object, with all that `rootward.h` declares linked in.
    pub fn link_library(&self, object: &[u8]) -> Result<Vec<u8>, Error> {
        let ours = switched(object!("library", self.deferral), self.python);
        linked(&[object, &ours], &self.locators)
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

/// Links the objects into one. The locators replace our stubs for them.
pub(crate) fn linked(objects: &[&[u8]], locators: &[LocatorObject]) -> Result<Vec<u8>, Error> {
    listen_to_libbpf();
    let output = rustix::fs::memfd_create("linked", rustix::fs::MemfdFlags::CLOEXEC)
        .during("make a memfd")?;
    let path = format!("/proc/self/fd/{}", output.as_raw_fd());
    let numbered = Vec::from_iter((0..).zip(locators).map(|(index, it)| it.numbered(index)));
    let all = objects
        .iter()
        .copied()
        .chain(numbered.iter().map(Vec::as_slice));
    if !link(&path, &Vec::from_iter(all)) {
        return Err(Error::Unlinkable(libbpf_warnings()));
    }
    std::fs::read(path).during("read the linked object")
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
