//! Samples and waits are where the program's own clock says, in reports and in the viewer.

use std::fs;
use std::time::UNIX_EPOCH;

use rootward_profile::State;
use serde_json::Value;

use crate::browser::Browser;
use crate::harness::{Run, Workdir, program, rootward};

pub fn json(run: &Run, arguments: &[&str]) -> Value {
    let mut command = rootward();
    command
        .args(["report", "out.pb.gz", "--json"])
        .args(arguments);
    let output = command.current_dir(&run.folder).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_slice(&output.stdout).unwrap()
}

/// The recording, and in seconds from its start: `first`, `second`, `stall`, `third` and the end.
fn phases(options: &[&str]) -> (Run, Vec<f64>) {
    let run = Run::of(&[&["record"], options, &["--", &program("phases")]].concat());
    let start = run
        .model()
        .start
        .unwrap()
        .duration_since(UNIX_EPOCH)
        .unwrap();
    let marks = Vec::from_iter(
        run.stdout()
            .lines()
            .map(|it| it.parse::<f64>().unwrap() - start.as_secs_f64()),
    );
    (run, marks)
}

/// The share of a span's weight that is under a function.
fn share_in(run: &Run, function: &str, span: [f64; 2], more: &[&str]) -> f64 {
    let [from, to] = span.map(|it| format!("{it:.6}"));
    let report = json(
        run,
        &[
            &["--from", &from, "--to", &to, "--sort", "total", "-n", "0"],
            more,
        ]
        .concat(),
    );
    let mut functions = report["functions"].as_array().unwrap().iter();
    let found = functions.find(|it| it["name"] == function);
    found.map_or(0.0, |it| it["total"]["share"].as_f64().unwrap())
}

#[test]
fn each_span_gives_its_own_function_and_the_spans_add_up() {
    let (run, marks) = phases(&[]);
    for (function, at) in [("first", 0), ("second", 1), ("third", 3)] {
        assert!(
            share_in(&run, function, [marks[at], marks[at + 1]], &[]) > 0.99,
            "{function}"
        );
    }
    let weight = |arguments: &[&str]| json(&run, arguments)["whole"]["weight"].as_i64().unwrap();
    let parts = [
        &["--to", "0.4s"][..],
        &["--from", "400ms", "--to", "1"],
        &["--from", "1s"],
    ];
    assert_eq!(parts.map(weight).iter().sum::<i64>(), weight(&[]));
}

#[test]
fn a_stall_is_in_its_place_to_within_five_milliseconds() {
    let (run, marks) = phases(&["--wall", "--wakers"]);
    let profile = run.model();
    let blocked = profile.samples.iter().filter(|sample| {
        let mut frames = sample.stack.iter().flat_map(|&at| profile.frames(at));
        sample.times.state == State::Blocked && frames.any(|it| it.name == "stall")
    });
    let own = blocked
        .flat_map(|it| &it.times.all)
        .filter(|it| it.start_us as f64 / 1e6 > marks[1]);
    let wait = own.max_by_key(|it| it.length_us).unwrap();
    let (start, length) = (wait.start_us as f64 / 1e6, wait.length_us as f64 / 1e6);
    assert!((start - marks[2]).abs() < 0.005, "{wait:?} {marks:?}");
    assert!(
        (start + length - marks[3]).abs() < 0.005,
        "{wait:?} {marks:?}"
    );
    let inside = [marks[2] + 0.01, marks[3] - 0.01];
    assert!(share_in(&run, "stall", inside, &["--thread", "phases"]) > 0.32);
    assert_eq!(share_in(&run, "second", inside, &[]), 0.0);
}

#[test]
fn a_flood_of_hits_is_summed_by_time_and_loses_none() {
    let script = "dd if=/dev/zero of=/dev/null bs=1 count=30000 2>/dev/null";
    let run = Run::of(&[
        "trace",
        "tracepoint:syscalls:sys_enter_write",
        "--",
        "sh",
        "-c",
        script,
    ]);
    let profile = run.model();
    assert!(profile.total(0).now >= 30_000);
    for sample in &profile.samples {
        assert_eq!(
            sample
                .times
                .all
                .iter()
                .map(|it| i64::from(it.count))
                .sum::<i64>(),
            sample.values[0]
        );
    }
    let kept: usize = profile.samples.iter().map(|it| it.times.all.len()).sum();
    assert_eq!(kept < 30_000, !profile.resolution.is_zero());
}

#[test]
fn processes_have_their_commands_parents_lifetimes_and_cpu_time() {
    let run = Workdir::with(&["phases"]).record("./phases 0.3 0; ./phases 0.1 0.0; true");
    let report = json(&run, &["--processes"]);
    let [long, short, shell] = &report["processes"].as_array().unwrap()[..] else {
        panic!("{report:#}");
    };
    let figure = |process: &Value, key: &str| process[key].as_f64().unwrap();
    for (process, command, seconds) in [
        (long, "./phases 0.3 0", 0.3),
        (short, "./phases 0.1 0.0", 0.1),
    ] {
        assert_eq!(
            (&process["command"], &process["parent"]),
            (&command.into(), &shell["pid"])
        );
        assert!(
            (figure(process, "cpu_seconds") / seconds - 1.0).abs() < 0.15,
            "{process}"
        );
        assert!(figure(process, "end_seconds") - figure(process, "start_seconds") >= seconds);
    }
    assert!(figure(long, "end_seconds") <= figure(short, "start_seconds"));
    assert!(shell["command"].as_str().unwrap().starts_with("sh -ec cd"));
}

#[test]
fn spans_stalls_and_wakers_are_found_in_a_browser() {
    let (run, marks) = phases(&["--wall", "--wakers", "-o", "out.html"]);
    let seconds = run.model().duration.as_secs_f64();
    let mut page = Browser::start();
    page.open(&fs::read(run.folder.path().join("out.html")).unwrap());
    page.press(&["2"]);
    page.follow("#hiding button", "Hide inlined");
    page.follow("#hiding button", "Hide idle");
    for (function, at) in [("first", 0), ("second", 1), ("third", 3)] {
        page.drag(
            [marks[at] + 0.02, marks[at + 1] - 0.02].map(|it| it / seconds),
            false,
        );
        assert_eq!(page.texts("#list td.name")[0], function);
    }
    page.follow("#hiding button", "Hide idle");
    page.press(&["Escape", "4"]);

    // The main thread's track is the first under its process's heading.
    let middle = (marks[2] + marks[3]) / 2.0 / seconds;
    let tooltip = page.hover_in_time(middle, 30.0);
    assert!(
        tooltip.contains("was blocked") && tooltip.contains(" stall main "),
        "{tooltip}"
    );
    let after = |word: &str| {
        tooltip
            .split(word)
            .nth(1)
            .unwrap()
            .split(' ')
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    assert!(
        (after(" from ") - marks[2]).abs() < 0.005 && (after(" to ") - marks[3]).abs() < 0.005,
        "{tooltip} {marks:?}"
    );

    page.click_in_time(middle, 30.0);
    let waker = page.text("waker");
    assert!(
        waker.starts_with("Woken by relay") && waker.contains(" deliver relay "),
        "{waker}"
    );
    page.follow("#waker button", "who woke it?");
    let waker = page.text("waker");
    assert!(
        waker.starts_with("Woken by source") && waker.contains(" fetch source "),
        "{waker}"
    );
    page.follow("#waker button", "who woke it?");
    assert!(page.text("waker").starts_with("Woken by [timer] at"));
}
