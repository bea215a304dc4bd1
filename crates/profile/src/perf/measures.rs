//! Gives each of perf's events a sample type, once their names are known.

use std::collections::BTreeMap;

use super::event::Event;
use crate::error::at_most;
use crate::{Builder, Error, IndexMap, Label, LabelValue, Profile, ValueType};

/// The key of the label that tells a sample's event.
pub(super) const EVENT: &str = "event";
const MAX_VALUES: usize = 256_000_000;

/// A builder with the two temporary sample types, count and period, that [`spread`] expects.
pub(super) fn builder() -> Builder {
    let types = ["samples", "period"].map(|name| ValueType::new(name, "count"));
    Builder::new(types.into())
}

/// Moves each sample's period into a sample type for its event. On entry, a sample's values are a
/// count and a period, and its last label is its event's index.
pub(super) fn spread(profile: &mut Profile, events: &[Event]) -> Result<(), Error> {
    let event_of = |labels: &mut Vec<Label>| match labels.pop()?.value {
        LabelValue::Number(index) => usize::try_from(index).ok(),
        LabelValue::Text(_) => None,
    };
    let event_of = Vec::from_iter(profile.label_sets.iter_mut().map(event_of));
    let mut columns = BTreeMap::from_iter(event_of.iter().flatten().map(|&event| (event, 0)));
    let is_alone = columns.len() == 1;

    let mut measures = IndexMap::default();
    for (&index, column) in &mut columns {
        let event = &events[index];
        let (name, unit) = match event.is_clock {
            true if is_alone => ("cpu".into(), "nanoseconds"),
            true => (quantity(&event.name), "nanoseconds"),
            false if event.is_off_cpu() => ("offcpu-time".into(), "nanoseconds"),
            false => (quantity(&event.name), "count"),
        };
        *column = 1 + measures.insert_full(name, unit).0;
        profile.notes.push((EVENT.into(), event.name.clone()));
    }
    let is_timer = is_alone && columns.keys().all(|&index| events[index].is_clock);
    profile.default_sample_type = usize::from(!is_timer && !measures.is_empty());
    profile.sample_types.truncate(1);
    profile.sample_types.extend(
        measures
            .into_iter()
            .map(|(name, unit)| ValueType::new(name, unit)),
    );
    profile.fit_to_times();
    let width = profile.sample_types.len();
    at_most(width * profile.samples.len(), MAX_VALUES, "values")?;

    let (mut count, mut sums) = (0.0, vec![0.0; width]);
    for sample in &mut profile.samples {
        let (samples, period) = (sample.values[0], sample.values[1]);
        sample.values = vec![0; width];
        sample.values[0] = samples;
        match event_of[sample.labels as usize] {
            Some(event) => {
                sample.values[columns[&event]] = period;
                sums[columns[&event]] += period as f64;
                count += samples as f64;
            }
            // Lost samples have no event and come last. They get the mean period of the others.
            None => (1..width)
                .for_each(|at| sample.values[at] = (sums[at] / count * samples as f64) as i64),
        }
    }
    if is_timer {
        profile.period = Some((
            profile.sample_types[1].clone(),
            (sums[1] / count).round() as i64,
        ));
    }
    for (labels, event) in profile
        .label_sets
        .iter_mut()
        .zip(event_of)
        .filter(|_| !is_alone)
    {
        labels.extend(event.map(|event| Label::text(EVENT, &events[event].name)));
    }
    Ok(())
}

/// perf stamps its summed off-CPU samples with `OFF_CPU_TIMESTAMP`, which is no time.
pub(super) fn times(time_ns: Option<u64>) -> crate::Times {
    crate::Times::once(time_ns.filter(|&it| it < u64::MAX << 32))
}

/// An event's name without its precision or core type: `cpu_atom/cycles:ppp/` becomes `cycles`.
fn quantity(name: &str) -> String {
    let on_one_kind = name
        .strip_prefix("cpu_")
        .and_then(|rest| rest.split_once('/'));
    let name = on_one_kind.map_or(name.into(), |(_, rest)| rest.replacen('/', ":", 1));
    let mut parts = Vec::from_iter(name.split(':').map(String::from));
    for part in parts
        .iter_mut()
        .skip(1)
        .filter(|part| part.chars().all(|letter| "ukhHGpP".contains(letter)))
    {
        part.retain(|letter| "uk".contains(letter));
    }
    parts.retain(|part| !part.is_empty());
    parts.join(":")
}
