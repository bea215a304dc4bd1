//! Differential profiles: one profile, in which the base's samples are negated and labelled.

use super::rebuilt;
use crate::{Error, Label, Merger, Profile, Weight};

/// For each sample type, the factor by which to multiply a differential profile's base.
#[derive(Clone, Debug)]
pub struct Scale(pub Vec<f64>);

impl Profile {
    /// Makes the differential profile of this one against `base`, which may come from other builds
    /// of the same programs.
    pub fn against(mut self, mut base: Profile) -> Result<Profile, Error> {
        if self.is_differential() || base.is_differential() {
            return Err(Error::AlreadyDifferential);
        }
        if base.samples.is_empty() {
            return Err(Error::EmptyBase);
        }
        self.forget_times();
        base.forget_times();
        rebuilt::align(&mut self, &mut base);
        for labels in &mut base.label_sets {
            labels.push(Label::base());
        }
        for sample in &mut base.samples {
            sample
                .values
                .iter_mut()
                .for_each(|value| *value = value.saturating_neg());
            sample.branches.clear();
        }
        let mut merger = Merger::new(&self);
        merger.add(&base)?;
        Ok(Profile {
            start: self.start,
            duration: self.duration,
            notes: self.notes,
            processes: self.processes,
            ..merger.finish()
        })
    }

    /// Whether some of its samples are a base's.
    pub fn is_differential(&self) -> bool {
        self.base_sets().contains(&true)
    }

    /// The weight of each sample, in one sample type.
    pub(crate) fn weights(&self, sample_type: usize) -> impl Iterator<Item = Weight> {
        let is_base = self.base_sets();
        self.samples.iter().map(move |sample| {
            let value = sample.values[sample_type];
            match is_base[sample.labels as usize] {
                true => Weight {
                    now: 0,
                    base: value.saturating_neg(),
                },
                false => Weight {
                    now: value,
                    base: 0,
                },
            }
        })
    }

    /// The weight of all samples, in one sample type.
    pub fn total(&self, sample_type: usize) -> Weight {
        self.weights(sample_type).sum()
    }

    /// The factors that give the base the same totals as the new side.
    pub fn normal_scale(&self) -> Scale {
        let factor = |sample_type| match self.total(sample_type) {
            Weight { now, base } if now > 0 && base > 0 => now as f64 / base as f64,
            _ => 1.0,
        };
        Scale((0..self.sample_types.len()).map(factor).collect())
    }

    /// Multiplies the base's weights. Each stack's rounding error is carried to the next in sorted
    /// order, so that light stacks do not all vanish and errors do not add up under a caller.
    pub fn scale_base(&mut self, Scale(factors): &Scale) {
        let is_base = self.base_sets();
        let of_base = self
            .samples
            .iter_mut()
            .filter(|sample| is_base[sample.labels as usize]);
        let mut samples = Vec::from_iter(of_base);
        samples.sort_by(|a, b| {
            a.labels
                .cmp(&b.labels)
                .then_with(|| a.stack.iter().rev().cmp(b.stack.iter().rev()))
        });
        for (column, &factor) in factors
            .iter()
            .enumerate()
            .filter(|(_, factor)| **factor != 1.0)
        {
            let mut carried = 0.0;
            for sample in &mut samples {
                let exact = sample.values[column] as f64 * factor + carried;
                // ±0.5 must round to 0, or a carried half would give a weight of 0 the wrong sign.
                let rounded = exact.round_ties_even();
                (sample.values[column], carried) = (rounded as i64, exact - rounded);
            }
        }
    }

    pub(crate) fn base_sets(&self) -> Vec<bool> {
        let base = Label::base();
        self.label_sets
            .iter()
            .map(|set| set.contains(&base))
            .collect()
    }
}
