//! The closing summary, as text.

mod events;

use std::fmt::Write;

use rootward::{Frames, HotFunction, Overhead, Party, Sampling, Summary, Waits, printable};
use rootward_profile::Profile;

use crate::stacks::{SHOWN_FRAMES, call_path, shortened};

const SHOWN_STACKS: usize = 5;

/// `by` is the key of the label that a trace was asked for.
pub fn of_recording(
    profile: &Profile,
    summary: &Summary,
    by: Option<&str>,
    unnamed_on_purpose: bool,
) -> String {
    let mut text = format!(
        "\nRecorded {} for {:.2} s ({})\n",
        shortened(&summary.target),
        summary.seconds,
        printable(&summary.event)
    );
    if let Some(heap) = &summary.heap {
        events::heap_rows(&mut text, heap);
    }
    if let Some(waits) = &summary.waits {
        let (blocked, runnable) = (time(waits.blocked_seconds), time(waits.runnable_seconds));
        row(
            &mut text,
            "Off CPU",
            &format!("{blocked} blocked, {runnable} waiting for a CPU"),
        );
        let short = format!(
            "{} waits, {} in all, have no stack",
            waits.short_count,
            time(waits.short_seconds)
        );
        if waits.short_count > 0 {
            row(&mut text, "  short", &short);
        }
    }
    if summary.events == 0 {
        text += match (&summary.waits, summary.cpu_seconds) {
            (None, Some(_)) => {
                "  There are no stacks: the target hardly ran. --off-cpu shows where it waits.\n"
            }
            _ if summary.heap.as_ref().is_some_and(|it| it.interval > 0) => {
                "  There are no stacks: too little was allocated. Try --heap-interval 0.\n"
            }
            _ => "  There are no stacks: nothing of that kind happened in the target.\n",
        };
        return text + &warnings(&summary.warnings);
    }
    if let Some(covered) = summary.cpu_seconds {
        let used = summary
            .command_cpu_seconds
            .map(|used| format!("; the command used {used:.2} s"));
        row(
            &mut text,
            "CPU time",
            &format!("{covered:.2} s{}", used.unwrap_or_default()),
        );
    }
    if let Some(sampling) = &summary.sampling {
        sampling_rows(&mut text, sampling);
    }
    let (share, events) = (percent(summary.whole_share), summary.events);
    let whole = match summary.lacks_a_language {
        false => format!("{share} of {events} are whole"),
        true => {
            format!("{share} of {events} reach their root, but a language's own frames are missing")
        }
    };
    row(&mut text, "Stacks", &whole);
    for (title, reasons) in [("  cut", &summary.cut), ("  lost", &summary.lost)] {
        for each in reasons {
            row(
                &mut text,
                title,
                &format!("{} ({}): {}", percent(each.share), each.count, each.reason),
            );
        }
    }
    let finished = &summary.finished;
    let ways = format!(
        "{} in BPF at once, {} after paging in, {} from snapshots",
        finished.in_bpf, finished.deferred, finished.snapshot
    );
    let is_bpf = summary.engine == rootward::Engine::Bpf;
    if is_bpf {
        row(&mut text, "Walks", &ways);
    }
    if is_bpf || summary.overhead.walks > 0 {
        row(&mut text, "Overhead", &overhead(&summary.overhead));
    }
    if finished.deferred > 0
        || summary
            .cut
            .iter()
            .any(|cut| cut.reason.contains("not in memory"))
    {
        row(&mut text, "Paging in", paging(&summary.paging_in));
    }
    let named = match unnamed_on_purpose {
        true => "`rootward report` names them".into(),
        false => format!("{} named", percent(summary.frames.named_share)),
    };
    row(
        &mut text,
        "Frames",
        &format!(
            "{} identified, {named}",
            percent(summary.frames.identified_share)
        ),
    );
    if summary.sampling.is_some() && !unnamed_on_purpose {
        let title = summary
            .waits
            .as_ref()
            .map(|_| "Wall time, running or waiting:\n");
        text += &format!(
            "\n{}{}",
            title.unwrap_or(""),
            function_table(&summary.hottest)
        );
    }
    match &summary.waits {
        Some(waits) => text += &longest_waits(waits),
        None if summary.heap.is_some() => text += &events::heap_stacks(profile),
        None if summary.sampling.is_none() => text += &events::hits(profile, by),
        None => {}
    }
    text + &missing_names(&summary.frames) + &warnings(&summary.warnings)
}

fn overhead(overhead: &Overhead) -> String {
    let share = overhead
        .share
        .map(|it| format!(", {} of the target's CPU time", percent(it)));
    let mut text = format!(
        "{} in walks{}",
        time(overhead.seconds),
        share.unwrap_or_default()
    );
    if overhead.longest_hook_seconds > 0.0 {
        text += &format!(
            "; the longest hook took {}",
            time(overhead.longest_hook_seconds)
        );
    }
    text
}

fn sampling_rows(text: &mut String, sampling: &Sampling) {
    if let Some(missed @ 1..) = sampling.missed_ticks {
        row(text, "  missed", &format!("{missed} more ticks never came"));
    }
    if sampling.passed_over > 0 {
        let found = format!(
            "costly stacks were walked less often, and stand for {} more samples",
            sampling.passed_over
        );
        row(text, "Thinning", &found);
    }
    if let Some(count) = sampling.occurrences {
        row(text, "Events", &format!("the samples stand for {count}"));
    }
    if let Some(exact) = sampling.exact_share {
        let (exact, spliced, skid) = (percent(exact), sampling.spliced, sampling.skid);
        let found = format!("{exact} marked exact by the CPU; {spliced} spliced, {skid} skid");
        row(text, "Precision", &found);
    }
    if sampling.with_branches > 0 {
        let found = format!("{} samples have records", sampling.with_branches);
        row(text, "Branches", &found);
    }
}

fn paging(way: &str) -> &str {
    match way {
        "task work" => "by task work, before each thread goes on",
        "syscall exit" => "at syscall exit; a stack that may have changed by then is cut",
        "uprobes only" => {
            "this kernel allows it for uprobes only; Linux 6.18 and later, everywhere"
        }
        other => other,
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
            let _ = write!(text, "  ({})", printable(&function.file));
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
