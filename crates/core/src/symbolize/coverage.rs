//! Counts the frames that have an identity and a name.

use std::cmp::Reverse;

use rootward_profile::{CodeKind, Location, Profile};

use crate::summary::share;
use crate::{Frames, UnnamedFile};

const MOST_FILES: usize = 5;
/// A file with a smaller share of all frames is not worth a user's attention.
const LEAST_SHARE: f64 = 0.001;

/// Counts frames by the first sample type, and ranks files by time where there is some.
/// `advice` is asked only about the modules that matter.
pub(crate) fn coverage(profile: &Profile, advice: impl Fn(u32) -> Option<String>) -> Frames {
    let time = (profile.sample_types.iter()).position(|it| it.unit == "nanoseconds");
    let (uses, weights) = (weigh(profile, 0), weigh(profile, time.unwrap_or(0)));
    let code = || {
        let weighed = profile.locations.iter().zip(uses.iter().copied());
        weighed.filter_map(|(location, count)| Some((location.module?, location, count)))
    };
    let sum = |test: &dyn Fn(&rootward_profile::Module, &Location) -> bool| {
        let chosen = code()
            .filter(|(module, location, _)| test(&profile.modules[*module as usize], location));
        chosen.fold(0, |sum: u64, (_, _, count)| sum.saturating_add(count))
    };
    let count = sum(&|_, _| true);

    let mut unnamed =
        Vec::from_iter((0..profile.modules.len() as u32).map(|module| (module, 0u64)));
    let mut whole = 0u64;
    for (location, &weight) in profile.locations.iter().zip(&weights) {
        let Some(module) = location.module else {
            continue;
        };
        whole = whole.saturating_add(weight);
        if !profile.is_named(location) {
            let (_, sum) = &mut unnamed[module as usize];
            *sum = sum.saturating_add(weight);
        }
    }
    unnamed.retain(|&(_, sum)| share(sum, whole) >= LEAST_SHARE);
    unnamed.sort_by_key(|&(_, sum)| Reverse(sum));
    let unnamed = unnamed.into_iter().filter_map(|(index, sum)| {
        let module = &profile.modules[index as usize];
        Some(UnnamedFile {
            advice: advice(index)?,
            path: module.path.clone(),
            build_id: module.build_id.clone(),
            share: share(sum, whole),
        })
    });
    Frames {
        count,
        identified_share: share(
            sum(&|module, _| module.kind != CodeKind::Jit && !module.build_id.is_empty()),
            sum(&|module, _| module.kind != CodeKind::Jit),
        ),
        named_share: share(sum(&|_, location| profile.is_named(location)), count),
        unnamed: unnamed.take(MOST_FILES).collect(),
    }
}

/// What the samples that have each location weigh.
fn weigh(profile: &Profile, sample_type: usize) -> Vec<u64> {
    let mut weights = vec![0u64; profile.locations.len()];
    for sample in &profile.samples {
        for &location in &sample.stack {
            let sum = &mut weights[location as usize];
            *sum = sum.saturating_add(sample.values[sample_type].unsigned_abs());
        }
    }
    weights
}

#[cfg(test)]
mod tests {
    use rootward_profile::{Builder, CodeKind, Location, Module, ValueType};

    #[test]
    fn unnamed_files_are_ranked_by_time() {
        let types = [("waits", "count"), ("blocked", "nanoseconds")];
        let mut builder = Builder::new(types.map(|(name, unit)| ValueType::new(name, unit)).into());
        let labels = builder.label_set(Vec::new());
        for (path, values) in [("often", [100, 10]), ("long", [1, 90])] {
            let module = Some(builder.module(Module {
                path: path.into(),
                build_id: String::new(),
                kind: CodeKind::Native,
            }));
            let location = builder.location(Location {
                module,
                offset: 0,
                lines: Vec::new(),
            });
            builder.add(&[location], labels, &values);
        }
        let first = &super::coverage(&builder.finish(), |_| Some(String::new())).unnamed[0];
        assert_eq!((&*first.path, first.share), ("long", 0.9));
    }
}
