//! What keeps a recording from slowing its target, and what the summary says of that.

use crate::harness::{MAIN, Run, Stacks, program};

fn dear(options: &[&str], kind: &str, count: u64) -> Run {
    let command = ["--", &program("dear"), kind, &count.to_string()];
    Run::of(&[&["record"], options, &command].concat())
}

#[test]
fn a_thread_that_is_dear_to_walk_is_walked_less_and_keeps_its_shares() {
    let run = dear(&[], "turns", 30);
    let deep = format!("{MAIN};work_in_turns;[recursion];...;descend;deep_work");
    run.stacks.assert_chain(&deep);
    let share = run.stacks.share(&run.stacks.with("deep_work"));
    assert!((0.42..0.58).contains(&share), "{share}");
    let covered = run.figure("/cpu_seconds") / run.figure("/command_cpu_seconds");
    assert!((0.9..1.1).contains(&covered), "{covered}");

    let passed_over = run.figure("/sampling/passed_over");
    assert!(passed_over > run.figure("/events") / 5.0, "{passed_over}");
    assert!(run.figure("/overhead/walks") < run.figure("/events") * 0.8);
    assert!(run.figure("/overhead/share") > 0.0 && run.stderr().contains("Overhead"));
}

#[test]
fn so_are_threads_that_end_before_they_could_pay() {
    let run = dear(&[], "brief", 300);
    run.stacks
        .assert_chain("*;start_thread;live_briefly;...;brief_work");
    let covered = run.figure("/cpu_seconds") / run.figure("/command_cpu_seconds");
    assert!((0.8..1.2).contains(&covered), "{covered}");
    assert!(run.figure("/overhead/walks") < run.figure("/events") / 2.0);
}

#[test]
fn so_is_a_waker() {
    let run = dear(&["--off-cpu", "--wakers"], "rings", 3000);
    let (_, wakers) = run.by_count().with("listen_to_line").sides();
    wakers.assert_chain(&format!("{MAIN};ring_from_depth;...;ring"));
    assert!(wakers.total() > 1000);
    assert!(run.figure("/overhead/walks") < wakers.total() as f64);
}

#[test]
fn a_uprobe_s_walks_are_never_cut_for_time() {
    let words = [
        "trace",
        "uprobe:libc:clock_gettime",
        "--",
        &program("dear"),
        "depth",
        "20000",
    ];
    let stacks = Run::of(&words).stacks;
    assert!(stacks.total() > 1000);
    stacks.assert_whole(1.0);
}

#[test]
fn an_ordinary_stack_is_walked_at_every_tick() {
    let run = dear(&[], "depth", 30);
    assert_eq!(run.figure("/sampling/passed_over"), 0.0);
    assert!(run.figure("/overhead/walks") >= run.figure("/events"));
}

/// No machine walks this many frames in a millisecond.
#[test]
fn a_walk_that_would_hold_up_interrupts_goes_on_later_or_is_cut() {
    let script = format!("ulimit -s 65536; {} depth 1000000", program("dear"));
    let run = Run::of(&["record", "--", "sh", "-c", &script]);
    let (whole, all) = run.stacks.judge_chain(&format!("{MAIN};...;long_work"));
    assert!(all.total() > 0);
    if run.summary["paging_in"] == "task work" {
        assert_eq!(whole.total(), all.total(), "{all}");
        assert!(run.figure("/finished/deferred") >= all.total() as f64);
    } else {
        let cut = all.with("[incomplete: out of time for deep stacks]");
        assert_eq!(cut.total(), all.total(), "{all}");
    }
}

#[test]
fn waits_that_are_dear_to_walk_share_stacks_and_keep_their_shares() {
    let run = dear(&["--off-cpu"], "naps", 3000);
    let napping = run.stacks.with("naps");
    napping.assert_chain(&format!("{MAIN};nap_in_turns;...;naps"));
    let truth: f64 = run.stdout().trim().parse().unwrap();
    let share = napping.share(&napping.with("long_nap"));
    assert!((share - truth).abs() < 0.08, "{share}, not {truth}");
    assert!(run.by_count().total() >= 6000);
    assert!(run.figure("/overhead/walks") < 4000.0);
}

#[test]
fn a_waker_is_walked_once_for_each_call_however_many_it_wakes() {
    let run = dear(&["--off-cpu", "--wakers"], "wakes", 6);
    let counts = run.by_count();
    let mut woken = 0;
    for kind in ["even", "odd"] {
        let (_, wakers): (_, Stacks) = counts.with(&format!("await_{kind}")).sides();
        let chain = format!("{MAIN};wake_in_turns;wake_{kind};broadcast");
        assert_eq!(wakers.judge_chain(&chain).0.total(), wakers.total());
        woken += wakers.total();
    }
    assert!(woken >= 590, "{woken}");
    let of_wakers = run.figure("/overhead/walks") - run.figure("/events");
    assert!(of_wakers < 100.0, "{of_wakers}");
}

#[test]
fn ticks_that_never_come_are_counted_and_told() {
    let run = dear(&[], "hides", 1000);
    let (taken, missed) = (run.figure("/events"), run.figure("/sampling/missed_ticks"));
    assert!(
        missed > 100.0 && (850.0..1150.0).contains(&(taken + missed)),
        "{taken} + {missed}"
    );
    assert!(run.stderr().contains("the clock missed"));
}
