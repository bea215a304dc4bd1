//! A recording that is cut again and again.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use rootward::{Mode, Recorder, Target};

use super::stage::{Stage, assert_no_gap, stacks_of};
use crate::harness::{MAIN, Workdir, program, wait_until};

#[test]
fn every_hit_is_in_exactly_one_profile_with_its_whole_stack() {
    let probe = format!("uprobe:{}:target", program("probed"));
    let recorder = Recorder::new().cache_dir(None).continuous(true);
    let mut command = Command::new(program("probed"));
    command.arg("600000").stdout(Stdio::null());
    let recorder = recorder.mode(Mode::Trace(probe.parse().unwrap()));
    let mut recording = recorder.start(Target::Command(command)).unwrap();
    let mut profiles = Vec::new();
    while !recording.wait(Some(Duration::ZERO)).unwrap() {
        profiles.push(recording.cut().unwrap().0);
    }
    profiles.push(recording.finish().unwrap().0);

    let busy = profiles.iter().filter(|it| it.stacks().next().is_some());
    assert!(busy.count() >= 3);
    assert_no_gap(&profiles);
    let stacks = stacks_of(&profiles);
    assert_eq!(stacks.total(), 600_000);
    stacks
        .with("often")
        .assert_chain(&format!("{MAIN};often;reach;target"));
}

#[test]
fn programs_that_have_gone_are_released_and_their_room_serves_others() {
    let (stage, workdir) = (Stage::new(), Workdir::with(&["chain", "recursion"]));
    let mut shell = workdir.start("echo; while read -r line; do $line >/dev/null; echo; done");
    let words = format!("--interval 300ms -F 999 --metrics 0 -p {}", shell.pid());
    let agent = stage.start(&mut stage.command(&words));
    let is_holding = || {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", agent.process.pid())).unwrap();
        let mut held = descriptors.flat_map(|entry| fs::read_link(entry?.path()));
        held.any(|path| path.starts_with(workdir.path("")))
    };
    // The first comes back after it was released, and after the second took its table's room.
    for line in ["./chain 0.1", "./recursion 2", "./chain 0.1"] {
        writeln!(shell.0.stdin.as_mut().unwrap(), "{line}").unwrap();
        shell.line();
        assert!(is_holding());
        wait_until("the file's release", || !is_holding());
        wait_until("the stacks' release", || {
            agent.metric("rootward_held_stacks") == 0.0
        });
        agent.run_for(3);
    }
    agent.terminate();

    let stacks = stacks_of(&stage.profiles("rootward-profiles"));
    stacks.assert_chain(&format!("{MAIN};outer;middle;inner"));
    stacks.assert_chain(&format!("{MAIN};one;two;bottom"));
    stacks.assert_whole(0.98);
    assert!(stacks.with("inner").total() >= 140, "{stacks}");
}

#[test]
fn a_stack_that_was_walked_as_its_wait_began_outlasts_many_cuts() {
    let (stage, workdir) = (Stage::new(), Workdir::with(&[]));
    let mut shell = workdir.start("while echo; do read -r line; done");
    let words = format!("--interval 250ms --off-cpu --metrics 0 -p {}", shell.pid());
    let agent = stage.start(stage.command(&words).env("ROOTWARD_FORCE", "switch-out"));
    for _ in 0..2 {
        writeln!(shell.0.stdin.as_mut().unwrap()).unwrap();
        shell.line();
        agent.run_for(5);
    }
    agent.terminate();

    // One wait ended while it ran, and the next was open at its end.
    let stacks = stacks_of(&stage.profiles("rootward-profiles"));
    let long = stacks
        .0
        .iter()
        .filter(|(_, microseconds)| *microseconds > 900_000);
    let whole = long.filter(|(frames, _)| frames.contains(&"__libc_start_main".into()));
    assert_eq!(whole.count(), 2, "{stacks}");
}
