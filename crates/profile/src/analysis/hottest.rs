//! Ranks functions by weight.

use super::names::Names;
use crate::{Name, Profile, Weight};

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

/// Says that a sample counts for a function's self weight, or for its total.
pub(super) struct Charged {
    pub(super) sample: usize,
    pub(super) function: u32,
    pub(super) is_own: bool,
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
        self.ranked_above(Names::new(self), sample_type, rank, &[])
    }

    /// Skips the innermost `left_out` functions of each sample. A recursive function counts once.
    pub(super) fn charge(&self, names: &Names, left_out: &[usize], mut visit: impl FnMut(Charged)) {
        let mut last_samples = vec![None; names.all.len()];
        for (sample, each) in self.samples.iter().enumerate() {
            let mut functions = names
                .of(each)
                .skip(left_out.get(sample).copied().unwrap_or(0));
            let leaf = functions.next().unwrap_or(names.nothing);
            visit(Charged {
                sample,
                function: leaf,
                is_own: true,
            });
            std::iter::once(leaf).chain(functions).for_each(|function| {
                if last_samples[function as usize].replace(sample) != Some(sample) {
                    visit(Charged {
                        sample,
                        function,
                        is_own: false,
                    });
                }
            });
        }
    }

    /// As [`Profile::ranked`], but skips the innermost `left_out` functions of each sample.
    pub(super) fn ranked_above<'a>(
        &'a self,
        names: Names<'a>,
        sample_type: usize,
        rank: &dyn Fn(Weight, Weight) -> [f64; 2],
        left_out: &[usize],
    ) -> Vec<Ranked<'a>> {
        let weights = Vec::from_iter(self.weights(sample_type));
        let mut tallies = vec![[Weight::default(); 2]; names.all.len()];
        self.charge(&names, left_out, |it| {
            tallies[it.function as usize][usize::from(!it.is_own)] += weights[it.sample];
        });
        let weighed = names.all.into_iter().zip(tallies);
        let weighed = weighed.filter(|(_, tally)| *tally != [Weight::default(); 2]);
        let mut ranked = Vec::from_iter(
            weighed.map(|(name, [own, total])| (rank(own, total), Ranked { name, own, total })),
        );
        ranked.sort_unstable_by(|(a_rank, a), (b_rank, b)| {
            let by_rank = b_rank[0]
                .total_cmp(&a_rank[0])
                .then(b_rank[1].total_cmp(&a_rank[1]));
            by_rank.then_with(|| a.name.cmp(&b.name))
        });
        ranked.into_iter().map(|(_, each)| each).collect()
    }
}
