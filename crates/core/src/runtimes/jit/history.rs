//! Which code lay at an address at which time.

use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) use crate::process::Period;

const MEMORY_LIMIT: usize = 512 << 20;
/// What an entry takes beside its name.
const ENTRY_COST: usize = 128;
const LONGEST_NAME: usize = 1024;
/// An address with this many entries near it stays unnamed, which bounds the cost of a lookup.
const MOST_NEIGHBOURS: usize = 4096;
/// What a file's entries may take in a continuous recording.
const CONTINUOUS_LIMIT: usize = 32 << 20;

#[derive(Clone)]
struct Entry {
    size: u64,
    listed: Period,
    name: Arc<str>,
}

/// Every piece of code that a file has listed.
#[derive(Default)]
pub(super) struct Entries {
    /// Keyed by log2 of the size, the start address, and the order in the file. Within one size
    /// class, the entries that cover an address start close to it, so a range query finds them.
    sorted: BTreeMap<(u32, u64, usize), Entry>,
    logarithms: u64,
    added: usize,
    cost: usize,
    /// Whether the file lists code as it is made. One that is written at once may come long after.
    pub(super) is_timely: bool,
}

impl Entries {
    pub(super) fn add(&mut self, start: u64, size: u64, name: Arc<str>, listed: Period) {
        if let Some(logarithm) = size.checked_ilog2().filter(|_| !name.is_empty()) {
            self.logarithms |= 1 << logarithm;
            self.cost += ENTRY_COST + name.len();
            self.added += 1;
            let key = (logarithm, start, self.added);
            self.sorted.insert(key, Entry { size, listed, name });
        }
    }

    /// Forgets the oldest entries, as far as they take too much. Their code then has no name.
    pub(super) fn release(&mut self) {
        let mut kept = self.sorted.len();
        while self.cost > CONTINUOUS_LIMIT {
            kept = kept * 3 / 4;
            self.sorted
                .retain(|&(_, _, place), _| place > self.added - kept);
            self.cost = self
                .sorted
                .values()
                .map(|it| ENTRY_COST + it.name.len())
                .sum();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.sorted.is_empty()
    }

    pub(super) fn is_overfull(&self) -> bool {
        self.cost > MEMORY_LIMIT
    }

    /// `changes` are the times at which the code at the address was seen to be replaced, since
    /// `watched_ns`.
    pub(super) fn history(
        &self,
        address: u64,
        watched_ns: Option<u64>,
        changes: &[Period],
    ) -> Option<History> {
        let logarithms = (0..64).filter(|bit| self.logarithms >> bit & 1 != 0);
        let near = logarithms.flat_map(|logarithm| {
            let lowest = address.saturating_sub(u64::MAX >> (63 - logarithm));
            self.sorted
                .range((logarithm, lowest, 0)..=(logarithm, address, usize::MAX))
        });
        let mut near = Vec::from_iter(near.take(MOST_NEIGHBOURS));
        if near.len() == MOST_NEIGHBOURS {
            return None;
        }
        near.retain(|((_, start, _), entry)| address - start < entry.size);
        near.sort_by_key(|((_, _, place), entry)| (entry.listed.end, *place));
        let entries = Vec::from_iter(near.into_iter().map(|(_, entry)| entry.clone()));
        let is_listed = |change| entries.iter().any(|entry| overlap(&entry.listed, change));
        let changes = Vec::from_iter(changes.iter().map(|it| (it.clone(), is_listed(it))));
        (!entries.is_empty()).then_some(History {
            entries,
            changes,
            watched_ns,
            is_timely: self.is_timely,
        })
    }
}

/// A name as it is kept.
pub(super) fn name_from(bytes: &[u8]) -> Arc<str> {
    String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST_NAME)]).into()
}

/// All that is known of one address.
pub(crate) struct History {
    /// Oldest first. There is at least one.
    entries: Vec<Entry>,
    /// When the code was seen to change, and whether an entry listed at that time accounts for it.
    changes: Vec<(Period, bool)>,
    watched_ns: Option<u64>,
    is_timely: bool,
}

impl History {
    /// The name of the code that lay there throughout a period, if that is certain.
    ///
    /// Most JIT compilers list code before they run it. An entry that comes later names a sample
    /// only if the code was watched from before that, and did not change.
    pub(crate) fn name_during(&self, period: &Period) -> Option<&Arc<str>> {
        let earlier = self
            .entries
            .partition_point(|entry| entry.listed.end <= period.start);
        let chosen = &self.entries[earlier.saturating_sub(1)];
        let later = self.entries[earlier..].iter();
        let mut rivals = later.take_while(|entry| entry.listed.start < period.end);
        let between = chosen.listed.start.min(period.start)..chosen.listed.end.max(period.end);
        let mut changes = self.changes.iter();
        let is_covered = earlier > 0
            || (self.is_timely && chosen.listed.start < period.end)
            || self.watched_ns.is_some_and(|it| it <= period.start);
        let is_certain = is_covered
            && rivals.all(|rival| rival.name == chosen.name)
            && changes.all(|(change, is_listed)| {
                !overlap(change, &between) || (*is_listed && earlier > 0)
            });
        is_certain.then_some(&chosen.name)
    }
}

fn overlap(one: &Period, other: &Period) -> bool {
    one.start <= other.end && other.start <= one.end
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn name(entries: &Entries, changes: &[Period], period: Period) -> Option<String> {
        let history = entries.history(104, Some(5), changes)?;
        history.name_during(&period).map(ToString::to_string)
    }

    #[test]
    fn a_late_entry_names_samples_back_to_the_last_change() {
        let mut entries = Entries::default();
        entries.add(100, 8, "late".into(), 90..95);
        let changes = [40..45, 200..205];
        assert_eq!(name(&entries, &[], 10..20).unwrap(), "late");
        assert_eq!(name(&entries, &[], 0..10), None);
        assert_eq!(name(&entries, &changes, 10..20), None);
        assert_eq!(name(&entries, &changes, 50..60).unwrap(), "late");
        assert_eq!(name(&entries, &changes, 150..160).unwrap(), "late");
        assert_eq!(name(&entries, &changes, 250..260), None);
        assert_eq!(name(&entries, &[88..92, 200..205], 50..60), None);
    }

    #[test]
    fn a_release_keeps_the_newest_entries_within_the_limit() {
        let mut entries = Entries::default();
        for index in 0..50_000 {
            entries.add(8 * index, 8, "n".repeat(1000).into(), 0..1);
        }
        entries.release();
        assert!((CONTINUOUS_LIMIT / 2..=CONTINUOUS_LIMIT).contains(&entries.cost));
        let is_known = |index: u64| entries.history(8 * index, None, &[]).is_some();
        assert!(is_known(49_999) && !is_known(0));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..Default::default() })]

        /// Piece `n` is made at time `100 * n + 50`, and its line is dated to within 20.
        #[test]
        fn a_name_is_right_and_is_given_unless_reuse_was_near(
            pieces in prop::collection::vec((0..40u64, 0..70u64, 0..20u64), 1..12),
            address in 0..60u64,
            start in 0..1300u64,
        ) {
            let (mut entries, mut there) = (Entries::default(), Vec::new());
            entries.is_timely = true;
            for (index, &(first, size, delay)) in pieces.iter().enumerate() {
                let made = 100 * index as u64 + 50;
                entries.add(first, size, index.to_string().into(), made + delay - 20..made + delay);
                there.extend((first..first + size).contains(&address).then_some((made, index)));
            }
            let at = |time| there.iter().rfind(|(made, _)| *made <= time).map(|it| it.1);
            let history = entries.history(address, None, &[]);
            let found = history.as_ref().and_then(|it| it.name_during(&(start..start + 30)));
            for truth in (start..start + 30).filter_map(at) {
                prop_assert!(found.is_none_or(|name| **name == truth.to_string()));
            }
            if at(start).is_some() && at(start.saturating_sub(20)) == at(start + 50) {
                prop_assert!(found.is_some());
            }
        }
    }
}
