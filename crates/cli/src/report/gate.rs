//! `--fail-above`: which functions have grown too much.

use rootward::printable;
use rootward_profile::{Name, Profile};

use super::measure::{Measure, percent};
use super::options::Sort;
use super::tables::ranked;

/// The exit status when one has.
pub const STATUS: u8 = 3;
const MOST_LISTED: usize = 10;

/// A function whose total grew, with that change and its noise as shares of the whole.
pub struct Growth<'a> {
    pub name: Name<'a>,
    pub change: f64,
    pub noise: f64,
}

/// Those that grew by more than `most` and by more than their noise, the greatest first.
pub fn grown<'a>(profile: &'a Profile, measure: &Measure, most: f64) -> Vec<Growth<'a>> {
    let all = ranked(profile, measure, Sort::Total)
        .0
        .into_iter()
        .map(|each| {
            let [base, now] = measure.shares(each.total);
            let noise = measure
                .noise
                .as_ref()
                .map_or(0.0, |it| it.of(&each.name)[1]);
            Growth {
                name: each.name,
                change: now - base,
                noise,
            }
        });
    // The margin keeps the rounding of a scaled base from failing a limit of 0.
    all.filter(|it| it.change > most.max(it.noise) + 1e-9)
        .collect()
}

pub fn verdict(grown: &[Growth], most: f64) -> String {
    let most = percent(most);
    if grown.is_empty() {
        return format!("No function grew by more than {most} of the whole, beyond noise.\n");
    }
    let lines = grown.iter().take(MOST_LISTED).map(|it| {
        let (change, noise) = (percent(it.change), percent(it.noise));
        format!("  +{change} ± {noise}  {}\n", printable(&it.name.text))
    });
    format!(
        "Grew by more than {most} of the whole:\n{}",
        String::from_iter(lines)
    )
}
