//! A stack is whole at a fiber's entry, and cut where a thread's own was overwritten.

use crate::harness::{Run, program};

/// By BPF, and from snapshots.
fn both_ways(way: &str) -> [Run; 2] {
    ["", "snapshots"].map(|force| Run::forcing(force, &["record", "--", &program("switched"), way]))
}

#[test]
fn a_fiber_is_whole_with_no_frame_that_never_ran() {
    for way in ["zero", "padding", "ret"] {
        for run in both_ways(way) {
            run.stacks.assert_chain("task;leaf");
        }
    }
}

#[test]
fn so_is_one_on_another_thread_and_one_of_boosts() {
    let run = |way| Run::of(&["record", "--", &program("switched"), way]).stacks;
    run("thread").assert_chain("task;leaf");
    run("boost").assert_chain("*;task;leaf");
}

#[test]
fn a_zero_on_a_threads_own_stack_cuts_it() {
    for run in ["damaged", "damaged-thread"]
        .into_iter()
        .flat_map(both_ways)
    {
        let all = run.stacks.with("leaf");
        assert!(all.total() >= 20);
        let cut = all.with("[incomplete: return address was overwritten]");
        assert_eq!(all.incomplete().total(), all.total(), "{all}");
        assert!(all.share(&cut) > 0.9, "{all}");
    }
}

#[test]
fn also_where_that_stack_was_split_or_forked() {
    for way in ["damaged-locked", "damaged-forked"] {
        let all = Run::of(&["record", "--", &program("switched"), way])
            .stacks
            .with("leaf");
        assert!(
            all.total() >= 20 && all.incomplete().total() == all.total(),
            "{all}"
        );
    }
}
