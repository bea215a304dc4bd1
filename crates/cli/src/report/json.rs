//! The tables as JSON: see docs/reference/report.md.

use rootward_profile::{Direction, Name, Profile, WaitParty, Weight, latency_range};
use serde_json::{Value, json};

use super::gate::Growth;
use super::measure::Measure;
use super::options::Tables;
use super::tables::ranked;

/// A small profile can have a tree of millions of nodes.
const MOST_NODES: usize = 1_000_000;

/// Holds the same tables as the text would.
pub fn tables(
    profile: &Profile,
    measure: &Measure,
    asked: &Tables,
    grown: Option<&[Growth]>,
) -> Value {
    let mut all = json!({
        "sample_type": measure.sample_type.name,
        "unit": measure.sample_type.unit,
        "seconds": profile.duration.as_secs_f64(),
        "notes": profile.notes,
        "whole": weight(measure, measure.whole),
        "kept": weight(measure, profile.total(profile.default_sample_type)),
    });
    if asked.top || !asked.is_chosen() {
        all["functions"] = functions(profile, measure, asked);
    }
    for (is_asked, key, direction) in [
        (asked.tree, "tree", Direction::Callees),
        (asked.callers, "callers", Direction::Callers),
    ] {
        if is_asked {
            all[key] = tree(profile, measure, direction, asked.min_share);
        }
    }
    if asked.waits || (!asked.is_chosen() && profile.is_waiting(profile.default_sample_type)) {
        all["waits"] = waits(profile, measure, asked.limit);
    }
    let column = profile.default_sample_type;
    if asked.stacks || (!asked.is_chosen() && !measure.is_differential && profile.has_latencies()) {
        let rows = profile.stack_rows(column, asked.limit).into_iter().map(|row| {
            let buckets = (row.latencies.iter()).map(|(&it, calls)| json!({ "range": latency_range(it), "calls": calls }));
            let functions = Vec::from_iter(row.functions.iter().map(|it| &it.0));
            json!({ "functions": functions, "weight": row.values[column], "histogram": Vec::from_iter(buckets) })
        });
        all["stacks"] = rows.collect();
    }
    if let Some(key) = &asked.by {
        let rows = profile
            .label_rows(key, column)
            .into_iter()
            .take(asked.limit);
        all["labels"] = rows
            .map(|(value, sums)| json!({ "value": value, "weight": sums[column] }))
            .collect();
    }
    if asked.processes {
        all["processes"] = processes(profile, measure, asked.limit);
    }
    if asked.branches {
        all["branches"] = branches(profile, asked.limit);
    }
    if let Some(grown) = grown {
        let row = |it: &Growth| named(&it.name, json!({ "change": it.change, "noise": it.noise }));
        all["grown"] = grown.iter().map(row).collect();
    }
    all
}

fn weight(measure: &Measure, weight: Weight) -> Value {
    let [base, now] = measure.shares(weight);
    match measure.is_differential {
        false => json!({ "weight": weight.now, "share": now }),
        true => json!({
            "weight": weight.now, "share": now, "base_weight": weight.base, "base_share": base, "change": now - base,
        }),
    }
}

fn named(name: &Name, mut row: Value) -> Value {
    row["name"] = name.text.clone().into();
    row["module"] = name.module.into();
    row
}

fn functions(profile: &Profile, measure: &Measure, asked: &Tables) -> Value {
    let (ranked, _) = ranked(profile, measure, asked.sort);
    let rows = ranked.iter().take(asked.limit).map(|each| {
        let mut row = json!({});
        for (index, (key, part)) in [("self", each.own), ("total", each.total)]
            .into_iter()
            .enumerate()
        {
            row[key] = weight(measure, part);
            if let Some(noise) = measure.noise.as_ref().map(|it| it.of(&each.name)[index]) {
                row[key]["noise"] = noise.into();
                row[key]["within_noise"] = (measure.size(part) <= noise).into();
            }
        }
        named(&each.name, row)
    });
    rows.collect()
}

fn tree(profile: &Profile, measure: &Measure, direction: Direction, min_share: f64) -> Value {
    let least = min_share * measure.extent(profile.total(profile.default_sample_type));
    let size = |weight| measure.extent(weight);
    let nodes = profile
        .tree(direction, &size, least)
        .take(MOST_NODES)
        .map(|node| {
            let [own, total] = [node.own, node.total].map(|it| weight(measure, it));
            named(
                &node.name,
                json!({ "depth": node.depth, "self": own, "total": total }),
            )
        });
    nodes.collect()
}

fn waits(profile: &Profile, measure: &Measure, limit: usize) -> Value {
    let party = |party: &WaitParty| {
        let stack = Vec::from_iter(party.stack.iter().map(|name| &name.text));
        json!({ "thread": party.thread.as_ref().map(|name| &name.text), "stack": stack })
    };
    let waits = profile.waits(&|weight| measure.size(weight), limit);
    let rows = waits.iter().map(|wait| {
        json!({
            "total": weight(measure, wait.weight),
            "count": wait.count,
            "sleeper": party(&wait.sleeper),
            "waker": wait.waker.as_ref().map(party),
        })
    });
    rows.collect()
}

fn processes(profile: &Profile, measure: &Measure, limit: usize) -> Value {
    let seconds = |time_us: Option<i64>| time_us.map(|it| it as f64 / 1e6);
    let rows = profile
        .process_weights()
        .into_iter()
        .take(limit)
        .map(|each| {
            let process = each.process;
            json!({
                "pid": process.pid,
                "parent": Some(process.parent).filter(|&it| it != 0),
                "command": process.command,
                "start_seconds": seconds(process.start_us),
                "end_seconds": seconds(process.end_us),
                "cpu_seconds": each.cpu_ns.map(|it| it as f64 / 1e9),
                "total": weight(measure, each.weight),
            })
        });
    rows.collect()
}

fn branches(profile: &Profile, limit: usize) -> Value {
    let place = |location: u32| {
        let offset = profile.locations[location as usize].offset;
        profile.frames(location).next().map(|it| {
            json!({ "name": it.name, "module": it.module_name(), "offset": offset, "file": it.file, "line": it.line })
        })
    };
    let rows = profile.branches().each.into_iter().take(limit).map(|it| {
        json!({
            "from": place(it.from),
            "to": place(it.to),
            "taken": it.tally.taken,
            "predicted": it.tally.predicted,
            "mispredicted": it.tally.mispredicted,
        })
    });
    rows.collect()
}
