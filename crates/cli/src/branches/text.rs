//! Formats branch paths as text, whether the hardware or probes recorded them.

use rootward::{BranchHistory, BranchPath, BranchSource, BranchStep, Gap, printable};

/// The longest loop, in steps, whose iterations are collapsed into one.
const LONGEST_LOOP: usize = 64;
/// Source text is aligned in a column after the names, but no further right than this.
const WIDEST_NAMES: usize = 64;
/// Larger return values are printed in hex, since they are probably addresses or flags.
const LARGEST_DECIMAL: u64 = 1 << 24;

/// The commonest paths, under a line that names their source.
pub fn paths(history: &BranchHistory, limit: usize) -> String {
    let source = match history.source {
        BranchSource::Hardware => "hardware",
        _ => "software",
    };
    let mut text = format!("Source: {source} ({})\n", printable(&history.method));
    for (number, path) in (1..).zip(history.paths.iter().take(limit)) {
        let calls = counted(path.count, "call");
        text += &format!("\nPath {number}: {calls} {}\n", ending(path));
        text += &aligned(&step_rows(history, &path.steps));
        text += "  Stack:\n";
        text.extend(path.stack.iter().map(|frame| format!("    {frame}\n")));
    }
    if let Some(rest) = history.paths.get(limit..).filter(|rest| !rest.is_empty()) {
        text += &format!(
            "\n{} of {} left out: raise -n, or write them with -o FILE.json\n",
            counted(rest.len() as u64, "rarer path"),
            counted(rest.iter().map(|path| path.count).sum(), "call"),
        );
    }
    text
}

pub fn summary(history: &BranchHistory) -> String {
    let function = printable(&history.function);
    let mut text = format!("\n{function} returned {}", counted(history.returns, "time"));
    if let Some(condition) = &history.condition {
        text += &format!(
            ", {} of them with {}",
            history.matched,
            printable(condition)
        );
    }
    text += &format!("; {}.\n", counted(history.paths.len() as u64, "path"));
    for (count, fate) in [
        (
            history.tail_calls,
            "left by a tail call, so the value is unknown",
        ),
        (
            history.unfinished,
            "did not return: thrown out of, or still under way",
        ),
        (history.missed, "had to be given up, since hits were missed"),
    ] {
        text.extend((count > 0).then(|| format!("{} {fate}.\n", counted(count, "call"))));
    }
    if history.returns + history.tail_calls + history.unfinished + history.missed == 0 {
        text += "No call was seen. Does the target run this very code? If the calls were inlined, \
                 trace their caller.\n";
    }
    let mut steps = history.paths.iter().flat_map(|path| &path.steps);
    if history.source == BranchSource::Hardware && steps.any(|it| it.gap == Some(Gap::Earlier)) {
        text += "The CPU did not keep every path's start: --from software reaches further back.\n";
    }
    let warnings = history.warnings.iter();
    text.extend(warnings.map(|warning| format!("Warning: {}\n", printable(warning))));
    text
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn ending(path: &BranchPath) -> String {
    match (path.value, path.error) {
        _ if path.is_tail_call => "left by a tail call, with a value that is unknown".into(),
        (Some(value), Some(name)) => format!("returned {value} ({name})"),
        (Some(value), _) if value.unsigned_abs() > LARGEST_DECIMAL => {
            format!("returned {value:#x}")
        }
        (Some(value), _) => format!("returned {value}"),
        (None, _) => "returned".into(),
    }
}

/// Lines of names, each with its source text.
fn step_rows<'a>(history: &'a BranchHistory, mut steps: &[BranchStep]) -> Vec<(String, &'a str)> {
    let mut rows = Vec::new();
    while let Some(first) = steps.first() {
        let (length, rounds) = repetition(steps);
        let indent = |step: &BranchStep| "    ".repeat(step.depth as usize);
        let margin = if rounds > 1 { "| " } else { "  " };
        rows.extend((rounds > 1).then(|| (format!("  {}{rounds} times:", indent(first)), "")));
        for step in &steps[..length] {
            let start = format!("{margin}{}", indent(step));
            let row = |word: &str, index: Option<usize>, note: &str| {
                let place = index.map(|index| &history.places[index]);
                let name = place.map_or("?".into(), ToString::to_string);
                let text = place.and_then(|place| place.text.as_deref());
                (
                    format!("{start}{word:<6} {name}{note}"),
                    text.unwrap_or_default(),
                )
            };
            match step.gap {
                Some(gap) => rows.push((format!("{start}[{gap}]"), "")),
                None => rows.push(row(verb(step), step.from, &measures(step))),
            }
            let has_target = step.to.is_some() || step.gap.is_none() && step.kind != "return";
            rows.extend(has_target.then(|| row("    ->", step.to, "")));
        }
        steps = &steps[length * rounds..];
    }
    rows
}

fn verb(step: &BranchStep) -> &str {
    match step.kind {
        "conditional" => "branch",
        kind => kind.trim_start_matches("indirect "),
    }
}

fn measures(step: &BranchStep) -> String {
    let cycles = step.cycles.map(|cycles| format!(", {cycles:.0} cycles"));
    let wrong = step.mispredicted.filter(|&calls| calls > 0);
    let wrong = wrong.map(|calls| format!(", mispredicted in {calls}"));
    cycles.into_iter().chain(wrong).collect()
}

/// The length and repeat count of the loop that covers the most steps from the start. `(1, 1)` if
/// there is none.
fn repetition(steps: &[BranchStep]) -> (usize, usize) {
    let key = |step: &BranchStep| (step.depth, step.from, step.to, step.gap);
    let loops = (1..=LONGEST_LOOP.min(steps.len() / 2)).map(|length| {
        let is_same =
            |round: &&[BranchStep]| round.iter().map(key).eq(steps[..length].iter().map(key));
        (length, steps.chunks(length).take_while(is_same).count())
    });
    let repeated = loops.rev().filter(|&(_, rounds)| rounds > 1);
    repeated
        .max_by_key(|(length, rounds)| length * rounds)
        .unwrap_or((1, 1))
}

fn aligned(rows: &[(String, &str)]) -> String {
    let with_text = rows.iter().filter(|(_, text)| !text.is_empty());
    let width = with_text.map(|(names, _)| names.chars().count()).max();
    let width = width.unwrap_or(0).min(WIDEST_NAMES);
    let lines = rows.iter().map(|(names, text)| match text.is_empty() {
        true => format!("{names}\n"),
        false => format!("{names:<width$}  {}\n", printable(text)),
    });
    lines.collect()
}
