//! Whole stacks as rows of text, for the closing summary and for `report --stacks`.

use rootward::printable;
use rootward_profile::{Profile, StackRow, latency_range};

use crate::report::Measure;

pub const SHOWN_FRAMES: usize = 8;
/// `report` shows this many. Its JSON has all.
pub const MOST_FRAMES: usize = 32;
const LONGEST_NAME: usize = 100;
const BAR_COLUMNS: i128 = 30;

/// The sample types to show with `column`: first the one that counts its events.
pub fn columns(profile: &Profile, column: usize) -> Vec<usize> {
    let types = &profile.sample_types;
    let objects = types[column].name.replace("_space", "_objects");
    let count = types
        .iter()
        .position(|it| it.name == objects && it.unit == "count");
    let count = count.filter(|&it| it != column).unwrap_or(0);
    let is_count = types[count].unit == "count"
        && count != column
        && !types[column].name.ends_with("_objects");
    is_count
        .then_some(count)
        .into_iter()
        .chain([column])
        .collect()
}

/// The headings of those columns.
pub fn headings(profile: &Profile, columns: &[usize]) -> String {
    String::from_iter(columns.iter().map(|&column| {
        let name = match &*profile.sample_types[column].name {
            "hits" => "Hits",
            "calls" => "Calls",
            "latency" => "Time",
            "alloc_objects" | "inuse_objects" => "Blocks",
            "alloc_space" | "inuse_space" => "Size",
            other => other,
        };
        format!("{:>10}  ", printable(name))
    }))
}

pub fn amounts(profile: &Profile, columns: &[usize], values: &[i64]) -> String {
    let amounts = columns
        .iter()
        .map(|&it| Measure::amount_of(&profile.sample_types[it], values[it]));
    amounts.map(|it| format!("{it:>10}  ")).collect()
}

/// A heading, then each of the heaviest stacks with its histogram, and at most `depth` functions.
pub fn table(profile: &Profile, column: usize, limit: usize, depth: usize) -> Vec<String> {
    let columns = columns(profile, column);
    let mut lines = vec![headings(profile, &columns) + "Stack"];
    let is_heap = profile.sample_types[column].name.contains("_space");
    for row in profile.stack_rows(column, limit) {
        let mut names = own_names(&row, depth);
        if let (true, Some(leaf), Some((file, line))) = (is_heap, names.first_mut(), &row.source) {
            *leaf = format!(
                "{} ({}:{line})",
                shortened(leaf),
                file.rsplit('/').next().unwrap_or(file)
            );
        }
        lines.push(amounts(profile, &columns, &row.values) + &call_path(&names, depth));
        lines.extend(histogram(&row));
    }
    lines
}

/// A brief stack keeps only the leaf of the kernel's functions, unless it has no others.
fn own_names(row: &StackRow, depth: usize) -> Vec<String> {
    let is_brief = depth <= SHOWN_FRAMES && row.functions.iter().any(|it| !it.1);
    // The kernel's way into and out of a system call tells nothing.
    let is_telling = |index, name: &str| index == 0 && !name.starts_with("syscall_");
    let shown = (0..)
        .zip(&row.functions)
        .filter(|(index, it)| !is_brief || is_telling(*index, &it.0) || !it.1);
    shown.map(|(_, it)| it.0.clone()).collect()
}

fn histogram(row: &StackRow) -> impl Iterator<Item = String> {
    let most = row
        .latencies
        .values()
        .max()
        .map_or(1, |&it| i128::from(it).max(1));
    row.latencies.iter().map(move |(&bucket, &calls)| {
        let length = (i128::from(calls) * BAR_COLUMNS / most).max(1) as usize;
        format!("{:>38} {calls:>8}  {}", latency_range(bucket), "#".repeat(length))
    })
}

/// The innermost functions, leaf first.
pub fn call_path(names: &[String], depth: usize) -> String {
    let shown = Vec::from_iter(names.iter().take(depth).map(|name| shortened(name)));
    shown.join(" < ") + if names.len() > depth { " < …" } else { "" }
}

pub fn shortened(name: &str) -> String {
    let name = printable(name);
    match name.char_indices().nth(LONGEST_NAME) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name.into_owned(),
    }
}
