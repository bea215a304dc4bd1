//! Targets with very many of something.

use std::collections::HashSet;

use super::{Binaries, assert_covers, crowded, loaded, lost, probe_in, size};
use crate::harness::{Loaded, MAIN, Ordeal, Run, program};

/// A target that has them before rootward attaches.
fn already_crowded(kind: &str, count: u64) -> Loaded {
    loaded(&[&program("crowded"), kind, &count.to_string(), "early"])
}

fn threads_in(run: &Run, function: &str) -> u64 {
    let profile = run.profile();
    let stacks = profile.stacks();
    let inside = stacks.filter(|stack| stack.frames.iter().any(|frame| frame.name == function));
    HashSet::<_>::from_iter(inside.map(|stack| stack.tid)).len() as u64
}

#[test]
fn each_of_many_new_threads_has_its_hit() {
    let count = size(1000, 10_000);
    let run = crowded("threads", count).record(&["trace", &probe_in("crowded")]);
    let (exact, _) = run.stacks.judge_chain("*;*;member;probed");
    assert_eq!([exact.total(), threads_in(&run, "probed")], [count; 2]);
}

#[test]
fn each_of_many_old_threads_has_its_waits_though_they_outnumber_the_descriptors() {
    let count = size(1000, 10_000);
    let limit = format!("ulimit -n {count}");
    let run = already_crowded("threads", count).record_under(&limit, &["record", "--wall"]);
    assert!(run.stderr().contains("too few descriptors"));
    run.stacks.assert_chain("*;*;member");
    run.by_count().assert_whole(0.99);
    assert_eq!(threads_in(&run, "member"), count);
}

/// With more of them than BPF's directory holds, where they are generated.
fn assert_relayed(kind: &str, relay: &str) {
    let count = size(20_000, 60_000);
    for target in size(
        &[crowded as fn(&str, u64) -> Loaded][..],
        &[crowded, already_crowded],
    ) {
        let run = target(kind, count).record(&["record"]);
        assert_covers(&run, count as f64 * 30e-6);
        let chain = format!("{MAIN};through_relays;{relay};work");
        run.stacks.assert_chain(&chain);
    }
}

#[test]
fn code_is_found_among_many_mappings_of_a_file() {
    assert_relayed("mappings", "relay");
}

#[test]
fn code_is_found_among_many_mappings_of_generated_code() {
    assert_relayed("generated", "*");
}

#[test]
fn each_of_many_binaries_has_its_own_identity() {
    let binaries = Binaries::new(size(100, 2000));
    let run = binaries.runner().record(&["record"]);
    assert!(binaries.judge(&run) > 0.97);
    run.stacks.assert_whole(0.99);
}

/// Demands that each of the paths that `crowded` takes is there once, or is counted as lost.
#[track_caller]
pub fn assert_paths_kept_or_lost(run: &Run, count: u64) {
    assert_eq!(run.stacks.total(), count);
    let mut paths = HashSet::new();
    for (frames, weight) in &run.stacks.0 {
        let Some(start) = frames.iter().position(|frame| frame == "take_paths") else {
            assert!(
                frames[frames.len() - 1].starts_with("[lost: "),
                "{frames:?}"
            );
            continue;
        };
        let (leaf, turns) = frames[start + 1..].split_last().unwrap();
        let path = turns.iter().fold(1, |path, turn| match turn.as_str() {
            "left" => 2 * path,
            "right" => 2 * path + 1,
            _ => panic!("{frames:?}"),
        });
        assert!(frames[1] == "_start" && leaf == "probed", "{frames:?}");
        assert!((count..2 * count).contains(&path) && *weight == 1 && paths.insert(path));
    }
}

#[test]
fn each_of_many_distinct_stacks_is_kept_or_counted_as_lost() {
    let count = size(1 << 13, 1 << 20);
    let run = crowded("paths", count).record(&["trace", &probe_in("crowded")]);
    assert_paths_kept_or_lost(&run, count);
    assert!(run.figure("/whole_share") > 0.5);
}

/// Threads are preempted in the middle of their walks here, and must not disturb each other.
#[test]
fn a_probe_that_is_hit_flat_out_on_every_core_counts_every_hit() {
    let count = size(64_000, 1_600_000);
    let run = crowded("hits", count).record(&["trace", &probe_in("crowded")]);
    let (exact, _) = run.stacks.judge_chain("*;*;hammer;probed");
    assert_eq!(exact.total() + lost(&run, "too many walks at once"), count);
    assert!(run.figure("/whole_share") >= 0.99);
}

/// The clock has a timer of its own. Only a PMU's interrupts make the kernel lower its limit.
#[test]
fn the_highest_rate_gives_exact_stacks() {
    let limit = || std::fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate").unwrap();
    let (before, milliseconds) = (limit(), size(200, 3000));
    let hertz = before.trim().parse::<u32>().unwrap().min(100_000);
    let mut target = crowded("milliseconds", milliseconds);
    let ordeal = Ordeal::begin(&["record", "-F", &hertz.to_string()], &target);
    target.work();
    let run = ordeal.end_with(target);
    run.stacks
        .assert_chain(&format!("{MAIN};take_milliseconds;work"));
    assert_eq!(limit(), before);
}
