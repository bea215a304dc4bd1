//! The closing summary, as text.

mod details;
mod events;

use std::fmt::Write;

use rootward::{Frames, HotFunction, Party, Summary, Waits, printable};
use rootward_profile::Profile;

use crate::stacks::{SHOWN_FRAMES, call_path, shortened};

const SHOWN_STACKS: usize = 5;

/// What the command line says of the summary.
pub struct Wanted<'a> {
    /// The key of the label that a trace was asked for.
    pub by: Option<&'a str>,
    pub is_unnamed_on_purpose: bool,
    pub is_verbose: bool,
}

pub fn of_recording(profile: &Profile, summary: &Summary, wanted: &Wanted<'_>) -> String {
    let mut text = format!(
        "\nRecorded {} for {:.2} s ({})\n",
        shortened(&summary.target),
        summary.seconds,
        printable(&summary.event)
    );
    amount_rows(&mut text, summary);
    if summary.events == 0 {
        return text + why_no_stacks(summary) + &warnings(&summary.warnings);
    }
    quality_rows(&mut text, summary, wanted.is_unnamed_on_purpose);
    if wanted.is_verbose {
        details::rows(&mut text, summary);
    }
    text += &warnings(&summary.warnings);
    if summary.sampling.is_some() && !wanted.is_unnamed_on_purpose {
        text += match summary.waits {
            Some(_) => "\nWall time, running or waiting:\n",
            None => "\n",
        };
        text += &function_table(&summary.hottest);
    }
    match &summary.waits {
        Some(waits) => text += &longest_waits(waits),
        None if summary.heap.is_some() => text += &events::heap_stacks(profile),
        None if summary.sampling.is_none() => text += &events::hits(profile, wanted.by),
        None => {}
    }
    text + &missing_names(&summary.frames)
}

/// How much was recorded, in the mode's own unit.
fn amount_rows(text: &mut String, summary: &Summary) {
    if let Some(heap) = &summary.heap {
        events::heap_rows(text, heap);
    }
    if let Some(waits) = &summary.waits {
        let (blocked, runnable) = (time(waits.blocked_seconds), time(waits.runnable_seconds));
        let found = format!("{blocked} blocked, {runnable} waiting for a CPU");
        row(text, "Off CPU", &found);
        if let count @ 1.. = waits.short_count {
            let total = time(waits.short_seconds);
            let found = format!("{count} waits, {total} in all, have no stack");
            row(text, "  short", &found);
        }
    }
    if summary.events == 0 {
        return;
    }
    if let Some(covered) = summary.cpu_seconds {
        let found = match summary.command_cpu_seconds {
            Some(used) => format!("{covered:.2} s sampled; the command used {used:.2} s"),
            None => format!("{covered:.2} s sampled"),
        };
        row(text, "CPU time", &found);
    }
    if let Some(count) = summary.sampling.as_ref().and_then(|it| it.occurrences) {
        row(text, "Events", &format!("the samples stand for {count}"));
    }
}

fn why_no_stacks(summary: &Summary) -> &'static str {
    match (&summary.waits, summary.cpu_seconds) {
        (None, Some(_)) => {
            "  There are no stacks: the target hardly ran. --off-cpu shows where it waits.\n"
        }
        _ if summary.heap.as_ref().is_some_and(|it| it.interval > 0) => {
            "  There are no stacks: too little was allocated. Try --heap-interval 0.\n"
        }
        _ => "  There are no stacks: nothing of that kind happened in the target.\n",
    }
}

/// How far the profile can be trusted, and what it cost.
fn quality_rows(text: &mut String, summary: &Summary, is_unnamed_on_purpose: bool) {
    let (share, events) = (percent(summary.whole_share), summary.events);
    let whole = match summary.lacks_a_language {
        false => format!("{share} of {events} are whole, back to the start of their thread"),
        true => {
            format!("{share} of {events} reach their root, but a language's own frames are missing")
        }
    };
    row(text, "Stacks", &whole);
    for (title, reasons) in [("  cut", &summary.cut), ("  lost", &summary.lost)] {
        for each in reasons {
            let found = format!("{} ({}): {}", percent(each.share), each.count, each.reason);
            row(text, title, &found);
        }
    }
    let named = match is_unnamed_on_purpose {
        true => "`rootward report` names them".into(),
        false => format!("{} have a name", percent(summary.frames.named_share)),
    };
    row(text, "Frames", &named);
    let overhead = &summary.overhead;
    let cost = match overhead.share {
        Some(share) => format!("{} of the target's CPU time", percent(share)),
        None => format!("{} of the target's time", time(overhead.seconds)),
    };
    if overhead.walks > 0 {
        row(text, "Overhead", &cost);
    }
}

fn longest_waits(waits: &Waits) -> String {
    let who = |party: &Party| match party.tid {
        0 => printable(&party.thread).into_owned(),
        tid => format!("{} ({tid})", printable(&party.thread)),
    };
    let place = |party: &Party| match party.user_stack.is_empty() {
        true => call_path(&party.kernel_stack, SHOWN_FRAMES),
        false => call_path(&party.user_stack, SHOWN_FRAMES),
    };
    let mut text = String::from(if waits.longest.is_empty() {
        ""
    } else {
        "\nLongest waits:\n"
    });
    for wait in waits.longest.iter().take(SHOWN_STACKS) {
        let _ = write!(
            text,
            "{:>10}  {}",
            time(wait.longest_seconds),
            who(&wait.sleeper)
        );
        if wait.count > 1 {
            let _ = write!(
                text,
                "; {} such waits took {}",
                wait.count,
                time(wait.total_seconds)
            );
        }
        let _ = writeln!(text, "\n{:>12}in {}", "", place(&wait.sleeper));
        if let Some(waker) = &wait.waker {
            let _ = writeln!(text, "{:>12}woken by {}", "", who(waker));
            let _ = writeln!(text, "{:>12}in {}", "", place(waker));
        }
    }
    text
}

fn time(seconds: f64) -> String {
    match seconds {
        ..0.001 => format!("{:.0} µs", seconds * 1e6),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

fn function_table(functions: &[HotFunction]) -> String {
    let mut text = format!("{:>8} {:>7}  Function\n", "Self", "Total");
    for function in functions {
        let (own, total) = (percent(function.self_share), percent(function.total_share));
        let _ = write!(text, "{own:>8} {total:>7}  {}", shortened(&function.name));
        if !function.name.starts_with(&function.file) {
            let _ = write!(
                text,
                "  ({})",
                printable(function.file.trim_matches(['[', ']']))
            );
        }
        text.push('\n');
    }
    text
}

pub fn missing_names(frames: &Frames) -> String {
    let lines = frames.unnamed.iter().map(|file| {
        let (share, path) = (percent(file.share), printable(&file.path));
        format!("{share:>8}  {path}: {}\n", printable(&file.advice))
    });
    match frames.unnamed.is_empty() {
        true => String::new(),
        false => format!("\nFrames with no name:\n{}", String::from_iter(lines)),
    }
}

pub fn warnings(warnings: &[String]) -> String {
    warnings
        .iter()
        .map(|warning| format!("\nWarning: {}\n", printable(warning)))
        .collect()
}

fn row(text: &mut String, title: &str, value: &str) {
    let _ = writeln!(text, "  {title:<10} {value}");
}

/// Formats a share so that rounding never gives 100% or 0%.
fn percent(share: f64) -> String {
    match share {
        0.0 => "0%".into(),
        1.0 => "100%".into(),
        ..0.001 => "<0.1%".into(),
        _ => format!("{:.1}%", (share * 100.0).min(99.9)),
    }
}
