//! Go's stacks, across each of its switches.

use std::process::Command;

use crate::harness::{
    Background, RECORDING, Run, Running, Stacks, Workdir, installed, program, script, wait_until,
};

const MAIN: &str = "runtime.goexit;runtime.main;main.main";
/// From a cgo stub to C, and from C back to Go.
const TO_C: &str = "runtime.cgocall;runtime.asmcgocall";
const BACK: &str = "crosscall2;runtime.cgocallback;*;runtime.cgocallbackg;runtime.cgocallbackg1;*";

/// Demands that all but a few of the stacks that hold `inner` hold `outer` too, and are whole.
#[track_caller]
fn assert_joined(stacks: &Stacks, outer: &str, inner: &str) {
    let inside = stacks.with(inner);
    assert!(
        inside.total() >= 20 && inside.share(&inside.with(outer)) >= 0.95,
        "{inside}"
    );
    inside.assert_whole(0.95);
}

#[test]
fn go_stacks_are_joined_across_each_switch() {
    for (build, in_c) in [
        ("switches-go", "call_back;calledBack"),
        ("switches-go-stripped", "*;*"),
    ] {
        let stacks = Run::of(&["record", "--", &program(build)]).stacks;
        // The runtime takes a trace of its own for each new thread.
        let own = stacks.filter(|it| !it.iter().any(|frame| frame == "runtime.mcommoninit"));
        own.assert_chain(&format!(
            "{MAIN};main.traces;...;runtime.systemstack;runtime.callers.func1"
        ));
        let grown = "runtime.goexit;...;runtime.morestack;runtime.newstack;runtime.copystack";
        stacks.assert_chain(grown);
        // The runtime grows the main goroutine's stack too, as it starts.
        let started = stacks.filter(|it| !it.iter().any(|frame| frame == "runtime.main"));
        assert_joined(&started, "main.grower", "runtime.copystack");
        assert_joined(&stacks, "main.tellsTime", "time.now");
        let round = format!("main._Cfunc_call_back;{TO_C};{in_c};{BACK};main.calledBack");
        stacks.assert_chain(&format!(
            "{MAIN};main.callsBack;{round};{round};main.innermost"
        ));
        assert!(
            stacks
                .with("main.callsC")
                .with("runtime.asmcgocall")
                .total()
                >= 50
        );
        stacks.assert_whole(0.98);
    }
}

#[test]
fn a_call_that_a_signal_faked_leads_to_the_interrupted_function() {
    let faked = program("faked-go");
    let trace =
        |function| Run::of(&["trace", &format!("uprobe:{faked}:{function}"), "--", &faked]).stacks;
    let panics = trace("runtime.gopanic");
    let chain = format!("{MAIN};main.recovers;main.faults;runtime.sigpanic;...;runtime.gopanic");
    assert_eq!(panics.judge_chain(&chain).0.total(), 30, "{panics}");

    let preempted = trace("runtime.asyncPreempt2");
    preempted.assert_whole(1.0);
    let chain =
        "runtime.goexit;main.spinner;main.spins;runtime.asyncPreempt;...;runtime.asyncPreempt2";
    preempted.with("main.spins").assert_chain(chain);
}

#[test]
fn snapshots_are_finished_on_both_sides_of_a_callback() {
    let run = Run::with(&["record", "--", &program("copied-go")], |command| {
        command.env("ODD_CALL", program("odd-call.so"));
    });
    // The first snapshots come before BPF knows that the process is Go's.
    let copied = run.stacks.with("odd_call");
    assert!(run.figure("/finished/snapshot") >= copied.total() as f64);
    copied.assert_whole(0.95);
    let start = format!("{MAIN};main.works;*;{TO_C};...;odd_call;under_odd_call");
    for rest in ["in_c".into(), format!("calledBack;{BACK};...;main.inGo")] {
        let (exact, _) = copied.judge_chain(&format!("{start};{rest}"));
        assert!(exact.total() >= 20, "{copied}");
    }
}

#[test]
fn a_thread_that_stays_blocked_in_c_has_its_goroutine() {
    let target = Running::ready(Command::new(program("copied-go")).arg("sleep"));
    wait_until("its sleep", || target.has_thread_in("nanosleep"));
    let recording = Background::until(RECORDING, &["record", "--off-cpu", "-p", &target.pid()]);
    let stacks = recording.interrupt().by_count();
    let chain = format!("{MAIN};main.sleeps;*;{TO_C};...;sleep");
    assert_eq!(stacks.judge_chain(&chain).0.total(), 1, "{stacks}");
}

const OTHER_VERSIONS: [&str; 2] = ["go1.23/bin/go", "go1.26/bin/go"];

/// Returns the program's path.
fn build(go: &str, workdir: &Workdir, flags: &str, name: &str) -> String {
    let source = script("go", &format!("{name}.go"));
    workdir.run(&format!(
        "GOCACHE=$PWD/cache CGO_ENABLED=0 {go} build {flags} {source}"
    ));
    workdir.path(name)
}

fn labels_are_read_from_a_stripped_program(go: &str) {
    let workdir = Workdir::with(&[]);
    let labelled = build(go, &workdir, "-ldflags='-s -w'", "labelled");
    let run = Run::of(&["record", "--", &labelled]);
    let said = run.stdout();
    assert_eq!(said.lines().count(), 2);
    for (function, id) in said.lines().filter_map(|it| it.split_once(' ')) {
        run.assert_label(function, "goroutine", id);
        run.assert_label(function, "route", &function.replace("main.", "/"));
    }
    run.assert_label("main.red", "label.pid", "mine");
    run.assert_label("main.red", "label.goroutine", "mine");
    for key in "abcdefghijk".chars() {
        run.assert_label("main.tan", &key.to_string(), &format!("{key}{key}"));
    }
    run.stacks.assert_whole(0.98);
}

#[test]
fn labels_are_read() {
    labels_are_read_from_a_stripped_program("go");
}

#[test]
fn so_are_those_of_other_versions() {
    for go in OTHER_VERSIONS {
        labels_are_read_from_a_stripped_program(&installed(go));
    }
}

fn build_and_record(go: &str, workdir: &Workdir, name: &str) -> Stacks {
    Run::of(&["record", "-F", "9999", "--", &build(go, workdir, "", name)]).stacks
}

fn the_clock_and_a_recovery_have_their_callers(go: &str) {
    let workdir = Workdir::with(&[]);
    let recovering = build_and_record(go, &workdir, "recovers");
    let (exact, _) = recovering.judge_chain(&format!("{MAIN};main.add;runtime.deferreturn"));
    assert!(exact.total() > 0, "{recovering}");
    assert_eq!(exact.with("main.element_[i]").total(), 0, "{exact}");

    let stacks = build_and_record(go, &workdir, "clock");
    let in_clock = stacks.with("time.now");
    let (exact, _) = in_clock.judge_chain(&format!("{MAIN};...;time.now"));
    assert!(exact.total() > 1000, "{stacks}");
    assert_eq!(
        in_clock.incomplete().total(),
        0,
        "{}",
        in_clock.incomplete()
    );
}

#[test]
fn debians_clock_and_recovery_have_their_callers() {
    the_clock_and_a_recovery_have_their_callers("go");
}

#[test]
fn so_have_those_of_other_versions() {
    for go in OTHER_VERSIONS {
        the_clock_and_a_recovery_have_their_callers(&installed(go));
    }
}

#[test]
fn an_unprivileged_user_gets_whole_stacks() {
    // A process's first samples may be cut, and an emulator takes few in all.
    let commands: &[&[&str]] = match crate::harness::in_guest() {
        true => &[&["@churning-go", "12s"]],
        false => &[&["@churning-go", "4s"], &["@switches-go"]],
    };
    for command in commands {
        let stacks = crate::harness::record_unprivileged(command).stacks;
        stacks.assert_whole(0.99);
        let grown = "runtime.goexit;...;runtime.morestack;runtime.newstack;runtime.copystack";
        let (exact, _) = stacks.with("runtime.newstack").judge_chain(grown);
        assert!(exact.total() >= 20, "{stacks}");
    }
}
