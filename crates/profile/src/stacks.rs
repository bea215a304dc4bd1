//! Stacks as the folded file and the flame graphs show them: root first, under the thread's name,
//! with inlines spelled out, sorted, and merged where they look alike.

use std::hash::Hash;
use std::ops::Range;

use crate::builder::{add_values, intern};
use crate::{DisplayFrame, IndexSet, Label, Profile, Sample};

/// One entry of a displayed stack.
pub(crate) enum Step<'a> {
    Thread(&'a str),
    Sleeper(DisplayFrame<'a>),
    /// A frame of the waker's stack, which is drawn above the `--` marker.
    Waker(DisplayFrame<'a>),
    /// The only step of a sample that has neither a thread nor frames.
    Nothing,
}

pub(crate) const NO_STACK: &str = "[no stack]";

/// The distinct stacks of a profile, where steps with equal `F` count as the same.
pub(crate) struct Stacks<F> {
    /// Sorted, so that sorting stacks by their indexes also sorts them by name.
    pub frames: Vec<F>,
    steps: Vec<u32>,
    rows: Vec<Row>,
    /// By sample, the index of its row.
    pub row_of: Vec<u32>,
}

struct Row {
    /// The first that went into it.
    sample: usize,
    steps: Range<usize>,
    group: u32,
    values: Vec<i64>,
}

impl<F: Hash + Ord> Stacks<F> {
    pub fn new<'a>(profile: &'a Profile, describe: impl Fn(Step<'a>) -> F) -> Self {
        Self::grouped(profile, describe, |_| 0)
    }

    /// Samples of different groups stay apart, however alike they look.
    pub fn grouped<'a>(
        profile: &'a Profile,
        describe: impl Fn(Step<'a>) -> F,
        group_of: impl Fn(&Sample) -> u32,
    ) -> Self {
        let mut frames = IndexSet::default();
        let mut index_of = |step| intern(&mut frames, describe(step));
        let threads: Vec<Option<u32>> = (profile.label_sets.iter())
            .map(|labels| Label::thread_name(labels).map(|name| index_of(Step::Thread(name))))
            .collect();
        let divides: Vec<bool> = (0..profile.locations.len() as u32)
            .map(|location| profile.is_waker_divider(location))
            .collect();

        // Caches each location's expansion as a range of `steps`, once for sleepers and
        // once for wakers.
        let mut spelled = vec![[0..0, 0..0]; profile.locations.len()];
        let mut steps = Vec::with_capacity(profile.samples.iter().map(|s| s.stack.len() + 1).sum());
        let mut rows = Vec::with_capacity(profile.samples.len());
        for sample in &profile.samples {
            let start = steps.len();
            steps.extend(threads[sample.labels as usize]);
            let mut in_waker = false;
            for &location in sample.stack.iter().rev() {
                let known = &mut spelled[location as usize][usize::from(in_waker)];
                match known.len() {
                    0 => {
                        let first = steps.len();
                        let side = if in_waker { Step::Waker } else { Step::Sleeper };
                        let shown = profile.frames(location).map(side).map(&mut index_of);
                        // The waker's stack runs from leaf to root.
                        if in_waker {
                            steps.extend(shown);
                        } else {
                            steps.extend(shown.rev());
                        }
                        *known = first..steps.len();
                    }
                    1 => steps.push(steps[known.start]),
                    _ => steps.extend_from_within(known.clone()),
                }
                in_waker |= divides[location as usize];
            }
            if steps.len() == start {
                steps.push(index_of(Step::Nothing));
            }
            rows.push(Row {
                sample: rows.len(),
                steps: start..steps.len(),
                group: group_of(sample),
                values: sample.values.clone(),
            });
        }

        let frames = sort_frames(frames, &mut steps);
        let key = |row: &Row| (&steps[row.steps.clone()], row.group);
        rows.sort_by(|a, b| key(a).cmp(&key(b)));
        let (mut row_of, mut last) = (vec![0; rows.len()], 0);
        rows.dedup_by(|next, kept| {
            let alike = key(next) == key(kept);
            if alike {
                add_values(&mut kept.values, &next.values);
            }
            last += u32::from(!alike);
            row_of[next.sample] = last;
            alike
        });
        Self {
            frames,
            steps,
            rows,
            row_of,
        }
    }

    /// Each stack, as indexes into `frames`, with its values.
    pub fn rows(&self) -> impl Iterator<Item = (&[u32], &[i64])> {
        (self.rows.iter()).map(|row| (&self.steps[row.steps.clone()], &row.values[..]))
    }

    /// The group of each of [`Stacks::rows`].
    pub fn groups(&self) -> impl Iterator<Item = u32> {
        self.rows.iter().map(|row| row.group)
    }
}

/// Sorts `frames`, and renumbers `steps` to match.
fn sort_frames<F: Ord>(frames: IndexSet<F>, steps: &mut [u32]) -> Vec<F> {
    let mut sorted: Vec<(F, usize)> = frames.into_iter().zip(0..).collect();
    sorted.sort_unstable();
    let mut new_index = vec![0; sorted.len()];
    for (new, (_, old)) in (0..).zip(&sorted) {
        new_index[*old] = new;
    }
    for step in steps {
        *step = new_index[*step as usize];
    }
    sorted.into_iter().map(|(frame, _)| frame).collect()
}
