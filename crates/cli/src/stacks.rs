//! Whole stacks as rows of text, for the closing summary and for `report --stacks`.

use rootward::printable;
use rootward_profile::{CodeKind, Profile, StackRow, latency_range};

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

/// A brief stack passes over the kernel's functions, and over native ones if it has a language's own.
/// It keeps the leaf of each.
fn own_names(row: &StackRow, depth: usize) -> Vec<String> {
    let has = |kind| depth <= SHOWN_FRAMES && row.functions.iter().any(|it| it.1 == Some(kind));
    let (has_language, mut names) = (has(CodeKind::Jit), Vec::new());
    let has_user_code = has_language || has(CodeKind::Native);
    let is_passed = |kind| match kind {
        Some(CodeKind::Kernel) => has_user_code,
        Some(CodeKind::Native) => has_language,
        _ => false,
    };
    let mut kinds_met = Vec::new();
    for (name, kind) in &row.functions {
        let is_leaf = !kinds_met.contains(kind);
        kinds_met.extend(is_leaf.then_some(*kind));
        // The kernel's way into and out of a system call tells nothing.
        let is_plumbing = *kind == Some(CodeKind::Kernel) && name.contains("syscall_");
        if names.len() <= depth && (!is_passed(*kind) || is_leaf && !is_plumbing) {
            names.push(name.clone());
        }
    }
    names
}

fn histogram(row: &StackRow) -> impl Iterator<Item = String> {
    let most = row
        .latencies
        .values()
        .max()
        .map_or(1, |&it| i128::from(it).max(1));
    row.latencies.iter().map(move |(&bucket, &calls)| {
        let length = (i128::from(calls) * BAR_COLUMNS / most).max(1) as usize;
        format!(
            "{:>38} {calls:>8}  {}",
            latency_range(bucket),
            "#".repeat(length)
        )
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
