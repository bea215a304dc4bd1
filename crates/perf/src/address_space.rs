//! A process's executable mappings at one moment.

use std::cmp::Ordering;
use std::ops::{Deref, Range};

use rpds::RedBlackTreeMapSync;

/// A run of addresses, and the `M` that lies behind them, to which it dereferences.
#[derive(Clone)]
pub struct Mapping<M> {
    /// Its addresses.
    pub range: Range<u64>,
    /// The file offset of the first byte.
    pub offset: u64,
    /// What is mapped. The parts of a mapping that is split each get a clone.
    pub memory: M,
}

impl<M> Mapping<M> {
    /// Maps `memory`, from `offset` on, at `range`.
    pub fn new(range: Range<u64>, offset: u64, memory: impl Into<M>) -> Self {
        Self {
            range,
            offset,
            memory: memory.into(),
        }
    }

    /// The address at which offset 0 would lie.
    pub fn base(&self) -> u64 {
        self.range.start.wrapping_sub(self.offset)
    }
}

impl<M> Deref for Mapping<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.memory
    }
}

/// A first and a last address. Spans that overlap are equal, so a plain lookup finds the mapping
/// around an address: rpds's range queries allocate. Those in one tree never overlap.
#[derive(Clone, Copy, Eq)]
struct Span(u64, u64);

impl Span {
    fn of(range: &Range<u64>) -> Option<Self> {
        (!range.is_empty()).then(|| Self(range.start, range.end - 1))
    }
}

impl Ord for Span {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.0 > other.1).cmp(&(self.1 < other.0))
    }
}

impl PartialOrd for Span {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Span {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

/// Mappings that do not overlap. perf does not report unmapping, so some may be gone; no thread
/// can be running in those.
///
/// Each snapshot and each child keeps a copy while the original changes, so copies share nodes.
#[derive(Clone)]
pub struct AddressSpace<M>(RedBlackTreeMapSync<Span, Mapping<M>>);

impl<M> Default for AddressSpace<M> {
    fn default() -> Self {
        Self(RedBlackTreeMapSync::default())
    }
}

impl<M: Clone> AddressSpace<M> {
    /// The mapping that holds an address.
    pub fn get(&self, address: u64) -> Option<&Mapping<M>> {
        self.0.get(&Span(address, address))
    }

    /// The mappings, lowest first.
    pub fn iter(&self) -> impl Iterator<Item = &Mapping<M>> {
        self.0.values()
    }

    /// Where the highest mapping ends, or 0.
    pub fn end(&self) -> u64 {
        self.0.last().map_or(0, |(_, mapping)| mapping.range.end)
    }

    /// How many mappings there are.
    pub fn count(&self) -> usize {
        self.0.size()
    }

    /// Adds a mapping over whatever was there. An empty one changes nothing.
    pub fn insert(&mut self, new: Mapping<M>) {
        let Some(span) = Span::of(&new.range) else {
            return;
        };
        while let Some((&covered, old)) = self.0.get_key_value(&span) {
            let old = old.clone();
            self.0.remove_mut(&covered);
            for part in [
                old.range.start..new.range.start,
                new.range.end..old.range.end,
            ] {
                let offset = part.start.wrapping_sub(old.base());
                self.insert(Mapping::new(part, offset, old.memory.clone()));
            }
        }
        self.0.insert_mut(span, new);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Without sharing, these copies would hold two million mappings between them.
    #[test]
    fn copies_share_the_mappings_that_they_have_in_common() {
        let (mut space, mut copies) = (AddressSpace::<Arc<()>>::default(), Vec::new());
        for start in 0..2000 {
            space.insert(Mapping::new(start..start + 1, 0, ()));
            copies.push(space.clone());
        }
        assert_eq!(Arc::strong_count(&space.get(0).unwrap().memory), 1);
        assert!(copies[6].get(6).is_some() && copies[6].get(7).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..Default::default() })]

        #[test]
        fn each_address_has_the_offset_of_the_last_mapping_over_it(
            mapped in prop::collection::vec((0..60u64, 0..20u64, 0..1000u64), 0..12),
        ) {
            let (mut space, mut truth) = (AddressSpace::<()>::default(), [None; 80]);
            for (start, size, offset) in mapped {
                space.insert(Mapping::new(start..start + size, offset, ()));
                for within in 0..size {
                    truth[(start + within) as usize] = Some(offset + within);
                }
            }
            for (address, expected) in (0u64..).zip(truth) {
                let found = space.get(address).map(|mapping| address.wrapping_sub(mapping.base()));
                prop_assert_eq!(found, expected);
            }
        }
    }
}
