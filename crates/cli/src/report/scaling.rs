//! How a comparison's base is scaled to match the new side.

use rootward_profile::{Profile, Scale};

#[derive(Clone, Copy)]
pub enum Scaling {
    /// To the same total, so that shares are compared.
    SameTotal,
    /// To as many runs as the new side has, so that mean runs are compared.
    SameRuns { new: usize, base: usize },
}

impl Scaling {
    pub fn scale(self, comparison: &Profile) -> Scale {
        match self {
            Self::SameTotal => comparison.normal_scale(),
            Self::SameRuns { new, base } => Scale(vec![
                new as f64 / base as f64;
                comparison.sample_types.len()
            ]),
        }
    }

    /// Describes the scaling, for the profile's `base` note.
    pub fn words(self) -> String {
        match self {
            Self::SameTotal => "scaled to the same total".into(),
            Self::SameRuns { new, base } if new == base => "as it is".into(),
            Self::SameRuns { new: 1, base } => format!("the mean of its {base} runs"),
            Self::SameRuns { new, base: 1 } => format!("counted for each of the {new} new runs"),
            Self::SameRuns { new, base } => {
                format!("the mean of its {base} runs, counted for each of the {new} new ones")
            }
        }
    }
}
