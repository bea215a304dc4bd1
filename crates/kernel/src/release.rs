//! Helps a continuous recording to release memory between intervals.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::Bpf;
use crate::abi::SEEN_KEYS;
use crate::bpf::state;
use crate::error::{During, Error};
use crate::memory_map::MemoryMap;

impl Bpf {
    /// Has BPF send each key's record again, when it next meets the key.
    pub fn forget_sent_keys(&self) -> Result<(), Error> {
        let size = SEEN_KEYS as usize * size_of::<u64>();
        let seen = MemoryMap::shared(self.map("rw_seen").as_fd(), size);
        let seen = seen.during("map the keys that were sent")?;
        for offset in (0..size).step_by(size_of::<u64>()) {
            seen.word(offset).store(0, Relaxed);
        }
        state!(self, generation).fetch_add(1, SeqCst);
        Ok(())
    }
}

/// Gives the kernel the free pages that glibc would keep in the middle of its heaps.
pub fn return_free_memory() {
    // SAFETY: it takes no pointer, and locks each heap as it works on it.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}
