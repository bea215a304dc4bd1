//! The agent's own figures, in Prometheus's text format.

use std::collections::HashSet;
use std::fmt::{Display, Write};

use procfs::process::Process;
use rootward::{Progress, Summary};

use crate::sender::State;
use crate::tally::Tally;

/// Past this many, the set of warnings already logged is cleared, to bound its memory.
const MOST_WARNINGS: usize = 1000;
const NOTABLE_SHARE: f64 = 0.05;

#[derive(Default)]
pub(crate) struct Health {
    pub(crate) intervals: u64,
    pub(crate) unwritten: u64,
    pub(crate) held: Option<Progress>,
    tally: Tally,
    /// The share of complete stacks in the last slice that had events.
    whole_share: Option<f64>,
    warnings: HashSet<String>,
}

impl Health {
    /// Counts a slice of the recording, and returns those of its warnings that are new.
    pub(crate) fn add(&mut self, summary: &Summary) -> Vec<String> {
        self.tally.add(summary);
        if summary.events > 0 {
            self.whole_share = Some(summary.whole_share);
        }
        if self.warnings.len() > MOST_WARNINGS {
            self.warnings.clear();
        }
        // Warnings that differ only in their numbers count as the same.
        let gist = |warning: &str| warning.replace(|c: char| c.is_ascii_digit(), "");
        // Warn only of generated code: unlike files, it cannot be symbolized later.
        let unnamed = summary.frames.unnamed.iter();
        let generated = unnamed.filter(|it| it.path == "[anon]" && it.share > NOTABLE_SHARE);
        let advice = generated.map(|it| format!("generated code has no names: {}", it.advice));
        let warnings = summary.warnings.iter().cloned().chain(advice);
        warnings
            .filter(|it| self.warnings.insert(gist(it)))
            .collect()
    }

    pub(crate) fn text(&self, export: Option<State>) -> String {
        let mut page = Page::default();
        page.one(
            "rootward_events_total",
            "Samples and waits, lost ones included.",
            Some(self.tally.events),
        );
        page.each(
            "rootward_cut_events_total",
            "Events whose stack lacks its root.",
            "reason",
            &self.tally.cut,
        );
        page.each(
            "rootward_lost_events_total",
            "Events with no stack at all.",
            "reason",
            &self.tally.lost,
        );
        page.one(
            "rootward_whole_stack_ratio",
            "Whole stacks among recent events.",
            self.whole_share,
        );
        page.one(
            "rootward_intervals_total",
            "Intervals finished.",
            Some(self.intervals),
        );
        page.one(
            "rootward_unwritten_intervals_total",
            "Intervals with no file.",
            Some(self.unwritten),
        );
        let held = self.held.as_ref();
        page.one(
            "rootward_held_files",
            "Programs and libraries held.",
            held.map(|it| it.files),
        );
        page.one(
            "rootward_held_stacks",
            "Stacks held.",
            held.map(|it| it.stacks),
        );
        page.one(
            "rootward_table_bytes",
            "Kernel memory for tables.",
            held.map(|it| it.table_bytes),
        );
        if let Some(export) = export {
            page.export(export);
        }
        if let Ok(process) = Process::myself() {
            page.process(&process);
        }
        page.0
    }
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn export(&mut self, state: State) {
        let help = "Intervals by what became of them, since the spool was made.";
        self.each(
            "rootward_export_intervals_total",
            help,
            "outcome",
            state.outcomes,
        );
        self.one(
            "rootward_export_retries_total",
            "Requests to be repeated.",
            Some(state.retries),
        );
        self.one(
            "rootward_export_rejected_profiles_total",
            "Profiles rejected from requests that were taken in part.",
            Some(state.rejected_profiles),
        );
        self.one(
            "rootward_spool_intervals",
            "Intervals in the spool.",
            Some(state.backlog.intervals),
        );
        self.one(
            "rootward_spool_bytes",
            "Their size.",
            Some(state.backlog.bytes),
        );
    }

    fn process(&mut self, process: &Process) {
        let status = process.stat().ok();
        let seconds = |ticks| ticks as f64 / procfs::ticks_per_second() as f64;
        let time = status.as_ref().map(|it| seconds(it.utime + it.stime));
        self.one(
            "process_cpu_seconds_total",
            "CPU time, without that of BPF.",
            time,
        );
        let resident = status.map(|it| it.rss * procfs::page_size());
        self.one(
            "process_resident_memory_bytes",
            "Resident memory.",
            resident,
        );
        self.one(
            "process_open_fds",
            "Open descriptors.",
            process.fd_count().ok(),
        );
    }

    fn one(&mut self, name: &str, help: &str, value: Option<impl Display>) {
        self.head(name, help);
        let _ = value.map(|value| writeln!(self.0, "{name} {value}"));
    }

    fn each(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: impl IntoIterator<Item = (impl AsRef<str>, impl Display)>,
    ) {
        self.head(name, help);
        for (text, value) in values {
            let text = text.as_ref().replace(['\\', '"', '\n'], "_");
            let _ = writeln!(self.0, "{name}{{{label}=\"{text}\"}} {value}");
        }
    }

    fn head(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }
}
