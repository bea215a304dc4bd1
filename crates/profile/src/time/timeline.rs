//! Gathers occurrences in bounded memory.

use std::time::Duration;

use super::Occurrence;

const FIRST_GRAIN_US: i64 = 1000;

/// Occurrences, each with the number of its owner. Past a limit, those of one owner that are close
/// in time are summed, so the resolution gets coarser and no weight is lost.
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    entries: Vec<(u32, Occurrence)>,
    /// 0 until the first coarsening.
    grain_us: i64,
    /// How many entries the last coarsening left.
    kept: usize,
}

impl Timeline {
    /// It holds at most `limit` entries, or twice as many as it has owners if that is more.
    pub fn add(&mut self, owner: u32, occurrence: Occurrence, limit: usize) {
        if self.entries.len() >= limit.max(2 * self.kept) {
            self.coarsen(limit / 2);
        }
        self.entries.push((owner, occurrence));
    }

    /// Occurrences closer than this may have been summed.
    pub fn resolution(&self) -> Duration {
        Duration::from_micros(self.grain_us as u64)
    }

    /// By owner, its occurrences in order of time.
    pub fn finish(mut self, owners: usize) -> Vec<Vec<Occurrence>> {
        self.entries.sort_unstable();
        let mut all = vec![Vec::new(); owners];
        for same in self.entries.chunk_by(|a, b| a.0 == b.0) {
            all[same[0].0 as usize] = same.iter().map(|it| it.1).collect();
        }
        all
    }

    fn coarsen(&mut self, wanted: usize) {
        // A free is never summed with an allocation.
        let group = |(owner, it): &(u32, Occurrence)| (*owner, it.amount < 0);
        self.entries.sort_unstable_by_key(|it| (group(it), it.1));
        let owners = self.entries.chunk_by(|a, b| group(a) == group(b)).count();
        self.grain_us = self.grain_us.max(FIRST_GRAIN_US);
        loop {
            let grain_us = self.grain_us;
            self.entries.dedup_by(|(owner, next), (known, kept)| {
                let is_near = next.start_us / grain_us == kept.start_us / grain_us;
                let count = kept.count.checked_add(next.count);
                let Some(count) = count.filter(|_| {
                    owner == known && is_near && (next.amount < 0) == (kept.amount < 0)
                }) else {
                    return false;
                };
                (kept.count, kept.amount) = (count, kept.amount.saturating_add(next.amount));
                kept.length_us = kept.length_us.saturating_add(next.length_us);
                kept.waker = if kept.waker == next.waker {
                    kept.waker
                } else {
                    0
                };
                true
            });
            if self.entries.len() <= wanted.max(owners + owners / 2) || grain_us > i64::MAX / 2 {
                break;
            }
            self.grain_us *= 2;
        }
        self.kept = self.entries.len();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(19), ..Default::default() })]

        #[test]
        fn coarsening_bounds_the_size_and_loses_nothing(
            added in prop::collection::vec((0..4u32, 0..1_000_000i64, 0..50u64, 1..9u32), 0..400),
            limit in 16..500usize,
        ) {
            let mut timeline = Timeline::default();
            for &(owner, start_us, length_us, count) in &added {
                timeline.add(owner, Occurrence { start_us, length_us, count, ..Occurrence::default() }, limit);
                prop_assert!(timeline.entries.len() <= limit);
            }
            let grain_us = timeline.grain_us;
            prop_assert_eq!(grain_us == 0, added.len() <= limit);
            for (owner, kept) in (0..).zip(timeline.finish(4)) {
                let own = || added.iter().filter(|it| it.0 == owner);
                prop_assert_eq!(kept.iter().map(|it| it.count).sum::<u32>(), own().map(|it| it.3).sum::<u32>());
                prop_assert_eq!(kept.iter().map(|it| it.length_us).sum::<u64>(), own().map(|it| it.2).sum::<u64>());
                for added in own() {
                    prop_assert!(kept.iter().any(|it| (0..=grain_us).contains(&(added.1 - it.start_us))));
                }
            }
        }
    }
}
