//! How far a comparison's changes could be chance.
//!
//! Each side's variance is the greater of two estimates: that of drawing its samples at random, and
//! the spread of its runs. A side of one run is taken to spread as the other's runs do.

use std::collections::HashMap;

use super::hottest::Charged;
use super::names::Names;
use crate::{Label, Merger, Name, Profile};

/// In standard deviations. It is wide, since a profile has many functions to be wrong about.
const MARGIN: f64 = 3.5;
/// Further runs are summed into this many groups, so that memory does not grow with them.
const MOST_GROUPS: usize = 32;

/// The weights of some samples on one side.
#[derive(Clone, Default)]
struct Sums {
    by_group: Vec<f64>,
    variance: f64,
}

/// The totals of a comparison, which must be taken before any filter.
pub struct Wholes {
    /// The new side's, then the base's.
    sides: [Sums; 2],
    runs: [usize; 2],
    is_absolute: bool,
}

/// By function, the changes in self and total weight that chance can explain, as shares of the
/// base's total.
#[derive(Default)]
pub struct Noise(HashMap<(String, String), [f64; 2]>);

impl Noise {
    /// For its self and its total weight.
    pub fn of(&self, name: &Name) -> [f64; 2] {
        let key = (name.text.to_string(), name.module.into());
        self.0.get(&key).copied().unwrap_or_default()
    }
}

impl Sums {
    fn add(&mut self, &(group, weight, variance): &(usize, f64, f64)) {
        self.by_group
            .resize(self.by_group.len().max(group + 1), 0.0);
        self.by_group[group] += weight;
        self.variance += variance;
    }

    fn total(&self) -> f64 {
        self.by_group.iter().sum()
    }

    fn of(&self, group: usize) -> f64 {
        self.by_group.get(group).copied().unwrap_or(0.0)
    }
}

impl Wholes {
    /// The variance of `part`'s share from sampling, and from the spread of runs. `pooled` is its
    /// share of both sides: a few samples may all be in it, or none, and still say little.
    fn variances(&self, side: usize, part: &Sums, pooled: f64) -> [f64; 2] {
        let (whole, runs) = (&self.sides[side], self.runs[side]);
        let groups = runs.min(MOST_GROUPS);
        // The share is the part divided by the sum of these.
        let divisor = |group: usize| match self.is_absolute {
            true => {
                (runs - group).div_ceil(MOST_GROUPS) as f64 * self.sides[1].total()
                    / self.runs[1] as f64
            }
            false => whole.of(group),
        };
        let sum: f64 = (0..groups).map(divisor).sum();
        if sum == 0.0 {
            return [0.0; 2];
        }
        let share = part.total() / sum;
        let drawn = match self.is_absolute {
            true => part.variance,
            false => f64::max(
                (1.0 - share).powi(2) * part.variance
                    + share.powi(2) * (whole.variance - part.variance),
                pooled * (1.0 - pooled) * whole.variance,
            ),
        };
        let squares: f64 = (0..groups)
            .map(|at| (part.of(at) - share * divisor(at)).powi(2))
            .sum();
        let spread = if groups > 1 {
            squares * groups as f64 / (groups - 1) as f64
        } else {
            0.0
        };
        [drawn / sum.powi(2), spread / sum.powi(2)]
    }

    fn margin(&self, part: &[Sums; 2]) -> f64 {
        let [part_sum, whole_sum] = [part, &self.sides].map(|it| it[0].total() + it[1].total());
        let pooled = part_sum / whole_sum.max(1.0);
        let variances = [0, 1].map(|side| self.variances(side, &part[side], pooled));
        let variance = |side: usize| {
            let spread = match self.runs[side] {
                1 => variances[1 - side][1] * self.runs[1 - side] as f64,
                _ => variances[side][1],
            };
            variances[side][0].max(spread)
        };
        MARGIN * (variance(0) + variance(1)).sqrt()
    }
}

impl Profile {
    /// Marks its samples as those of the `index`th run of one side.
    pub fn mark_run(&mut self, index: usize) {
        for labels in &mut self.label_sets {
            labels.push(Label::number(Label::RUN, (index % MOST_GROUPS) as i64));
        }
    }

    /// Drops the marks of runs, which are no longer needed once the noise is known.
    pub fn without_runs(mut self) -> Self {
        if !self
            .label_sets
            .iter()
            .flatten()
            .any(|it| it.key == Label::RUN)
        {
            return self;
        }
        self.label_sets
            .iter_mut()
            .for_each(|set| set.retain(|it| it.key != Label::RUN));
        Merger::new(&self).finish()
    }

    /// `runs` are how many the new side and the base have. If `is_absolute`, their mean runs are
    /// compared, and not their shares.
    pub fn wholes(&self, runs: [usize; 2], is_absolute: bool) -> Wholes {
        let mut sides = <[Sums; 2]>::default();
        self.draws().for_each(|(side, draw)| sides[side].add(&draw));
        Wholes {
            sides,
            runs,
            is_absolute,
        }
    }

    /// The noise in each function's change, in the default sample type.
    pub fn noise(&self, wholes: &Wholes) -> Noise {
        let names = Names::new(self);
        let left_out = self.waiter_depths(self.default_sample_type, &names);
        let draws = Vec::from_iter(self.draws());
        let mut parts = vec![<[[Sums; 2]; 2]>::default(); names.all.len()];
        self.charge(
            &names,
            &left_out.unwrap_or_default(),
            |Charged {
                 sample,
                 function,
                 is_own,
             }| {
                let (side, draw) = &draws[sample];
                parts[function as usize][usize::from(!is_own)][*side].add(draw);
            },
        );
        let margins = names.all.iter().zip(parts).map(|(name, part)| {
            (
                (name.text.to_string(), name.module.into()),
                part.map(|it| wholes.margin(&it)),
            )
        });
        Noise(margins.collect())
    }

    /// Each sample's side, and its group, weight and variance. Its events are taken to weigh alike.
    fn draws(&self) -> impl Iterator<Item = (usize, (usize, f64, f64))> {
        let is_base = self.base_sets();
        let group =
            |labels: &Vec<Label>| Label::number_of(labels, Label::RUN).unwrap_or(0) as usize;
        let groups = Vec::from_iter(self.label_sets.iter().map(|it| group(it) % MOST_GROUPS));
        let is_counted = self.sample_types[0].unit == "count";
        self.samples.iter().map(move |sample| {
            let [count, weight] =
                [0, self.default_sample_type].map(|at| (sample.values[at] as f64).abs());
            let variance = if is_counted {
                weight * weight / count.max(1.0)
            } else {
                0.0
            };
            let set = sample.labels as usize;
            (is_base[set].into(), (groups[set], weight, variance))
        })
    }
}
