//! Taking weights out of the kernel.

use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::{io, ptr};

use libbpf_rs::MapCore;
use zerocopy::IntoBytes;

use crate::Bpf;
use crate::abi::{State, Weight, WeightRecord};
use crate::bpf::state;
use crate::error::{During, Error};

const BATCH: usize = 1024;

/// The two count maps. BPF adds to one while the other is emptied.
pub struct Counts {
    bpf: Arc<Bpf>,
}

impl Counts {
    /// Make only one per loaded object, since it decides which map is in use.
    pub fn new(bpf: Arc<Bpf>) -> Self {
        Self { bpf }
    }

    /// Empties the idle map, then makes it the active one. Leave enough time between calls for
    /// programs that still use the previous map to finish. Once the hooks are detached, two calls
    /// collect everything.
    pub fn turn(&mut self) -> Result<Vec<WeightRecord>, Error> {
        let active = state!(self.bpf, active_counts);
        let idle = active.load(SeqCst) ^ 1;
        let taken = self.take_all(&format!("rw_counts_{idle}"));
        active.store(idle, SeqCst);
        taken
    }

    /// Takes the weight of the events that fitted in neither the count map nor the ring.
    pub fn take_overflow(&self) -> Weight {
        let mut weight = Weight::default();
        let offsets = (offset_of!(State, overflow)..).step_by(8);
        for (bytes, offset) in weight
            .as_mut_bytes()
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(offsets)
        {
            *bytes = self.bpf.state.word(offset).swap(0, SeqCst).to_ne_bytes();
        }
        weight
    }

    /// Calls libbpf directly, because libbpf-rs's iterator stops at the first short batch, and a
    /// hash map can return one before its end.
    fn take_all(&self, name: &str) -> Result<Vec<WeightRecord>, Error> {
        let map = self.bpf.map(name);
        let key_size = map.key_size() as usize;
        let mut keys = vec![0u8; BATCH * key_size];
        let mut weights = vec![Weight::default(); BATCH];
        let mut taken = Vec::new();
        let mut bucket = 0u64;
        let (mut from, next) = (ptr::null_mut(), ptr::from_mut(&mut bucket).cast());
        loop {
            let mut count = BATCH as u32;
            // SAFETY: both buffers hold `count` entries of the map's own types, and a hash map's
            // position fits in `bucket`.
            let result = unsafe {
                libbpf_sys::bpf_map_lookup_and_delete_batch(
                    map.as_fd().as_raw_fd(),
                    from,
                    next,
                    keys.as_mut_ptr().cast(),
                    weights.as_mut_ptr().cast(),
                    &mut count,
                    ptr::null(),
                )
            };
            if result != 0 && result != -libc::ENOENT {
                return Err(io::Error::from_raw_os_error(-result)).during("read the counts");
            }
            for (key, weight) in keys.chunks(key_size).zip(&weights).take(count as usize) {
                let mut record = WeightRecord {
                    weight: *weight,
                    ..WeightRecord::default()
                };
                let start = offset_of!(WeightRecord, time_ns);
                record.as_mut_bytes()[start..start + key_size].copy_from_slice(key);
                taken.push(record);
            }
            if result != 0 {
                return Ok(taken);
            }
            from = next;
        }
    }
}
