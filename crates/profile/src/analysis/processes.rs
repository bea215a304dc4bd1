//! Sums a profile by process.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::{Label, LabelValue, Process, Profile, Weight};

/// A process and what it cost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessWeight {
    /// One that the profile does not describe has its program's or its first thread's name.
    pub process: Process,
    /// Its weight in the default sample type.
    pub weight: Weight,
    /// Its time on a CPU, if the profile measures that.
    pub cpu_ns: Option<i64>,
}

impl Profile {
    /// The sample type that holds time on a CPU.
    pub(crate) fn cpu_column(&self) -> Option<usize> {
        let mut types = self.sample_types.iter();
        types.position(|it| it.unit == "nanoseconds" && ["cpu", "running"].contains(&&*it.name))
    }

    /// Every process, heaviest first. If several had one ID, times tell their samples apart.
    pub fn process_weights(&self) -> Vec<ProcessWeight> {
        let cpu = self.cpu_column();
        let row = |process| ProcessWeight {
            process,
            weight: Weight::default(),
            cpu_ns: cpu.map(|_| 0),
        };
        let mut rows = Vec::from_iter(self.processes.iter().cloned().map(row));
        rows.sort_by_key(|it| it.process.start_us);
        let mut by_pid = HashMap::<_, Vec<_>>::new();
        for (index, it) in rows.iter().enumerate() {
            by_pid.entry(it.process.pid).or_default().push(index);
        }
        let ids = self.ids();
        let mut sets = Vec::from_iter(ids.iter().zip(&self.label_sets));
        sets.sort_by_key(|([pid, tid], _)| pid != tid);
        for (&[pid, _], labels) in sets.into_iter().filter(|(ids, _)| ids[0] != 0) {
            by_pid.entry(pid).or_insert_with(|| {
                rows.push(row(Process {
                    pid,
                    command: program(labels).into(),
                    ..Process::default()
                }));
                vec![rows.len() - 1]
            });
        }
        let is_base = self.base_sets();
        for sample in &self.samples {
            let Some(holders) = by_pid.get(&ids[sample.labels as usize][0]) else {
                continue;
            };
            let values = [Some(self.default_sample_type), cpu]
                .map(|it| it.map_or(0, |at| sample.values[at]));
            let mut add = |time_us, [weight, cpu_ns]: [i64; 2]| {
                let begun =
                    holders.partition_point(|&it| rows[it].process.start_us <= Some(time_us));
                let row = &mut rows[holders[begun.saturating_sub(1)]];
                if is_base[sample.labels as usize] {
                    row.weight.base = row.weight.base.saturating_sub(weight);
                } else {
                    row.weight += Weight {
                        now: weight,
                        base: 0,
                    };
                    row.cpu_ns = row.cpu_ns.map(|sum| sum.saturating_add(cpu_ns));
                }
            };
            if holders.len() == 1 || sample.times.all.is_empty() {
                add(i64::MAX, values);
                continue;
            }
            let [weights, cpu_times] = values.map(|value| {
                sample
                    .times
                    .share(value, self.is_count(self.default_sample_type))
            });
            for ((occurrence, weight), (_, cpu_ns)) in weights.zip(cpu_times) {
                add(occurrence.end_us(), [weight, cpu_ns]);
            }
        }
        rows.sort_by_key(|it| (Reverse(it.weight), it.process.pid));
        rows
    }
}

fn program(labels: &[Label]) -> &str {
    let path = labels.iter().find_map(|label| match &label.value {
        LabelValue::Text(path) if label.key == Label::EXECUTABLE => Some(path.as_str()),
        _ => None,
    });
    path.or(Label::thread_name(labels)).unwrap_or_default()
}
