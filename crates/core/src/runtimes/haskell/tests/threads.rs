//! Haskell threads, and their calls into C.

use std::collections::BTreeSet;
use std::fs::File;

use rootward_profile::{LabelValue, Profile};

use super::builds;
use crate::harness::{MAIN, Run, in_guest, program};

/// The Haskell threads of the samples that hold a function.
fn threads_in(profile: &Profile, function: &str) -> BTreeSet<i64> {
    let holds = |&location: &u32| {
        let mut lines = profile.locations[location as usize].lines.iter();
        lines.any(|line| profile.functions[line.function as usize].name == function)
    };
    let samples = profile.samples.iter();
    let labels = (samples.filter(|sample| sample.stack.iter().any(holds)))
        .flat_map(|sample| &profile.label_sets[sample.labels as usize]);
    let ids = labels.filter_map(|label| match label.value {
        LabelValue::Number(id) if label.key == "haskell_thread" => Some(id),
        _ => None,
    });
    ids.collect()
}

#[test]
fn threads_have_their_own_roots_shares_and_labels_across_foreign_calls() {
    let works = [
        ("pure", "Threads.inPure", "*;Threads.count"),
        ("unsafe", "Threads.inUnsafe", "c_burn"),
        ("safe", "Threads.inSafe", "c_burn"),
        (
            "callback",
            "Threads.inCallback",
            "c_call_back;...;Threads.yielding;Threads.calledBack;*;Threads.count",
        ),
    ];
    for build in builds("hs-threads") {
        // Under emulation, the start of a short run takes over a tenth of it.
        let rounds = if in_guest() { "60" } else { "15" };
        let run = Run::of(&["record", "--", &build, rounds]);
        let working = run.stacks.with("Threads.worker");
        assert!(run.stacks.share(&working) > 0.9, "{}", run.stacks);
        let mut file = File::open(run.folder.path().join("out.pb.gz")).unwrap();
        let profile = Profile::read(&mut file).unwrap();
        for (label, function, rest) in works {
            let own = working.with(function);
            own.assert_chain(&format!("*;Threads.worker;{function};{rest}"));
            let share = working.share(&own);
            assert!((share - 0.25).abs() <= 0.03, "{label} has {share}");

            let (said, opening) = (run.stdout(), format!("{label} ThreadId "));
            let id = said.lines().find_map(|line| line.strip_prefix(&opening));
            let threads = Vec::from_iter(threads_in(&profile, function));
            match label {
                // Each callback runs in a new thread.
                "callback" => assert!(threads.len() >= 15, "{threads:?}"),
                _ => assert_eq!(threads, [id.unwrap().parse::<i64>().unwrap()]),
            }
        }
    }
}

#[test]
fn the_making_of_a_callback_is_charged_to_its_callers() {
    for build in builds("hs-threads") {
        let run = Run::of(&["record", "-F", "4999", "--", &build, "-1"]);
        let making = run.stacks.with("c_call_back").with("createThread");
        let charged = making.with("Threads.inCallback");
        assert!(charged.total() >= 10, "{making}");
        assert!(making.share(&charged) > 0.95, "{making}");
    }
}

#[test]
fn a_thread_that_sleeps_in_a_safe_call_has_its_callers() {
    for build in builds("hs-threads") {
        let run = Run::of(&["record", "--off-cpu", "--", &build, "0"]);
        let chain = format!("{MAIN};hs_main;...;Threads.nap;usleep");
        run.stacks.assert_chain(&chain);
    }
}

#[test]
fn threads_that_wait_for_one_another_are_whole() {
    let build = program("hs-threads") + "-threaded";
    let run = Run::of(&["record", "--wall", "--min-wait", "0", "--", &build, "5"]);
    let returning = run.stacks.with("resumeThread");
    assert!(
        returning.with("Threads.worker").total() > 0,
        "{}",
        run.stacks
    );
    returning.assert_whole(0.99);
}

#[test]
fn a_walk_that_meets_an_absent_page_is_finished_later() {
    let probe = &format!("uprobe:{}:getppid", crate::harness::LIBC);
    let run = Run::of(&["trace", probe, "--", &program("hs-threads"), "0"]);
    let chain = format!("{MAIN};hs_main;...;Threads.forget;c_drop_code;getppid");
    assert_eq!(
        run.stacks.judge_chain(&chain).0.total(),
        1,
        "{}",
        run.stacks
    );
    assert_eq!(run.figure("/finished/deferred"), 1.0);
}

#[test]
fn snapshots_are_finished_under_foreign_calls() {
    for build in builds("hs-threads") {
        let run = Run::with(&["record", "--", &build, "8"], |command| {
            command.env("ODD_CALL", program("odd-call.so"));
        });
        let copied = run.stacks.with("odd_call");
        assert!(run.figure("/finished/snapshot") >= copied.total() as f64);
        copied.assert_whole(0.99);
        for function in ["Threads.inUnsafe", "Threads.inSafe"] {
            let chain = format!("*;Threads.worker;{function};c_burn;odd_call");
            copied.with(function).assert_chain(&chain);
        }
    }
}
