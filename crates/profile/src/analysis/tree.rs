//! The call tree, from the roots or from the leaves.

use std::ops::Range;

use super::names::Names;
use crate::{Name, Profile, Weight};

/// Where a tree begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// At threads, with callees under their callers.
    Callees,
    /// At leaves, with callers under their callees.
    Callers,
}

/// One function on one path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TreeNode<'a> {
    /// The function.
    pub name: Name<'a>,
    /// Its number of ancestors.
    pub depth: usize,
    /// Whether it is the first of its siblings.
    pub is_first: bool,
    /// Whether it is the last of its siblings.
    pub is_last: bool,
    /// The weight of the stacks that end here.
    pub own: Weight,
    /// The weight of the stacks that pass through here, or end here.
    pub total: Weight,
}

/// The part of a stack that lies below the nodes emitted so far.
struct Rest {
    steps: Range<usize>,
    weight: Weight,
}

impl Profile {
    /// A function's direct callers or callees, heaviest first, each with the weight of the stacks
    /// that hold that call.
    pub fn neighbours(&self, function: &Name, direction: Direction) -> Vec<(Name<'_>, Weight)> {
        let names = Names::new(self);
        let wanted = names
            .all
            .iter()
            .position(|it| it == function)
            .map(|it| it as u32);
        let mut sums = crate::IndexMap::<u32, Weight>::default();
        for (sample, weight) in self
            .samples
            .iter()
            .zip(self.weights(self.default_sample_type))
        {
            let calls = names.of(sample).zip(names.of(sample).skip(1));
            let mut found = Vec::from_iter(calls.filter_map(|(callee, caller)| match direction {
                Direction::Callers => (Some(callee) == wanted).then_some(caller),
                Direction::Callees => (Some(caller) == wanted).then_some(callee),
            }));
            found.sort_unstable();
            found.dedup();
            found
                .into_iter()
                .for_each(|it| *sums.entry(it).or_default() += weight);
        }
        sums.retain(|_, weight| *weight != Weight::default());
        sums.sort_by(|_, a, _, b| b.cmp(a));
        Vec::from_iter(
            sums.into_iter()
                .map(|(number, weight)| (names.get(number), weight)),
        )
    }

    /// The nodes whose `size` is at least `least`, in pre-order with the largest sibling first.
    /// Wakers are left out. The iterator is lazy, as a small profile can have millions of nodes.
    pub fn tree(
        &self,
        direction: Direction,
        size: &dyn Fn(Weight) -> f64,
        least: f64,
    ) -> impl Iterator<Item = TreeNode<'_>> {
        let names = Names::new(self);
        let (mut steps, mut rests) = (Vec::new(), Vec::new());
        for (sample, weight) in self
            .samples
            .iter()
            .zip(self.weights(self.default_sample_type))
        {
            if weight == Weight::default() {
                continue;
            }
            let start = steps.len();
            steps.extend(names.of(sample));
            if steps.len() == start {
                steps.push(names.nothing);
            }
            steps.extend(names.thread(sample));
            if direction == Direction::Callees {
                steps[start..].reverse();
            }
            rests.push(Rest {
                steps: start..steps.len(),
                weight,
            });
        }

        // Stacks can be too deep for recursion.
        let mut waiting = Vec::new();
        let mut next = Some((0..rests.len(), 0));
        std::iter::from_fn(move || {
            let (range, depth) = next.take()?;
            let mut children = children(&mut rests, &steps, range, depth, &names);
            children.retain(|(node, _)| size(node.total) >= least);
            children.sort_by(|(a, _), (b, _)| {
                size(a.total)
                    .total_cmp(&size(b.total))
                    .then_with(|| b.name.cmp(&a.name))
            });
            let count = children.len();
            for (from_end, (node, _)) in children.iter_mut().enumerate() {
                (node.is_first, node.is_last) = (from_end + 1 == count, from_end == 0);
            }
            waiting.extend(children);
            let (node, range) = waiting.pop()?;
            next = Some((range, node.depth + 1));
            Some(node)
        })
    }
}

/// Groups the stacks in `range` by their next frame, and consumes that frame. Gives a node for each
/// group, with the range of its stacks.
fn children<'a>(
    rests: &mut [Rest],
    steps: &[u32],
    range: Range<usize>,
    depth: usize,
    names: &Names<'a>,
) -> Vec<(TreeNode<'a>, Range<usize>)> {
    let mut start = range.start;
    let rests = &mut rests[range];
    let first = |rest: &Rest| steps[rest.steps.clone()].first().copied();
    rests.sort_unstable_by_key(first);
    let groups = rests.chunk_by_mut(|a, b| first(a) == first(b));
    let nodes = groups.filter_map(|group| {
        let range = start..start + group.len();
        start = range.end;
        let name = names.get(first(&group[0])?);
        group.iter_mut().for_each(|rest| rest.steps.start += 1);
        let ended = group.iter().filter(|rest| rest.steps.is_empty());
        let node = TreeNode {
            name,
            depth,
            is_first: false,
            is_last: false,
            own: ended.map(|rest| rest.weight).sum(),
            total: group.iter().map(|rest| rest.weight).sum(),
        };
        Some((node, range))
    });
    nodes.collect()
}
