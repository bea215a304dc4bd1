//! What late walks have read at addresses that their process may use again.

use rustc_hash::FxHashMap;

const MOST_SIGHTINGS: usize = 1 << 16;

/// By address: a hash of what was there, and since when that is known.
#[derive(Default)]
pub(super) struct Sightings(FxHashMap<u64, (u64, u64)>);

impl Sightings {
    /// Notes what is at an address now, and returns since when it has been there. An address that has
    /// held two things may have changed back in between, so nothing is known of it any more.
    pub(super) fn note(&mut self, address: u64, hash: u64, now_ns: u64) -> Option<u64> {
        if self.0.len() >= MOST_SIGHTINGS {
            self.0.clear();
        }
        let (first, since_ns) = self.0.entry(address).or_insert((hash, now_ns));
        if *first != hash {
            *since_ns = u64::MAX;
        }
        Some(*since_ns).filter(|&it| it != u64::MAX)
    }
}

#[test]
fn an_address_is_known_from_its_first_sighting_until_it_changes() {
    let mut sightings = Sightings::default();
    let seen = [(1, 7, 10), (1, 7, 20), (2, 8, 30), (1, 8, 40), (1, 7, 50)];
    let since = seen.map(|(address, hash, now_ns)| sightings.note(address, hash, now_ns));
    assert_eq!(since, [Some(10), Some(10), Some(30), None, None]);
}
