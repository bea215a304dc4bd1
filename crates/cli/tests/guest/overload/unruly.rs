//! Targets that make their own stacks false or unreadable.

use super::{loaded, probe_in, size};
use crate::harness::{Loaded, MAIN, Stacks, program};

fn unruly(kind: &str, count: u64) -> Loaded {
    loaded(&[&program("unruly"), kind, &count.to_string()])
}

/// Demands that the stacks that end in this chain are all cut, with no wrong frame.
#[track_caller]
fn assert_cut(stacks: &Stacks, chain: &str) -> u64 {
    let (exact, all) = stacks.judge_chain(chain);
    assert_eq!(exact.total(), 0, "{exact}");
    all.total()
}

#[test]
fn a_stack_that_is_scribbled_on_is_cut_at_the_damage() {
    let (count, chain) = (size(120, 6000), format!("{MAIN};scribbles;scribble"));
    let hits = unruly("scribble", count)
        .record(&["trace", &probe_in("unruly")])
        .stacks;
    assert_eq!(assert_cut(&hits, &format!("{chain};probed")), count);
    let samples = unruly("scribble", count).record(&["record"]).stacks;
    assert!(assert_cut(&samples, &format!("{chain};work")) > count * 6 / 10);
}

/// The target checks that no fault came from rootward. One of its threads waits in one throughout.
#[test]
fn faults_that_nobody_answers_hold_up_neither_a_probe_nor_the_end() {
    let (count, chain) = (size(100, 3000), "*;*;enter;padded;stonewall");
    let hits = unruly("stonewall", count).record(&["trace", &probe_in("unruly")]);
    assert_eq!(assert_cut(&hits.stacks, &format!("{chain};probed")), count);
    let stacks = unruly("stonewall", count)
        .record(&["record", "--wall"])
        .stacks;
    assert!(assert_cut(&stacks, &format!("{chain};work")) > 0);
    let stuck = stacks.with("handle_userfault_[k]");
    stuck.assert_chain("*;*;stuck");
}
