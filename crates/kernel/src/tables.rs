//! Publishing unwind tables to BPF.

use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, Release};

use libbpf_rs::{MapCore, MapFlags, MapHandle, MapType};
use zerocopy::{FromBytes, IntoBytes};

use crate::Bpf;
use crate::abi::{
    CHUNK_LIMIT, CHUNK_WORDS, DIRECTORY_CHECK_FACTOR, DirectoryEntry, HINT_STRIDE, RUNTIME_HINTS,
    RuntimeHint,
};
use crate::bpf::state;
use crate::error::{During, Error};
use crate::free_space::FreeSpace;
use crate::memory_map::MemoryMap;

/// The array of words in which BPF finds rules, and the directory that leads into it.
///
/// Words are written before anything points to them, so BPF never sees half a table.
pub struct Tables {
    bpf: Arc<Bpf>,
    chunks: Vec<MemoryMap>,
    /// Position 0 means "none", so it is never given out.
    free: FreeSpace,
}

impl Tables {
    /// Make only one per loaded object, since it allocates the array's positions.
    pub fn new(bpf: Arc<Bpf>) -> Self {
        Self {
            bpf,
            chunks: Vec::new(),
            free: FreeSpace::from(1),
        }
    }

    /// Finds room for words, and gives their positions.
    pub fn store(&mut self, words: &[u32]) -> Result<Range<u32>, Error> {
        let room = self.free.take(words.len());
        while self.chunks.len() * CHUNK_WORDS < room.end {
            self.add_chunk()
                .inspect_err(|_| self.free.give_back(room.clone()))?;
        }
        for (position, &word) in room.clone().zip(words) {
            self.word(position).store(word, Relaxed);
        }
        Ok(room.start as u32..room.end as u32)
    }

    /// Lets stored words be overwritten. No walk may still be reading them.
    pub fn free(&mut self, positions: Range<u32>) {
        self.free
            .give_back(positions.start as usize..positions.end as usize);
    }

    /// The kernel memory that the array takes, in bytes.
    pub fn size(&self) -> usize {
        self.chunks.len() * CHUNK_WORDS * 4
    }

    /// Removes the directory entries for whose `rules` position `is_withdrawn` returns true.
    pub fn withdraw(&self, is_withdrawn: impl Fn(u64) -> bool) -> Result<(), Error> {
        const ACTION: &str = "withdraw an unwind table";
        let directory = self.bpf.map("rw_directory");
        let all = directory.lookup_batch(directory.max_entries(), MapFlags::ANY, MapFlags::ANY);
        let all = Vec::from_iter(all.during(ACTION)?);
        // libbpf-rs reports a failed batch lookup as an empty one.
        if all.is_empty() {
            return Err(rustix::io::Errno::NOMEM).during(ACTION);
        }
        for (key, entry) in all {
            if DirectoryEntry::read_from_bytes(&entry).is_ok_and(|it| is_withdrawn(it.rules)) {
                directory.delete(&key).during(ACTION)?;
            }
        }
        self.outdate_kept_mappings();
        Ok(())
    }

    /// Changes one stored word. A walk that sees the new value also sees all earlier writes.
    pub fn replace(&mut self, position: u32, word: u32) {
        self.word(position as usize).store(word, Release);
    }

    /// Tells BPF what a mapping key stands for: see [`DirectoryEntry`].
    pub fn publish(&self, key: u64, first_frame: u64, rules: u64) -> Result<(), Error> {
        let spread = rules.wrapping_mul(DIRECTORY_CHECK_FACTOR);
        let entry = DirectoryEntry {
            first_frame,
            rules,
            check: key.wrapping_add(first_frame).wrapping_add(spread),
        };
        let directory = self.bpf.map("rw_directory");
        // Skip needless updates: the kernel reuses a replaced element at once, even while a walk
        // is reading it.
        let known = directory.lookup(key.as_bytes(), MapFlags::ANY);
        if known.is_ok_and(|known| known.as_deref() == Some(entry.as_bytes())) {
            return Ok(());
        }
        let updated = directory.update(key.as_bytes(), entry.as_bytes(), MapFlags::ANY);
        self.outdate_kept_mappings();
        updated.during("publish an unwind table")
    }

    /// Tells BPF the position of the first descriptor that claims a process's generated code, or
    /// that there is none any more.
    pub fn publish_claims(&self, address_space: u64, position: Option<u32>) -> Result<(), Error> {
        let (claims, key) = (self.bpf.map("rw_claims"), address_space.as_bytes());
        let published = match position {
            Some(position) => claims.update(key, position.as_bytes(), MapFlags::ANY),
            None => claims.delete(key),
        };
        self.outdate_kept_mappings();
        published.during("publish a runtime's claims")
    }

    /// Tells BPF that a process has a runtime.
    pub fn publish_hint(&self, hint: &RuntimeHint) -> Result<(), Error> {
        let index = hint.address_space + u64::from(hint.runtime * HINT_STRIDE);
        let index = (index % u64::from(RUNTIME_HINTS)) as u32;
        let hints = self.bpf.map("rw_hints");
        let updated = hints.update(index.as_bytes(), hint.as_bytes(), MapFlags::ANY);
        updated.during("publish a process's runtime")
    }

    fn outdate_kept_mappings(&self) {
        state!(self.bpf, publications).fetch_add(1, Release);
    }

    fn word(&self, position: usize) -> &AtomicU32 {
        &self.chunks[position / CHUNK_WORDS].half_words()[position % CHUNK_WORDS]
    }

    /// Chunks are large because each one added waits for an RCU grace period.
    fn add_chunk(&mut self) -> Result<(), Error> {
        const ACTION: &str = "make room for unwind tables";
        let (number, size) = (self.chunks.len() as u32, CHUNK_WORDS * 4);
        if number == CHUNK_LIMIT {
            return Err(rustix::io::Errno::NOSPC).during(ACTION);
        }
        if !rootward_memory::can_afford(size as u64) {
            return Err(rustix::io::Errno::NOMEM).during(ACTION);
        }
        let options = libbpf_sys::bpf_map_create_opts {
            sz: size_of::<libbpf_sys::bpf_map_create_opts>() as _,
            map_flags: libbpf_sys::BPF_F_MMAPABLE,
            ..Default::default()
        };
        let chunk = MapHandle::create(
            MapType::Array,
            Some("rw_chunk"),
            4,
            size as u32,
            1,
            &options,
        );
        let chunk = chunk.during(ACTION)?;
        let memory = MemoryMap::shared(chunk.as_fd(), size).during(ACTION)?;
        let descriptor = chunk.as_fd().as_raw_fd();
        let chunks = self.bpf.map("rw_chunks");
        chunks
            .update(number.as_bytes(), descriptor.as_bytes(), MapFlags::ANY)
            .during(ACTION)?;
        self.chunks.push(memory);
        Ok(())
    }
}
