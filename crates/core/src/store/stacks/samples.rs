//! What samples have beside their stacks: a precise leaf, and branch records.

use std::sync::Arc;

use rootward_profile::Branch;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Known, Stacks};
use crate::lock;
use crate::process::Moment;
use crate::store::NewFrames;

/// An instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Site {
    /// A packed frame.
    User(u64),
    /// An address.
    Kernel(u64),
    /// An address that lay in no known mapping.
    Unknown,
}

impl Site {
    pub(crate) fn of(is_kernel: bool, frame: u64) -> Self {
        match is_kernel {
            true => Self::Kernel(frame),
            false => Self::User(frame),
        }
    }
}

/// A branch's source and target, and what else its record says.
pub(crate) type LocatedBranch = ([Site; 2], Branch);

struct Sample {
    stack: u64,
    leaf: Option<Site>,
    /// Indexes into [`Samples::branches`], which saves memory since most branches recur.
    branches: Box<[u32]>,
}

#[derive(Default)]
pub(super) struct Samples {
    by_key: FxHashMap<u64, Sample>,
    branches: Vec<LocatedBranch>,
    indexes: FxHashMap<LocatedBranch, u32>,
    kernel_sites: FxHashSet<u64>,
}

impl Samples {
    /// The stack key behind a sample's key. Any other key is returned as it is.
    pub(super) fn stack_of(&self, key: u64) -> u64 {
        self.by_key.get(&key).map_or(key, |sample| sample.stack)
    }

    pub(super) fn has(&self, key: u64) -> bool {
        self.by_key.contains_key(&key)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &u64> {
        self.by_key.keys()
    }

    /// Drops these keys, and the branches that only they had.
    pub(super) fn forget(&mut self, doomed: &FxHashSet<u64>) {
        let old = std::mem::take(self);
        for (key, mut sample) in old.by_key {
            if !doomed.contains(&key) {
                for index in &mut sample.branches {
                    *index = self.index(old.branches[*index as usize]).0;
                }
                self.by_key.insert(key, sample);
            }
        }
    }

    /// Interns a branch. Returns its index, and whether it is new.
    fn index(&mut self, branch: LocatedBranch) -> (u32, bool) {
        let next = self.branches.len() as u32;
        let index = *self.indexes.entry(branch).or_insert(next);
        self.branches.extend((index == next).then_some(branch));
        (index, index == next)
    }
}

impl Stacks {
    pub(crate) fn add_sample(
        &self,
        key: u64,
        stack: u64,
        leaf: Option<Site>,
        branches: Vec<LocatedBranch>,
    ) {
        let known = &mut *lock(&self.known);
        if !known.admits(key, &self.budget) {
            return;
        }
        known.cost += size_of::<u64>() * branches.len();
        let (samples, mut sites) = (&mut known.samples, Vec::from_iter(leaf));
        let branches = branches.into_iter().map(|(ends, mut branch)| {
            (branch.from, branch.to) = (0, 0);
            let (index, is_new) = samples.index((ends, branch));
            if is_new {
                sites.extend(ends);
            }
            index
        });
        let sample = Sample {
            stack,
            leaf,
            branches: branches.collect(),
        };
        samples.by_key.insert(key, sample);
        sites.into_iter().for_each(|site| known.announce(site));
    }

    /// A key's precise leaf, if that is not where its interrupt landed, and its branches.
    pub(crate) fn sample(&self, key: u64) -> (Option<Site>, Vec<LocatedBranch>) {
        let samples = &lock(&self.known).samples;
        let Some(sample) = samples.by_key.get(&key) else {
            return (None, Vec::new());
        };
        let branches = sample.branches.iter();
        let branches = branches.map(|&index| samples.branches[index as usize]);
        (sample.leaf, branches.collect())
    }

    /// Every distinct stack: user stacks with a moment at which they were taken, and kernel stacks
    /// with `None`. Returns nothing if their number still equals `count`, which it updates.
    pub(crate) fn all_if_changed(&self, count: &mut usize) -> Vec<(Option<Moment>, Vec<u64>)> {
        let known = lock(&self.known);
        let now = known.distinct.len() + known.kernel.len();
        if std::mem::replace(count, now) == now {
            return Vec::new();
        }
        let mut met = FxHashSet::default();
        let user = known
            .user
            .values()
            .filter(|(half, ..)| met.insert(Arc::as_ptr(half)));
        let user = user.map(|(half, _, moment)| (Some(*moment), half.frames.to_vec()));
        let kernel = known.kernel.iter().map(|it| (None, it.to_vec()));
        user.chain(kernel).collect()
    }
}

impl Known {
    /// Tells the symbolizer of a site that is new.
    fn announce(&mut self, site: Site) {
        let unnamed = match site {
            Site::User(frame) if self.frames.insert(frame) => NewFrames::User(vec![frame]),
            Site::Kernel(address) if self.samples.kernel_sites.insert(address) => {
                NewFrames::Kernel([address].into(), u64::MAX)
            }
            _ => return,
        };
        let _ = self
            .symbolizer
            .as_ref()
            .map(|symbolizer| symbolizer.send(unnamed));
    }
}
