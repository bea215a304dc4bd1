//! Ranks functions by weight.

use super::names::Names;
use crate::{Name, Profile, Sample, Weight};

/// A function with its self and total weight.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ranked<'a> {
    /// The function.
    pub name: Name<'a>,
    /// Self weight: that of the stacks whose leaf it is.
    pub own: Weight,
    /// The weight of the stacks that hold it, each counted once.
    pub total: Weight,
}

#[derive(Clone, Default)]
struct Tally {
    own: Weight,
    total: Weight,
    /// Keeps a recursive function from being counted twice in one sample.
    last_sample: Option<usize>,
}

impl Profile {
    /// The `n` functions with the most self weight, heaviest first.
    ///
    /// Functions with no self weight are left out. A wait counts for the stack that slept, not for
    /// the stack that woke it.
    pub fn hottest(&self, sample_type: usize, n: usize) -> Vec<Ranked<'_>> {
        let mut ranked = self.ranked(sample_type, &|own, total| {
            [own.now as f64, total.now as f64]
        });
        ranked.retain(|each| each.own.now != 0);
        ranked.truncate(n);
        ranked
    }

    /// Every function with any weight, highest first by `rank` of its self and total weight.
    pub fn ranked(
        &self,
        sample_type: usize,
        rank: &dyn Fn(Weight, Weight) -> [f64; 2],
    ) -> Vec<Ranked<'_>> {
        self.ranked_above(Names::new(self), sample_type, rank, |_, _| 0)
    }

    /// As [`Profile::ranked`], but skips the innermost `left_out` functions of each sample.
    pub(super) fn ranked_above<'a>(
        &'a self,
        names: Names<'a>,
        sample_type: usize,
        rank: &dyn Fn(Weight, Weight) -> [f64; 2],
        left_out: impl Fn(&Names, &Sample) -> usize,
    ) -> Vec<Ranked<'a>> {
        let mut tallies = vec![Tally::default(); names.all.len()];
        for (number, (sample, weight)) in self
            .samples
            .iter()
            .zip(self.weights(sample_type))
            .enumerate()
        {
            let left_out = left_out(&names, sample);
            let leaf = names.of(sample).nth(left_out);
            tallies[leaf.unwrap_or(names.nothing) as usize].own += weight;
            if leaf.is_none() {
                tallies[names.nothing as usize].total += weight;
            }
            names.of(sample).skip(left_out).for_each(|function| {
                let tally = &mut tallies[function as usize];
                if tally.last_sample.replace(number) != Some(number) {
                    tally.total += weight;
                }
            });
        }
        let weighed = names.all.into_iter().zip(tallies);
        let weighed =
            weighed.filter(|(_, tally)| [tally.own, tally.total] != [Weight::default(); 2]);
        let mut ranked = Vec::from_iter(weighed.map(|(name, Tally { own, total, .. })| {
            (rank(own, total), Ranked { name, own, total })
        }));
        ranked.sort_unstable_by(|(a_rank, a), (b_rank, b)| {
            let by_rank = b_rank[0]
                .total_cmp(&a_rank[0])
                .then(b_rank[1].total_cmp(&a_rank[1]));
            by_rank.then_with(|| a.name.cmp(&b.name))
        });
        ranked.into_iter().map(|(_, each)| each).collect()
    }
}
