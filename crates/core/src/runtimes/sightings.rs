//! What late walks have read at addresses that their process may use again.

use rustc_hash::FxHashMap;

const MOST_SIGHTINGS: usize = 1 << 16;
/// An address could change and change back between a sample and its walk. One that is used again
/// at such a pace is seen to change within this time, which spans many rounds of walks.
const SETTLING_NS: u64 = 250_000_000;

/// By address: a hash of what was there, and from when that is trusted.
#[derive(Default)]
pub(super) struct Sightings(FxHashMap<u64, (u64, u64)>);

impl Sightings {
    /// Notes what is at an address now, and returns from when it is trusted to be there. An address
    /// that has held two things never is again, so none may be forgotten to make room.
    pub(super) fn note(&mut self, address: u64, hash: u64, now_ns: u64) -> Option<u64> {
        (self.0.len() < MOST_SIGHTINGS || self.0.contains_key(&address)).then_some(())?;
        let (first, from_ns) = self
            .0
            .entry(address)
            .or_insert((hash, now_ns + SETTLING_NS));
        if *first != hash {
            *from_ns = u64::MAX;
        }
        Some(*from_ns).filter(|&it| it != u64::MAX)
    }
}

#[test]
fn an_address_is_trusted_from_when_it_has_settled_until_it_changes() {
    let mut sightings = Sightings::default();
    let seen = [(1, 7, 10), (1, 7, 20), (2, 8, 30), (1, 8, 40), (1, 7, 50)];
    let from = seen.map(|(address, hash, now_ns)| sightings.note(address, hash, now_ns));
    let settled = |first_ns| Some(first_ns + SETTLING_NS);
    assert_eq!(from, [settled(10), settled(10), settled(30), None, None]);

    for address in 3..2 * MOST_SIGHTINGS as u64 {
        sightings.note(address, 7, 60);
    }
    let from = [(1, 7), (2, 8), (0, 7)].map(|(address, hash)| sightings.note(address, hash, 70));
    assert_eq!(from, [None, settled(30), None]);
}
