//! Prints a profile's functions, its call tree and its waits.

use anyhow::ensure;
use rootward_profile::{Direction, Profile, WaitParty, Weight};

use super::branches;
use super::measure::Measure;
use super::options::{Sort, Tables};
use super::page::{BOLD, DIM, PLAIN, Page, named};

/// Prints the tables that were asked for. If none was and `by_default` is set, it prints the
/// functions, and any waits or branches.
pub fn print(
    page: &mut Page,
    profile: &Profile,
    measure: &Measure,
    asked: &Tables,
    by_default: bool,
) -> anyhow::Result<()> {
    let is_chosen = asked.top || asked.tree || asked.callers || asked.waits || asked.branches;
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

fn functions(page: &mut Page, profile: &Profile, measure: &Measure, sort: Sort, limit: usize) {
    let is_brief = page.is_narrow();
    let is_total_brief = is_brief || measure.is_differential;
    let rank = |own, total| match sort {
        Sort::Own => [measure.size(own), measure.size(total)],
        Sort::Total => [measure.size(total), measure.size(own)],
    };
    let waiters = profile.ranked_by_waiter(profile.default_sample_type, &rank);
    if waiters.is_some() {
        page.sentence("A wait counts for the program's own function; --callers shows the rest.");
    }
    let ranked = waiters.unwrap_or_else(|| profile.ranked(profile.default_sample_type, &rank));
    page.heading(format!(
        "{} {}  Function",
        measure.titles("Self", is_brief),
        measure.titles("Total", is_total_brief)
    ));
    let shown = ranked
        .iter()
        .filter(|each| sort == Sort::Total || each.own != Weight::default());
    for each in shown.take(limit) {
        let mut cells = measure.cells(each.own, is_brief);
        cells.push((PLAIN, " ".into()));
        cells.extend(measure.cells(each.total, is_total_brief));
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
