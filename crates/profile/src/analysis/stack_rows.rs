//! The heaviest stacks, each with a histogram if its calls were timed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::{CodeKind, IndexMap, Label, LabelValue, Profile};

/// The samples that have the same functions, in whichever thread and on whichever line.
#[derive(Clone, Debug, Default)]
pub struct StackRow {
    /// Its functions, but for inlined native ones, leaf first, each with its kind of code.
    pub functions: Vec<(String, Option<CodeKind>)>,
    /// The leaf's file and line, if it has one and all the samples agree.
    pub source: Option<(String, u32)>,
    /// One sum for each sample type.
    pub values: Vec<i64>,
    /// How many calls fell in each [bucket](latency_label).
    pub latencies: BTreeMap<u32, i64>,
}

/// A histogram's bounds are 1, 2, 5, 10 … µs, up to 500 s.
const BOUNDS: u32 = 27;

/// A bucket's range, such as `2ms-5ms`.
pub fn latency_range(bucket: u32) -> String {
    let bound = |index: u32| {
        let number = [1, 2, 5][index as usize % 3] * 10_u32.pow(index / 3 % 3);
        format!("{number}{}", ["us", "ms", "s"][index as usize / 9])
    };
    match bucket {
        0 => format!("0-{}", bound(0)),
        1..BOUNDS => format!("{}-{}", bound(bucket - 1), bound(bucket)),
        _ => format!("{}-", bound(BOUNDS - 1)),
    }
}

/// The label of the calls that took as long as this bucket's range.
pub fn latency_label(bucket: u32) -> Label {
    Label::text(Label::LATENCY, latency_range(bucket))
}

impl Profile {
    /// Whether its samples are timed calls.
    pub fn has_latencies(&self) -> bool {
        self.latency_buckets().iter().any(Option::is_some)
    }

    /// Up to `limit` stacks that have weight in a sample type, heaviest first.
    pub fn stack_rows(&self, column: usize, limit: usize) -> Vec<StackRow> {
        let (buckets, mut names) = (self.latency_buckets(), crate::IndexSet::default());
        let shown = Vec::from_iter((0..self.locations.len() as u32).map(|location| {
            let frames = self
                .frames(location)
                .filter(|it| !it.inlined || it.kind == Some(CodeKind::Jit));
            Vec::from_iter(frames.map(|frame| {
                let source = (frame.line > 0).then_some((frame.file, frame.line));
                (names.insert_full((frame.name, frame.kind)).0, source)
            }))
        }));
        let mut rows = IndexMap::<Vec<usize>, (StackRow, _)>::default();
        for sample in self
            .samples
            .iter()
            .filter(|it| it.values[column] > 0 || buckets[it.labels as usize].is_some())
        {
            let mut frames = sample
                .stack
                .iter()
                .flat_map(|&it| shown[it as usize].iter().copied())
                .peekable();
            let source = frames.peek().and_then(|it| it.1);
            let (row, shared) = rows
                .entry(frames.map(|it| it.0).collect())
                .or_insert((StackRow::default(), source));
            shared.take_if(|it| Some(*it) != source);
            row.values.resize(sample.values.len(), 0);
            crate::builder::add_values(&mut row.values, &sample.values);
            if let Some(bucket) = buckets[sample.labels as usize] {
                let calls = row.latencies.entry(bucket).or_default();
                *calls = calls.saturating_add(sample.values[0]);
            }
        }
        rows.sort_by(|_, a, _, b| Reverse(a.0.values[column]).cmp(&Reverse(b.0.values[column])));
        let rows = rows
            .into_iter()
            .take(limit)
            .map(|(functions, (row, source))| StackRow {
                functions: Vec::from_iter(
                    functions
                        .iter()
                        .map(|&it| (names[it].0.to_string(), names[it].1)),
                ),
                source: source.map(|(file, line)| (file.into(), line)),
                ..row
            });
        rows.collect()
    }

    /// The sums of each sample type by the values of a label, heaviest first by `column`.
    pub fn label_rows(&self, key: &str, column: usize) -> Vec<(String, Vec<i64>)> {
        let texts = Vec::from_iter(self.label_sets.iter().map(|labels| {
            labels
                .iter()
                .find(|it| it.key == key)
                .map(|it| match &it.value {
                    LabelValue::Text(text) => text.clone(),
                    LabelValue::Number(number) => number.to_string(),
                })
        }));
        let mut sums = BTreeMap::new();
        for sample in &self.samples {
            if let Some(text) = &texts[sample.labels as usize] {
                let sum = sums
                    .entry(text)
                    .or_insert_with(|| vec![0; sample.values.len()]);
                crate::builder::add_values(sum, &sample.values);
            }
        }
        let mut rows = Vec::from_iter(sums.into_iter().map(|(text, sum)| (text.clone(), sum)));
        rows.sort_by_key(|it| Reverse(it.1[column]));
        rows
    }

    /// By label set.
    fn latency_buckets(&self) -> Vec<Option<u32>> {
        let all = Vec::from_iter((0..=BOUNDS).map(latency_label));
        let bucket = |labels: &Vec<Label>| {
            let label = labels.iter().find(|it| it.key == Label::LATENCY)?;
            Some(all.iter().position(|it| it == label)? as u32)
        };
        self.label_sets.iter().map(bucket).collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn ranges_meet_and_change_units() {
        let ranges = [0, 1, 3, 9, 10, 18, 26, 27].map(super::latency_range);
        let expected = [
            "0-1us",
            "1us-2us",
            "5us-10us",
            "500us-1ms",
            "1ms-2ms",
            "500ms-1s",
            "200s-500s",
            "500s-",
        ];
        assert_eq!(ranges, expected);
    }
}
