//! The rows that `--verbose` adds: how the stacks were taken.

use rootward::{Engine, Overhead, Sampling, Summary};

use super::{percent, row, time};

pub fn rows(text: &mut String, summary: &Summary) {
    if let Some(sampling) = &summary.sampling {
        sampling_rows(text, sampling);
    }
    if summary.engine == Engine::Bpf {
        let finished = &summary.finished;
        let ways = format!(
            "{} in BPF at once, {} after paging in, {} from snapshots",
            finished.in_bpf, finished.deferred, finished.snapshot
        );
        row(text, "Walks", &ways);
        row(text, "  time", &walk_time(&summary.overhead));
        row(text, "Paging in", paging(&summary.paging_in));
    }
    let identified = percent(summary.frames.identified_share);
    row(
        text,
        "Files",
        &format!("{identified} of frames lie in a known file"),
    );
}

fn walk_time(overhead: &Overhead) -> String {
    let (total, longest) = (time(overhead.seconds), time(overhead.longest_hook_seconds));
    format!("{total} in all; the longest hook took {longest}")
}

fn sampling_rows(text: &mut String, sampling: &Sampling) {
    if let Some(missed @ 1..) = sampling.missed_ticks {
        row(text, "Ticks", &format!("{missed} more never came"));
    }
    if let more @ 1.. = sampling.passed_over {
        let found =
            format!("costly stacks were walked less often, and stand for {more} more samples");
        row(text, "Thinning", &found);
    }
    if let Some(exact) = sampling.exact_share {
        let (exact, spliced, skid) = (percent(exact), sampling.spliced, sampling.skid);
        let found = format!("{exact} marked exact by the CPU; {spliced} spliced, {skid} skid");
        row(text, "Precision", &found);
    }
    if let count @ 1.. = sampling.with_branches {
        row(text, "Branches", &format!("{count} samples have records"));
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
