//! Processes that start, change and end quickly or oddly.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use crate::harness::{MAIN, Run, Workdir, force, program, wrapped};

const A_CHAIN: &str = "enter;a_outer;a_inner";

/// Once as users run it, and once with user space's own view of the mappings deciding every frame.
fn both_ways(workdir: &Workdir, script: &str) -> [Run; 2] {
    ["", "snapshots"].map(|paths| {
        workdir.record_with(script, |command| {
            force(command, paths);
        })
    })
}

fn started(way: &str, file: &str) -> [Run; 2] {
    let workdir = Workdir::with(&["starter", file]);
    both_ways(
        &workdir,
        &format!("exec ./starter {way} 2 0.05 $PWD/{file}"),
    )
}

fn pids(run: &Run, function: &str) -> Vec<u32> {
    let profile = run.profile();
    let stacks = profile.stacks();
    let stacks = stacks.filter(|stack| stack.frames.iter().any(|frame| frame.name == function));
    Vec::from_iter(BTreeSet::from_iter(stacks.map(|stack| stack.pid.unwrap())))
}

fn assert_libraries_apart(run: &Run) {
    for side in ["a", "b"] {
        let chain = format!("{MAIN};call_{side};enter;{side}_outer;{side}_inner");
        let (exact, _) = run.stacks.judge_chain(&chain);
        let called = run.stacks.with(&format!("call_{side}"));
        assert!(called.share(&exact) > 0.95, "{called}");
    }
}

#[test]
fn a_thousand_short_processes_are_counted_whole_and_named() {
    let workdir = Workdir::with(&["starter", "twin-a"]);
    let run = workdir.record("exec ./starter fresh 1000 0.0013 ./twin-a");
    let counted = run.figure("/cpu_seconds") / run.figure("/command_cpu_seconds");
    assert!(counted >= 0.95, "{counted} of the CPU time is counted");
    run.stacks.assert_whole(0.99);
    run.stacks.assert_chain(&format!("{MAIN};{A_CHAIN}"));
    assert!(run.figure("/frames/identified_share") >= 0.99);
    assert!(run.figure("/frames/named_share") >= 0.99);
}

#[test]
fn libraries_at_one_address_are_never_crossed() {
    let workdir = Workdir::with(&["loader", "twin-a.so", "twin-b.so"]);
    for run in both_ways(&workdir, "./loader plain 150 0.002 ./twin-a.so ./twin-b.so") {
        assert_libraries_apart(&run);
        run.stacks.assert_whole(0.99);
    }
}

#[test]
fn libraries_that_share_a_file_or_have_none_are_never_crossed() {
    let workdir = Workdir::with(&["loader", "twin-a.so", "twin-b.so"]);
    for how in ["overwritten", "memfd"] {
        let script = format!("./loader {how} 4 0.15 ./twin-a.so ./twin-b.so");
        assert_libraries_apart(&workdir.record(&script));
    }
}

#[test]
fn samples_inside_exec_never_get_the_other_program() {
    let workdir = Workdir::with(&["twin-a", "twin-b"]);
    let script = "./twin-a 0.0005 ./twin-b 0.0005 ".repeat(150);
    for run in both_ways(&workdir, &script) {
        run.assert_twin("a");
        run.assert_twin("b");
        assert!(run.stacks.with("load_elf_binary_[k]").total() > 0);
        run.stacks.assert_whole(0.98);
    }
}

#[test]
fn a_reused_pid_gets_its_own_file_with_rootward_in_a_namespace() {
    let (starter, a, b) = (program("starter"), program("twin-a"), program("twin-b"));
    for paths in ["", "snapshots"] {
        let words = ["record", "--", &starter, "one-pid", "40", "0.005", &a, &b];
        let run = Run::with(&words, |command| {
            force(command, paths);
            *command = wrapped(&["unshare", "-pf", "--mount-proc"], command);
        });
        for side in ["a", "b"] {
            run.assert_twin(side);
            assert_eq!(pids(&run, &format!("{side}_inner")), [5000]);
        }
    }
}

const IN_CONTAINER: &str = "unshare -pfm sh -ec 'mount --bind twin-b app; exec ./app $0'";

#[test]
fn a_container_gives_its_own_file_and_our_pids() {
    let workdir = Workdir::with(&["twin-a", "twin-b"]);
    let target = workdir.start(&format!("cp twin-a app; exec {IN_CONTAINER} cued"));
    let child = fs::read_to_string(format!("/proc/{0}/task/{0}/children", target.pid())).unwrap();
    let run = target.record_from_cue();
    run.assert_twin("b");
    assert_eq!(
        pids(&run, "b_inner"),
        [child.trim().parse::<u32>().unwrap()]
    );

    let run = workdir.record(&format!("./app 0.1; {IN_CONTAINER} 0.1"));
    run.assert_twin("a");
    run.assert_twin("b");
}

#[test]
fn a_child_that_spins_right_after_fork_has_its_parents_frames() {
    let chain = format!("{MAIN};start;{}cloned;child_work", "fork_under;".repeat(4));
    let starter = program("starter");
    let words = ["record", "--", &starter, "fork-only", "100", "0.002", "-"];
    for paths in ["", "snapshots"] {
        Run::forcing(paths, &words).stacks.assert_chain(&chain);
    }
}

#[test]
fn a_vfork_child_is_followed_before_and_after_its_exec() {
    for run in started("vfork", "twin-a") {
        run.stacks.assert_chain(&format!("{MAIN};start;child_work"));
        run.assert_twin("a");
    }
}

#[test]
fn spawned_programs_daemons_and_exec_from_a_second_thread_are_followed() {
    for way in ["posix_spawn", "daemon", "second-thread-executes"] {
        for run in started(way, "twin-a") {
            run.assert_twin("a");
        }
    }
}

#[test]
fn starting_a_command_builds_no_table_for_rootward_itself() {
    let run = Run::of(&["record", "--", &program("twin-a"), "0.5"]);
    let listing = Command::new("find")
        .args(["cache", "-type", "f"])
        .current_dir(&run.folder)
        .output();
    let tables = String::from_utf8(listing.unwrap().stdout).unwrap();
    // The program, the loader, libc and the vDSO.
    assert_eq!(tables.lines().count(), 4, "{tables}");
}

#[test]
fn a_raw_clone_ends_at_its_entry() {
    for run in started("clone", "twin-a") {
        run.stacks.assert_chain("*;cloned;child_work");
    }
}

#[test]
fn a_library_opened_after_the_first_thread_has_ended_is_found() {
    for run in started("first-thread-exits", "twin-a.so") {
        run.stacks.assert_chain(&format!("*;*;outlive;{A_CHAIN}"));
        run.assert_identified();
    }
}

/// perf stops reporting the mappings of such a process.
#[test]
fn a_set_user_id_program_is_followed_through_its_libraries() {
    let workdir = Workdir::with(&["loader", "twin-a.so", "twin-b.so"]);
    workdir.run("chown nobody loader; chmod u+s loader");
    let script = "./loader plain 4 0.15 $PWD/twin-a.so $PWD/twin-b.so";
    assert_libraries_apart(&workdir.record(script));
}
