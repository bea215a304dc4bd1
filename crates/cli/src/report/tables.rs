//! Prints a profile's functions, its call tree and its waits.

use std::collections::BTreeSet;

use anyhow::ensure;
use rootward_profile::{Direction, Profile, Ranked, ValueType, WaitParty, Weight};

use super::branches;
use super::measure::Measure;
use super::options::{Sort, Tables};
use super::page::{BOLD, DIM, PLAIN, Page, named};
use crate::stacks;

/// Prints the tables that were asked for. If none was and `by_default` is set, it prints the
/// functions, and any waits or branches.
pub fn print(
    page: &mut Page,
    profile: &Profile,
    measure: &Measure,
    asked: &Tables,
    by_default: bool,
) -> anyhow::Result<()> {
    let is_chosen = asked.is_chosen();
    if !is_chosen && !by_default {
        return Ok(());
    }
    let limit = asked.limit;
    facts(page, profile, measure);
    if asked.top || !is_chosen {
        functions(page, profile, measure, asked.sort, limit);
    }
    for (is_asked, direction) in [
        (asked.tree, Direction::Callees),
        (asked.callers, Direction::Callers),
    ] {
        if is_asked {
            tree(page, profile, measure, direction, asked.min_share);
        }
    }
    if asked.waits || (!is_chosen && profile.is_waiting(profile.default_sample_type)) {
        waits(page, profile, measure, limit);
    }
    if asked.stacks || (!is_chosen && !measure.is_differential && profile.has_latencies()) {
        let mut lines = stacks::table(
            profile,
            profile.default_sample_type,
            limit,
            stacks::MOST_FRAMES,
        )
        .into_iter();
        page.heading(lines.next().unwrap_or_default());
        lines.for_each(|line| page.line([(PLAIN, line)]));
    }
    if let Some(key) = &asked.by {
        let columns = stacks::columns(profile, profile.default_sample_type);
        let rows = profile.label_rows(key, profile.default_sample_type);
        let keys = Vec::from_iter(BTreeSet::from_iter(
            profile
                .label_sets
                .iter()
                .flatten()
                .map(|it| it.key.as_str()),
        ));
        ensure!(
            !rows.is_empty(),
            "no stack has the label {key}; they have: {}",
            keys.join(", ")
        );
        page.heading(stacks::headings(profile, &columns) + key);
        for (value, sums) in rows.into_iter().take(limit) {
            page.line([(PLAIN, stacks::amounts(profile, &columns, &sums) + &value)]);
        }
    }
    if asked.processes {
        processes(page, profile, measure, limit);
    }
    if asked.branches || !(is_chosen || measure.is_differential) {
        let found = profile.branches();
        ensure!(
            !asked.branches || !found.each.is_empty(),
            "the profile holds no branch records; record them with --branches, or with `perf record -b`"
        );
        branches::print(page, profile, &found, limit);
    }
    Ok(())
}

fn facts(page: &mut Page, profile: &Profile, measure: &Measure) {
    for (key, value) in &profile.notes {
        page.line([(DIM, format!("{key}: ")), (PLAIN, value.clone())]);
    }
    let (whole, name) = (measure.whole, &measure.sample_type.name);
    let mut text = format!("{name}: {}", measure.amount(whole.now));
    if measure.is_differential {
        let base = measure.amount(measure.base_cost.round() as i64);
        text += &format!(" now, and {base} in the base");
    }
    if whole.base > 0 {
        text += &format!(
            " ({:+.2}%)",
            (whole.now as f64 / measure.base_cost - 1.0) * 100.0
        );
    }
    let kept = profile.total(profile.default_sample_type);
    if kept != whole {
        text += &format!(
            "; the filter keeps {} ({})",
            measure.amount(kept.now),
            measure.share(kept)
        );
    }
    page.sentence(&text);
}

/// The functions to list, and whether waits are charged to the program's own.
pub fn ranked<'a>(profile: &'a Profile, measure: &Measure, sort: Sort) -> (Vec<Ranked<'a>>, bool) {
    let rank = |own, total| match sort {
        Sort::Own => [measure.size(own), measure.size(total)],
        Sort::Total => [measure.size(total), measure.size(own)],
    };
    let waiters = profile.ranked_by_waiter(profile.default_sample_type, &rank);
    let is_by_waiter = waiters.is_some();
    let mut ranked = waiters.unwrap_or_else(|| profile.ranked(profile.default_sample_type, &rank));
    ranked.retain(|each| sort == Sort::Total || each.own != Weight::default());
    (ranked, is_by_waiter)
}

fn functions(page: &mut Page, profile: &Profile, measure: &Measure, sort: Sort, limit: usize) {
    let is_brief = page.is_narrow();
    let is_total_brief = is_brief || measure.is_differential;
    let (ranked, is_by_waiter) = ranked(profile, measure, sort);
    if is_by_waiter {
        page.sentence("A wait counts for the program's own function; --callers shows the rest.");
    }
    if measure.noise.is_some() {
        page.sentence("A change with ~ is within noise.");
    }
    page.heading(format!(
        "{} {}  Function",
        measure.titles("Self", is_brief),
        measure.titles("Total", is_total_brief)
    ));
    for each in ranked.iter().take(limit) {
        let noise = measure
            .noise
            .as_ref()
            .map_or([0.0; 2], |it| it.of(&each.name));
        let mut cells = measure.cells_within(each.own, noise[0], is_brief);
        cells.push((PLAIN, " ".into()));
        cells.extend(measure.cells_within(each.total, noise[1], is_total_brief));
        cells.push((PLAIN, "  ".into()));
        page.line(cells.into_iter().chain(named(&each.name)));
    }
}

fn tree(
    page: &mut Page,
    profile: &Profile,
    measure: &Measure,
    direction: Direction,
    min_share: f64,
) {
    let has_own = direction == Direction::Callees && !page.is_narrow();
    let is_brief = page.is_narrow();
    let own_title = if has_own {
        format!(" {:>8}", "Self")
    } else {
        String::new()
    };
    let title = match direction {
        Direction::Callees => "Call tree",
        Direction::Callers => "Functions and their callers",
    };
    page.heading(format!(
        "{}{own_title}  {title}",
        measure.titles("Total", is_brief)
    ));
    let least = min_share * measure.extent(profile.total(profile.default_sample_type));
    // The tree's vertical lines for the current row, and that prefix's length at each depth.
    let (mut rails, mut lengths) = (String::new(), vec![0]);
    for node in profile.tree(direction, &|weight| measure.extent(weight), least) {
        if page.is_full() {
            break;
        }
        lengths.truncate(node.depth + 1);
        rails.truncate(lengths[node.depth]);
        // An only child is not indented, or deep stacks would run off the screen.
        let (twig, rail) = match (node.is_first, node.is_last) {
            _ if node.depth == 0 => ("", "  "),
            (true, true) => ("", ""),
            (_, true) => ("└ ", "  "),
            (_, false) => ("├ ", "│ "),
        };
        let mut cells = measure.cells(node.total, is_brief);
        if has_own {
            cells.push((PLAIN, " ".into()));
            match node.own == Weight::default() {
                true => cells.push((PLAIN, " ".repeat(8))),
                false => cells.extend(measure.cells(node.own, true)),
            }
        }
        cells.push((DIM, format!("  {rails}{twig}")));
        page.line(cells.into_iter().chain(named(&node.name)));
        rails += rail;
        lengths.push(rails.len());
    }
}

fn processes(page: &mut Page, profile: &Profile, measure: &Measure, limit: usize) {
    let all = profile.process_weights();
    if all.is_empty() {
        return page.sentence("The profile does not say which processes its samples are of.");
    }
    let is_brief = page.is_narrow();
    let row = |[cpu, pid, parent, start, lived]: [&str; 5]| match is_brief {
        true => format!(" {cpu:>10} {pid:>7}  "),
        false => format!(" {cpu:>10} {pid:>7} {parent:>7} {start:>9} {lived:>11}  "),
    };
    page.heading(format!(
        "{:>8}{}Command",
        "Total",
        row(["CPU time", "PID", "Parent", "Started", "Lived"])
    ));
    let time = |nanoseconds| Measure::amount_of(&ValueType::new("", "nanoseconds"), nanoseconds);
    for each in all.iter().take(limit) {
        let process = &each.process;
        let end_us = process
            .end_us
            .unwrap_or(profile.duration.as_micros() as i64);
        let lived = time(
            end_us
                .saturating_sub(process.start_us.unwrap_or(0))
                .saturating_mul(1000),
        );
        let lived = match process.start_us.and(process.end_us) {
            _ if profile.processes.is_empty() => None,
            Some(_) => Some(lived),
            None => Some(format!("> {lived}")),
        };
        let start = process
            .start_us
            .map(|it| format!("{:.3} s", it as f64 / 1e6));
        let [pid, parent] =
            [process.pid, process.parent].map(|id| (id != 0).then(|| id.to_string()));
        let figures = [each.cpu_ns.map(time), pid, parent, start, lived];
        let figures = row(figures.each_ref().map(|it| it.as_deref().unwrap_or("-")));
        let cells = measure.cells(each.weight, true).into_iter();
        page.line(cells.chain([(DIM, figures), (PLAIN, process.command.clone())]));
    }
    if all.len() > limit {
        page.sentence(&format!("{} more; -n 0 prints all.", all.len() - limit));
    }
}

fn waits(page: &mut Page, profile: &Profile, measure: &Measure, limit: usize) {
    let is_brief = page.is_narrow() && measure.is_differential;
    page.heading(format!("{}  Waits", measure.titles("Total", is_brief)));
    let indent = " ".repeat(if page.is_narrow() { 4 } else { 10 });
    let who = |party: &WaitParty| {
        party
            .thread
            .as_ref()
            .map_or("a thread".into(), |name| name.text.to_string())
    };
    let place = |page: &mut Page, party: &WaitParty| {
        let names = party.stack.iter().enumerate();
        let words = names
            .map(|(depth, name)| format!("{}{}", if depth > 0 { "< " } else { "" }, name.text));
        if !party.stack.is_empty() {
            page.wrapped(&format!("{indent}in "), words);
        }
    };
    for wait in profile.waits(&|weight| measure.size(weight), limit) {
        let times = match wait.count.filter(|_| !measure.is_differential) {
            Some(1) => ", once".into(),
            Some(count @ 2..) => format!(", {count} times"),
            _ => String::new(),
        };
        let cells = measure.cells(wait.weight, is_brief).into_iter();
        page.line(cells.chain([(BOLD, format!("  {}", who(&wait.sleeper))), (PLAIN, times)]));
        place(page, &wait.sleeper);
        if let Some(waker) = &wait.waker {
            page.line([(PLAIN, format!("{indent}woken by ")), (BOLD, who(waker))]);
            place(page, waker);
        }
    }
}
