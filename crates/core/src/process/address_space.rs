//! A process's executable mappings at one moment.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use rpds::RedBlackTreeMapSync;

use super::remapped::Origin;
use crate::modules::OpenedFile;

/// What lies behind a mapping.
#[derive(Clone)]
pub(crate) enum Backing {
    File(Arc<OpenedFile>),
    /// A file that was gone before it could be opened.
    Unavailable(Arc<PathBuf>),
    Vdso,
    /// Anonymous memory, with BPF's key for it, or 0 if BPF has not reported it.
    Anonymous(u64),
}

#[derive(Clone)]
pub(crate) struct Mapping {
    pub(crate) range: Range<u64>,
    /// The file offset of the first byte.
    pub(crate) offset: u64,
    pub(crate) backing: Backing,
    /// The file whose text this mapping is a copy of, if any. It is looked for on first use.
    pub(crate) original: Arc<Origin>,
}

impl Mapping {
    pub(crate) fn new(range: Range<u64>, offset: u64, backing: Backing) -> Self {
        Self {
            range,
            offset,
            backing,
            original: Arc::default(),
        }
    }

    /// The address at which offset 0 would lie.
    pub(crate) fn base(&self) -> u64 {
        self.range.start.wrapping_sub(self.offset)
    }

    fn part(&self, range: Range<u64>) -> Self {
        Self {
            offset: range.start.wrapping_sub(self.base()),
            range,
            ..self.clone()
        }
    }
}

/// Mappings that do not overlap. perf does not report unmapping, so some may be gone; no thread
/// can be running in those.
///
/// Each snapshot and each child keeps a copy while the original changes, so copies share nodes.
#[derive(Clone, Default)]
pub(crate) struct AddressSpace(RedBlackTreeMapSync<u64, Mapping>);

impl AddressSpace {
    pub(crate) fn get(&self, address: u64) -> Option<&Mapping> {
        let (_, mapping) = self.0.range(..=address).next_back()?;
        mapping.range.contains(&address).then_some(mapping)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Mapping> {
        self.0.values()
    }

    /// If `seen` is a mapping that is already known, as in a child or a new reading of `/proc`,
    /// carries its origin over. The process may be gone before its memory could be compared again.
    pub(crate) fn recognise(&self, mut seen: Mapping) -> Mapping {
        if let Some(known) = self
            .get(seen.range.start)
            .filter(|known| known.range == seen.range)
        {
            let is_same = match (&known.backing, &seen.backing) {
                (Backing::Anonymous(_), Backing::Anonymous(_)) => true,
                (Backing::File(old), Backing::File(new)) => {
                    Arc::ptr_eq(old, new) && known.offset == seen.offset
                }
                _ => false,
            };
            if is_same {
                seen.original = known.original.clone();
            }
        }
        seen
    }

    /// Adds a mapping over whatever was there.
    pub(crate) fn insert(&mut self, new: Mapping) {
        let Range { start, end } = new.range;
        let before = self.0.range(..end).rev();
        let covered = before.take_while(|(_, old)| old.range.end > start);
        for old in covered.map(|(_, old)| old.clone()).collect::<Vec<_>>() {
            self.0.remove_mut(&old.range.start);
            let parts = [old.range.start..start, end..old.range.end];
            for part in parts.into_iter().filter(|part| !part.is_empty()) {
                self.0.insert_mut(part.start, old.part(part));
            }
        }
        self.0.insert_mut(start, new);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Without sharing, these copies would hold two million mappings between them.
    #[test]
    fn copies_share_the_mappings_that_they_have_in_common() {
        let (mut space, mut copies) = (AddressSpace::default(), Vec::new());
        for start in 0..2000 {
            space.insert(Mapping::new(start..start + 1, 0, Backing::Vdso));
            copies.push(space.clone());
        }
        assert_eq!(Arc::strong_count(&space.get(0).unwrap().original), 1);
        assert!(copies[6].get(6).is_some() && copies[6].get(7).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..Default::default() })]

        #[test]
        fn each_address_has_the_offset_of_the_last_mapping_over_it(
            mapped in prop::collection::vec((0..60u64, 1..20u64, 0..1000u64), 0..12),
        ) {
            let (mut space, mut truth) = (AddressSpace::default(), [None; 80]);
            for (start, size, offset) in mapped {
                space.insert(Mapping::new(start..start + size, offset, Backing::Vdso));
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
