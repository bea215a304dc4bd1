//! Formats weights as amounts, shares and changes.

use rootward_profile::{Noise, Profile, ValueType, Weight};

use super::page::{Cell, DIM, LESS, MORE, PLAIN};
use super::scaling::Scaling;

/// A profile's default sample type, and its totals from before any filter.
pub struct Measure {
    pub sample_type: ValueType,
    pub whole: Weight,
    pub is_differential: bool,
    /// What the base's weights are multiplied by.
    pub factor: f64,
    /// The base's total. With `--absolute`, it is scaled to as many runs as the new side has.
    pub base_cost: f64,
    /// Only a comparison that is made here has it, since a stored one has lost its runs.
    pub noise: Option<Noise>,
}

impl Measure {
    pub fn new(profile: &Profile, scaling: Option<Scaling>) -> Self {
        let column = profile.default_sample_type;
        let whole = profile.total(column);
        let factor = scaling.map_or(1.0, |scaling| scaling.scale(profile).0[column]);
        Self {
            sample_type: profile.sample_types[column].clone(),
            whole,
            is_differential: profile.is_differential(),
            factor,
            noise: None,
            base_cost: match scaling {
                Some(Scaling::SameRuns { .. }) => whole.base as f64 * factor,
                _ => whole.base as f64,
            },
        }
    }

    /// A weight's shares, in the base and now. In a comparison, both are of the base's
    /// total, as in pprof.
    pub fn shares(&self, weight: Weight) -> [f64; 2] {
        let whole = match self.whole.base {
            0 => self.whole.now as f64,
            base => base as f64 * self.factor,
        };
        let whole = if whole == 0.0 { 1.0 } else { whole.abs() };
        [
            weight.base as f64 * self.factor / whole,
            weight.now as f64 / whole,
        ]
    }

    /// The key for ranking: a weight's share, or in a comparison how much that has changed.
    pub fn size(&self, weight: Weight) -> f64 {
        let [base, now] = self.shares(weight);
        // Round, so that floating-point error from scaling does not break ties.
        ((now - base).abs() * 1e12).round() / 1e12
    }

    /// The larger of its two shares. Unlike a change, it never grows from a caller to a callee, so
    /// a tree can be pruned by it.
    pub fn extent(&self, weight: Weight) -> f64 {
        let [base, now] = self.shares(weight);
        base.abs().max(now.abs())
    }

    pub fn share(&self, weight: Weight) -> String {
        percent(self.shares(weight)[1])
    }

    pub fn base_share(&self, weight: Weight) -> String {
        percent(self.shares(weight)[0])
    }

    /// As [`Measure::cells`], with `~` before a change that is no greater than `noise`.
    pub fn cells_within(&self, weight: Weight, noise: f64, is_brief: bool) -> Vec<Cell> {
        let mut cells = self.cells(weight, is_brief);
        if self.noise.is_some() && (0.000_05..=noise).contains(&self.size(weight)) {
            cells[0] = (
                DIM,
                format!("{:>8}", format!("~{}", cells[0].1.trim_start())),
            );
        }
        cells
    }

    /// Eight columns wide.
    pub fn change(&self, weight: Weight) -> Cell {
        let [base, now] = self.shares(weight);
        let change = (now - base) * 100.0;
        match change {
            ..=-0.005 => (LESS, format!("{change:>+7.2}%")),
            0.005.. => (MORE, format!("{change:>+7.2}%")),
            _ => (DIM, format!("{:>8}", "0%")),
        }
    }

    /// A share and an amount, or a change and the shares that it lies between.
    pub fn cells(&self, weight: Weight, is_brief: bool) -> Vec<Cell> {
        let mut cells = match self.is_differential {
            true => vec![
                self.change(weight),
                (
                    DIM,
                    format!(" {:>7} {:>7}", self.base_share(weight), self.share(weight)),
                ),
            ],
            false => vec![
                (PLAIN, format!("{:>8}", self.share(weight))),
                (DIM, format!(" {:>10}", self.amount(weight.now))),
            ],
        };
        cells.truncate(if is_brief { 1 } else { 2 });
        cells
    }

    /// The column headings for [`Measure::cells`].
    pub fn titles(&self, title: &str, is_brief: bool) -> String {
        match (is_brief, self.is_differential) {
            (true, _) => format!("{title:>8}"),
            (false, true) => format!("{title:>8} {:>7} {:>7}", "Base", "Now"),
            (false, false) => format!("{title:>8} {:>10}", ""),
        }
    }

    pub fn amount(&self, weight: i64) -> String {
        Self::amount_of(&self.sample_type, weight)
    }

    pub fn amount_of(sample_type: &ValueType, weight: i64) -> String {
        const TIMES: [(f64, &str); 3] = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
        const SIZES: [(f64, &str); 3] = [
            (1_073_741_824.0, "GiB"),
            (1_048_576.0, "MiB"),
            (1024.0, "KiB"),
        ];
        let (steps, smallest, each) = match sample_type.unit.as_str() {
            "nanoseconds" => (TIMES, "ns", 1.0),
            "microseconds" => (TIMES, "ns", 1e3),
            "milliseconds" => (TIMES, "ns", 1e6),
            "seconds" => (TIMES, "ns", 1e9),
            "bytes" => (SIZES, "B", 1.0),
            _ => {
                return match sample_type.denominator() {
                    Some(parts @ 2..) => (weight as f64 / parts as f64).to_string(),
                    _ => weight.to_string(),
                };
            }
        };
        let amount = weight as f64 * each;
        match steps.iter().find(|(size, _)| amount.abs() >= *size) {
            Some((size, unit)) => format!("{:.2} {unit}", amount / size),
            None if weight == 0 => "0".into(),
            None => format!("{amount} {smallest}"),
        }
    }
}

/// Formats a share so that only an exact 0 is shown as 0%.
pub fn percent(share: f64) -> String {
    match share.abs() {
        0.0 => "0%".into(),
        ..0.00005 => "<0.01%".into(),
        _ => format!("{:.2}%", share * 100.0),
    }
}
