//! The rows of `top`'s tables.

use std::collections::BTreeMap;

use rootward_profile::{Direction, Filter, Label, Name, Profile, Ranked, Weight};

use crate::report::Measure;

/// Whose functions are listed.
#[derive(Clone, Default, PartialEq)]
pub enum Scope {
    #[default]
    All,
    /// Those that have this ID under this label, and what to call them.
    Only(&'static str, u32, String),
}

#[derive(Clone, Default)]
pub struct Row {
    pub name: String,
    /// A function's module, or the IDs of a process or thread.
    pub place: String,
    pub own: i64,
    pub total: i64,
    /// A process's or a thread's.
    pub id: u32,
    /// Whether it calls the function that is looked at, or is called by it.
    pub relation: &'static str,
}

#[derive(Default)]
pub struct Listing {
    pub rows: Vec<Row>,
    whole: i64,
}

/// What a window holds, in one line.
pub fn heading(window: &Profile) -> String {
    let Some(sample_type) = window.sample_types.get(window.default_sample_type) else {
        return "Starting".into();
    };
    let amount = Measure::amount_of(sample_type, window.total(window.default_sample_type).now);
    format!(
        "{amount} {} in the last {:.1} s",
        sample_type.name,
        window.duration.as_secs_f64()
    )
}

fn within<T>(window: &Profile, scope: &Scope, work: impl Fn(&Profile) -> T) -> T {
    let Scope::Only(wanted, id, _) = scope else {
        return work(window);
    };
    let id = id.to_string();
    work(
        &window
            .clone()
            .filtered(&[Filter::Label(&|key, value| key == *wanted && value == id)]),
    )
}

fn row(name: &Name, own: Weight, total: Weight) -> Row {
    Row {
        name: name.text.to_string(),
        place: name.module.into(),
        own: own.now,
        total: total.now,
        ..Row::default()
    }
}

impl Listing {
    fn new(window: &Profile, rows: Vec<Row>) -> Self {
        Self {
            rows,
            whole: window.total(window.default_sample_type).now,
        }
    }

    /// Of the whole window.
    pub fn share(&self, weight: i64) -> String {
        format!("{:.1}%", 100.0 * weight as f64 / self.whole.max(1) as f64)
    }

    /// Heaviest by self weight first. A wait counts for the program's own function.
    pub fn of_functions(window: &Profile, scope: &Scope) -> Self {
        let rank = |own: Weight, total: Weight| [own.now as f64, total.now as f64];
        Self::new(
            window,
            within(window, scope, |profile| {
                let column = profile.default_sample_type;
                let ranked = profile
                    .ranked_by_waiter(column, &rank)
                    .unwrap_or_else(|| profile.ranked(column, &rank));
                Vec::from_iter(
                    ranked
                        .iter()
                        .map(|Ranked { name, own, total }| row(name, *own, *total)),
                )
            }),
        )
    }

    /// A function's callers, and then its callees, each with the weight that passes between them.
    pub fn of_neighbours(window: &Profile, scope: &Scope, function: &Row) -> Self {
        let name = Name {
            text: function.name.as_str().into(),
            module: &function.place,
        };
        Self::new(
            window,
            within(window, scope, |profile| {
                let sides = [
                    (Direction::Callers, "called by"),
                    (Direction::Callees, "calls"),
                ];
                Vec::from_iter(sides.into_iter().flat_map(|(direction, relation)| {
                    let all = profile.neighbours(&name, direction).into_iter();
                    all.map(move |(name, weight)| Row {
                        relation,
                        ..row(&name, weight, weight)
                    })
                }))
            }),
        )
    }

    pub fn of_processes(window: &Profile) -> Self {
        let busy = window
            .process_weights()
            .into_iter()
            .filter(|it| it.weight.now > 0);
        let rows = busy.map(|it| Row {
            place: it.process.pid.to_string(),
            id: it.process.pid,
            name: it.process.command,
            own: it.weight.now,
            total: it.weight.now,
            relation: "",
        });
        Self::new(window, rows.collect())
    }

    pub fn of_threads(window: &Profile) -> Self {
        let mut threads = BTreeMap::<_, Row>::new();
        for sample in &window.samples {
            let labels = &window.label_sets[sample.labels as usize];
            let [pid, tid] =
                [Label::PID, Label::TID].map(|key| Label::number_of(labels, key).unwrap_or(0));
            let row = threads.entry(tid).or_insert_with(|| Row {
                name: Label::thread_name(labels).unwrap_or("[no thread]").into(),
                place: format!("{pid}/{tid}"),
                id: tid as u32,
                ..Row::default()
            });
            row.own += sample.values[window.default_sample_type];
            row.total = row.own;
        }
        let mut rows = Vec::from_iter(threads.into_values().filter(|it| it.own > 0));
        rows.sort_by_key(|it| std::cmp::Reverse(it.own));
        Self::new(window, rows)
    }
}
