//! Which parts of a growing array are free.

use std::collections::BTreeMap;
use std::ops::Range;

/// A first-fit allocator, so the array grows only when no hole is large enough.
pub(crate) struct FreeSpace {
    /// Each hole's end, by its start. No two touch, and none touches `end`.
    holes: BTreeMap<usize, usize>,
    /// All from here on is free.
    end: usize,
}

impl FreeSpace {
    pub(crate) fn from(start: usize) -> Self {
        Self {
            holes: BTreeMap::new(),
            end: start,
        }
    }

    pub(crate) fn take(&mut self, size: usize) -> Range<usize> {
        let fitting = self.holes.iter().find(|&(start, end)| end - start >= size);
        let Some((&start, &end)) = fitting else {
            self.end += size;
            return self.end - size..self.end;
        };
        self.holes.remove(&start);
        self.holes
            .extend((start + size < end).then_some((start + size, end)));
        start..start + size
    }

    pub(crate) fn give_back(&mut self, Range { mut start, mut end }: Range<usize>) {
        if let Some((&before, &before_end)) = self.holes.range(..start).next_back()
            && before_end == start
        {
            self.holes.remove(&before);
            start = before;
        }
        end = self.holes.remove(&end).unwrap_or(end);
        if end == self.end {
            self.end = start;
        } else {
            self.holes.insert(start, end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_never_overlap_and_all_space_comes_back() {
        let (mut space, mut taken) = (FreeSpace::from(1), Vec::<Range<usize>>::new());
        let mut seed = 7u64;
        let mut below = |limit: usize| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
            (seed >> 33) as usize % limit
        };
        for _ in 0..20_000 {
            let new = space.take(1 + below(100));
            assert!(
                taken
                    .iter()
                    .all(|old| old.end <= new.start || new.end <= old.start)
            );
            taken.push(new);
            if taken.len() > 50 {
                space.give_back(taken.swap_remove(below(50)));
            }
            assert!(space.end < 2 * 50 * 100);
        }
        taken.into_iter().for_each(|run| space.give_back(run));
        assert_eq!((space.holes.len(), space.end), (0, 1));
    }
}
