//! Asking BPF how it sees one of our own mappings, and where its programs lie.

use std::fs::File;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;

use libbpf_rs::query::{ProgInfoIter, ProgInfoQueryOptions};
use libbpf_rs::{MapCore, MapFlags};
use zerocopy::FromBytes;

use crate::Bpf;
use crate::abi::{Located, MAPPING_VDSO};
use crate::bpf::state;
use crate::error::{During, Error};
use crate::memory_map::MemoryMap;

impl Bpf {
    /// BPF's mapping key for this file, with its inode and device numbers. `stat` is no substitute:
    /// on overlayfs and btrfs it reports different numbers. `None` if the lookup does not work.
    pub fn locate(&self, file: &File) -> Option<Located> {
        let mapping = MemoryMap::inaccessible(file).ok()?;
        // Another thread's mmap can make one lookup fail.
        (0..8).find_map(|_| self.locate_address(mapping.start() as u64).ok()?)
    }

    /// Whether BPF can find mappings. If not, every walk is a snapshot.
    pub fn finds_mappings(&self) -> bool {
        state!(self, snapshots_only).load(Relaxed) == 0
    }

    /// The address, size, program ID and load time of each loaded BPF function. Listing them
    /// needs `CAP_SYS_ADMIN`.
    pub fn loaded_functions() -> Vec<(u64, u64, u32, u64)> {
        let wanted = ProgInfoQueryOptions::default()
            .include_jited_ksyms(true)
            .include_jited_func_lens(true);
        let functions = ProgInfoIter::with_query_opts(wanted).flat_map(|program| {
            let loaded_ns = program.load_time.as_nanos() as u64;
            let functions = program.jited_ksyms.into_iter().zip(program.jited_func_lens);
            functions.map(move |(start, size)| (start as u64, size.into(), program.id, loaded_ns))
        });
        functions.collect()
    }

    fn locate_address(&self, address: u64) -> Result<Option<Located>, Error> {
        let _asking = self.question.lock().unwrap_or_else(PoisonError::into_inner);
        if self.run("rw_locate", address)? != 0 {
            return Ok(None);
        }
        let answer = self.map("rw_located").lookup(&[0; 4], MapFlags::ANY);
        let answer = answer.during("read a BPF map")?;
        Ok(answer.and_then(|bytes| Located::read_from_bytes(&bytes).ok()))
    }

    /// Tests BPF's mapping lookup on our own mappings, and falls back to snapshots if it fails. The
    /// lookup depends on the maple tree's encoding, which a new kernel may change.
    pub(crate) fn test_lookup(&self, fail_anyway: bool) -> Result<(), Error> {
        let file = rustix::fs::memfd_create("rootward", rustix::fs::MemfdFlags::CLOEXEC);
        let file = file.during("make a memfd")?;
        let inode = rustix::fs::fstat(&file).during("stat a memfd")?.st_ino;
        let mapping = MemoryMap::inaccessible(&file).during("map a memfd")?;
        let start = mapping.start() as u64;
        // SAFETY: `getauxval` only reads the process's auxiliary vector.
        let vdso = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) };

        let mut works = false;
        for _ in 0..8 {
            let ours = self.locate_address(start + 1)?.unwrap_or_default();
            let vdso_key = self.locate_address(vdso)?.map(|found| found.vma.key);
            works = (ours.vma.start, ours.vma.offset, ours.inode) == (start, 0, inode)
                && (vdso == 0 || vdso_key == Some(MAPPING_VDSO))
                && self.locate_address(1)?.is_none();
            if works {
                break;
            }
        }
        state!(self, snapshots_only).store((fail_anyway || !works).into(), Relaxed);
        Ok(())
    }
}
