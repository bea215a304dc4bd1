//! When Python's steps are loaded, and how the programs that have them take over.

use super::{DEBIAN, EVALUATOR, python_frames, under};
use crate::harness::{Background, Run, Workdir, in_guest, script};

/// Runs late.py behind a shell, with no flag. Gives the run, and how many calls it made.
fn behind_a_shell(words: &[&str]) -> (Run, u64) {
    let (script, seconds) = (
        script("python", "late.py"),
        if in_guest() { 3.0 } else { 0.4 },
    );
    let count = "$(ls -l /proc/$PPID/fd | grep -c bpf-prog)";
    // The interpreter is spelt so that the command does not give it away.
    let line = format!("{DEBIAN}$NOTHING -ISB {script} $PPID {count} {seconds}");
    let run = Run::of(&[words, &["--", "sh", "-c", &line]].concat());
    let calls = run.stdout().trim().parse().unwrap();
    (run, calls)
}

#[test]
fn an_interpreter_that_is_met_late_has_its_frames() {
    let (run, _) = behind_a_shell(&["record", "-F", if in_guest() { "199" } else { "999" }]);
    under(&run.stacks, "afterwards").assert_whole(0.99);
    run.stacks
        .assert_chain("_start;...;<module> (late.py:46)_[j];afterwards (late.py:35)_[j]");
}

#[test]
fn an_interpreter_that_a_shell_is_told_to_run_is_ready_from_its_start() {
    let line = format!("true && {DEBIAN} -ISB {} 0.1", script("python", "plain.py"));
    let stacks = Run::of(&["record", "--", "sh", "-c", &line]).stacks;
    let exact = under(&stacks, "outer");
    assert!(exact.total() >= 50, "{stacks}");
}

#[test]
fn so_is_one_that_a_shim_runs() {
    let workdir = Workdir::with(&[]);
    workdir.run(&format!(
        "printf '#!/bin/sh\\nexec {DEBIAN} \"$@\"' >python3; chmod +x python3"
    ));
    let words = [
        "record",
        "--",
        "python3",
        "-ISB",
        &script("python", "plain.py"),
        "0.1",
    ];
    let (mut command, folder) = Run::prepare(&words);
    command.env("PATH", format!("{}:/usr/bin", workdir.path("")));
    let stacks = Background::start((command, folder)).finish().stacks;
    assert!(under(&stacks, "outer").total() >= 50, "{stacks}");
}

#[track_caller]
fn assert_each_hit_counts_once(probe: &str) {
    let (run, calls) = behind_a_shell(&["trace", probe]);
    let hits = run.stacks.filter(|frames| frames[0] == "python3");
    assert_eq!(
        (hits.total(), run.summary["lost"].as_array().unwrap().len()),
        (calls, 0)
    );
    let chain = [
        "<module> (late.py:46)_[j]",
        "afterwards (late.py:32)_[j]",
        "call (late.py:27)_[j]",
    ];
    let last = hits.filter(|frames| python_frames(frames) == chain);
    assert_eq!(last.total(), 100, "{hits}");
    last.assert_whole(1.0);
}

#[test]
fn a_uprobe_counts_each_hit_once_while_it_is_handed_over() {
    assert_each_hit_counts_once("uprobe:libc:getppid");
}

#[test]
fn a_tracepoint_counts_each_hit_once_while_it_is_handed_over() {
    assert_each_hit_counts_once("tracepoint:syscalls:sys_enter_getppid");
}

#[test]
fn a_native_target_has_no_runtime_verified() {
    let verified = |options: &[&str]| {
        let script = "sed -n 's/^verified_insns:.//p' /proc/$PPID/fdinfo/* 2>&-; true";
        let run = Run::of(&[&["record"], options, &["--", "sh", "-c", script]].concat());
        let counts = run.stdout();
        counts
            .lines()
            .map(|count| count.parse::<u32>().unwrap())
            .max()
            .unwrap()
    };
    let native = verified(&[]);
    assert_eq!(native, verified(&["--runtime", "none"]));
    assert!(native + 1000 < verified(&["--runtime", "python"]));
}

#[test]
fn with_no_runtime_the_frames_are_native() {
    let script = "for _ in range(3_000_000): pass";
    let run = Run::of(&["record", "--runtime", "none", "--", DEBIAN, "-c", script]);
    assert!(run.stacks.share(&run.stacks.with(EVALUATOR)) > 0.5);
    assert_eq!(
        run.stacks
            .filter(|it| !python_frames(it).is_empty())
            .total(),
        0
    );
    run.stacks.assert_whole(0.98);
}

#[cfg(runtime = "go")]
#[test]
fn a_list_that_leaves_a_runtime_out_is_told_so() {
    let said = Run::of(&["record", "--runtime", "go", "--", DEBIAN, "-c", "pass"]).stderr();
    assert!(
        said.contains("the target also runs python") && said.contains("`--runtime go` found no")
    );
}
