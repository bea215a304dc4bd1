//! Sums the hardware's records of each branch over all stacks.

use std::cmp::Reverse;

use crate::{BranchCount, BranchTally, IndexMap, Profile};

/// The hardware branch records of a whole profile, summed.
#[derive(Clone, Debug, Default)]
pub struct BranchWeight {
    /// Each branch once, the most often taken first.
    pub each: Vec<BranchCount>,
    /// Their sum.
    pub all: BranchTally,
}

impl Profile {
    /// Sums the branch records of all samples, whatever their stacks.
    pub fn branches(&self) -> BranchWeight {
        let (mut sums, mut all) = (
            IndexMap::<_, BranchTally>::default(),
            BranchTally::default(),
        );
        for branch in self.samples.iter().flat_map(|sample| &sample.branches) {
            *sums
                .entry((branch.from, branch.to, branch.kind))
                .or_default() += branch.tally;
            all += branch.tally;
        }
        let counts = sums
            .into_iter()
            .map(|((from, to, kind), tally)| BranchCount {
                from,
                to,
                kind,
                tally,
            });
        let mut each = Vec::from_iter(counts);
        each.sort_by_key(|branch| Reverse(branch.tally.taken));
        BranchWeight { each, all }
    }
}
