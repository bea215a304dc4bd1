//! Loads and runs every mode once. `scripts/sweep` does that on every kernel.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use crate::harness::{Cgroup, Loaded, MAIN, Run, in_guest, program, refusal, rootward};

// The tests in each runtime's folder, as a module of its name.
include!(concat!(env!("OUT_DIR"), "/sweep.rs"));

fn run(words: &[&str]) -> Run {
    assert!(in_guest(), "run this through scripts/sweep");
    Run::of(words)
}

#[track_caller]
fn assert_hits(probe: &str, more: &[&str], leaf: &str) {
    let run = run(&[&["trace", probe], more, &["--", &program("probed"), "40"]].concat());
    let (exact, _) = run
        .stacks
        .with("often")
        .judge_chain(&format!("{MAIN};often;reach;{leaf}"));
    assert_eq!(exact.total(), 30, "{}", run.stacks);
}

#[test]
fn samples() {
    let run = run(&[
        "record",
        "-F",
        "199",
        "--",
        &program("evicted"),
        "memfd",
        "compute",
        "700",
    ]);
    let chain = format!("*;enter;{}compute", "descend;".repeat(30));
    let (exact, all) = run.stacks.judge_chain(&chain);
    let paging = run.summary["paging_in"].as_str().unwrap();
    assert!(
        all.total() >= 20 && (all.share(&exact) > 0.9) == (paging != "uprobes only"),
        "{all}"
    );
    // Past the harness's capture, for the table.
    let release = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    writeln!(std::io::stdout(), "\nswept\t{release}\t{paging}").unwrap();
}

#[test]
fn events_of_a_cgroup() {
    let cgroup = Cgroup::new("sweep");
    let (path, crowded) = (cgroup.0.to_str().unwrap(), program("crowded"));
    let script = format!("echo 0 >{path}/cgroup.procs; exec {crowded} threads 50");
    let mut target = Loaded::start(&["sh", "-c", &script]);
    let words = ["record", "-e", "page-faults", "-c", "1", "--cgroup", path];
    let recording = crate::harness::Background::until(crate::harness::RECORDING, &words);
    target.work();
    let stacks = recording.interrupt().stacks;
    stacks.assert_chain(&format!("{MAIN};...;pthread_create"));
    target.assert_unharmed();
}

#[test]
fn waits() {
    let run = run(&["record", "--off-cpu", "--", &program("dear"), "wakes", "2"]);
    run.by_count()
        .assert_chain("*;start_thread;sleeper;await_odd");
}

#[test]
fn tracepoints() {
    assert_hits("tracepoint:syscalls:sys_enter_getppid", &[], "getppid");
}

#[test]
fn kprobes() {
    let run = run(&[
        "trace",
        "kprobe:__task_pid_nr_ns",
        "--",
        &program("probed"),
        "40",
    ]);
    let (exact, _) = run
        .stacks
        .with("often")
        .judge_chain(&format!("{MAIN};often;reach;getppid"));
    assert_eq!(exact.total(), 30, "{}", run.stacks);
}

#[test]
fn branches() {
    let (mut command, probed) = (rootward(), program("probed"));
    command.args(["branches", &format!("{probed}:often"), "--", &probed, "40"]);
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && said.contains("reach"),
        "{output:?}"
    );
}

/// Its name puts it last, since a lockdown lasts until the next boot.
#[test]
fn yet_under_lockdown_the_cause_is_named() {
    assert!(in_guest(), "run this through scripts/sweep");
    let security = |words: &[&str]| {
        let status = Command::new(words[0])
            .args(&words[1..])
            .arg("/sys/kernel/security")
            .status();
        assert!(status.unwrap().success());
    };
    security(&["mount", "-t", "securityfs", "none"]);
    std::fs::write(
        Path::new("/sys/kernel/security/lockdown"),
        "confidentiality",
    )
    .unwrap();
    security(&["umount"]);
    let cause = "locked down in confidentiality mode";
    assert!(refusal(&["record", "--engine", "bpf", "--", "true"], 1).contains(cause));
    let run = run(&["record", "--", &program("probed"), "40"]);
    let said = run.stderr();
    let notice = "using perf's samples, as the kernel is locked down";
    assert!(said.contains(notice) && run.stacks.total() > 0, "{said}");
}
