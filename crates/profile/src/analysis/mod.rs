//! What a profile says, as figures: its functions, its call tree, its waits and its branches.
//!
//! All text is raw: see [`printable`](crate::printable).

mod branches;
mod hottest;
mod names;
mod noise;
mod processes;
mod stack_rows;
mod tree;
mod waiters;
mod waits;

pub use branches::BranchWeight;
pub use hottest::Ranked;
pub use names::Name;
pub use noise::{Noise, Wholes};
pub use processes::ProcessWeight;
pub use stack_rows::{StackRow, latency_label, latency_range};
pub use tree::{Direction, TreeNode};
pub use waits::{WaitParty, WaitWeight};

/// The weight of some samples. In a differential profile, the two sides are kept apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Weight {
    /// In the profile itself.
    pub now: i64,
    /// In the base of a differential profile. The negation used for storage is undone.
    pub base: i64,
}

impl std::ops::AddAssign for Weight {
    fn add_assign(&mut self, more: Self) {
        self.now = self.now.saturating_add(more.now);
        self.base = self.base.saturating_add(more.base);
    }
}

impl std::iter::Sum for Weight {
    fn sum<I: Iterator<Item = Self>>(weights: I) -> Self {
        let mut sum = Self::default();
        weights.for_each(|weight| sum += weight);
        sum
    }
}
