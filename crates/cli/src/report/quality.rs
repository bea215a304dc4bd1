//! Notes how much of a profile is truncated or lost, when no recording's summary says so.

use rootward_profile::Profile;

use super::measure::percent;

/// The key of each note, and how its markers open.
const MARKERS: [(&str, &str); 2] = [("cut", "[incomplete: "), ("lost", "[lost: ")];

/// Computes the notes from the markers in the stacks, for a merge or another profiler's file.
pub fn note(profile: &mut Profile) {
    let has = |wanted| profile.notes.iter().any(|(key, _)| key == wanted);
    let is_marker = |name: &str| MARKERS.iter().any(|(_, start)| name.starts_with(start));
    if (has("whole stacks") && !has("merged"))
        || !profile.functions.iter().any(|each| is_marker(&each.name))
    {
        return;
    }
    // Use the first sample type, the count of events, as a recording's summary does.
    let whole = profile.total(0).now.max(1) as f64;
    let ranked = profile.ranked(0, &|_, total| [total.now as f64, 0.0]);
    let mut notes = Vec::new();
    for (key, start) in MARKERS {
        let weighed = ranked.iter().filter(|each| each.total.now > 0);
        notes.extend(weighed.filter_map(|each| {
            let reason = each.name.text.strip_prefix(start)?.strip_suffix(']')?;
            let share = percent(each.total.now as f64 / whole);
            Some((key.to_owned(), format!("{share} {reason}")))
        }));
    }
    let is_other = |key: &str| MARKERS.iter().all(|(own, _)| key != *own);
    profile.notes.retain(|(key, _)| is_other(key));
    profile.notes.extend(notes);
}
