//! User space's access to deferred walks, which BPF parks in a shared array until they can resume.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use zerocopy::{FromBytes, IntoBytes};

use crate::Bpf;
use crate::abi::{KEY_RECORDED, PARKING_PLACES, Parked};
use crate::bpf::state;
use crate::error::{During, Error};
use crate::memory_map::MemoryMap;

/// The array of parked walks.
pub struct Parking {
    bpf: Arc<Bpf>,
    places: MemoryMap,
}

impl Parking {
    /// Maps the array of a loaded object.
    pub fn new(bpf: Arc<Bpf>) -> Result<Self, Error> {
        let size = PARKING_PLACES as usize * size_of::<Parked>();
        let places =
            MemoryMap::shared(bpf.map("rw_parked").as_fd(), size).during("map parked walks")?;
        Ok(Self { bpf, places })
    }

    /// Whether any walk is parked.
    pub fn is_in_use(&self) -> bool {
        state!(self.bpf, parked_count).load(SeqCst) != 0
    }

    /// A copy of each parked walk, with its index. BPF may be changing it, so a copy is valid only
    /// if [`Parking::take`] then succeeds.
    pub fn walks(&self) -> impl Iterator<Item = (usize, Parked)> {
        let places = if self.is_in_use() {
            PARKING_PLACES as usize
        } else {
            0
        };
        (0..places).filter_map(|place| {
            let word = |index| {
                self.places
                    .word(place * size_of::<Parked>() + 8 * index)
                    .load(SeqCst)
            };
            let words = (word(0) & KEY_RECORDED != 0)
                .then(|| Vec::from_iter((0..size_of::<Parked>() / 8).map(word)))?;
            let parked = Parked::read_from_bytes(words.as_bytes()).ok()?;
            (parked.key & KEY_RECORDED != 0).then_some((place, parked))
        })
    }

    /// Claims a walk for user space. Fails if BPF has already resumed or abandoned it.
    pub fn take(&self, place: usize, key: u64) -> bool {
        let word = self.places.word(place * size_of::<Parked>());
        let taken = word.compare_exchange(key, 0, SeqCst, SeqCst).is_ok();
        state!(self.bpf, parked_count).fetch_sub(taken.into(), SeqCst);
        taken
    }
}
