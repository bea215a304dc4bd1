//! `record --heap`.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::process::Command;

use crate::browser::Browser;
use crate::harness::{Background, RECORDING, Run, Running, Workdir, program, refusal};
use crate::times::json;

const TYPES: [&str; 4] = [
    "alloc_objects",
    "alloc_space",
    "inuse_objects",
    "inuse_space",
];
const EXACT: [&str; 5] = ["record", "--heap", "--heap-interval", "0", "--"];

fn exactly(command: &[&str]) -> Run {
    Run::of(&[&EXACT, command].concat())
}

/// A function named `NAME_A_B_C_D` must have those four sums, and there must be `count` such.
#[track_caller]
fn assert_as_named(run: &Run, count: usize, is_preloaded: bool) {
    let sides = TYPES.map(|it| run.weighed_by(it));
    let sums = |name: &str| {
        Vec::from_iter(
            name.split('_')
                .skip(1)
                .map_while(|it| it.parse::<u64>().ok()),
        )
    };
    let frames = sides[0].0.iter().flat_map(|it| &it.0);
    let named = BTreeSet::from_iter(frames.filter(|it| sums(it).len() == 4));
    for name in &named {
        let found = sides.each_ref().map(|it| it.with(name).total());
        assert_eq!(found[..], sums(name), "{name}: {}", sides[1].with(name));
        assert_eq!(
            sides[0].with(name).incomplete().total(),
            0,
            "{}",
            sides[0].with(name)
        );
    }
    assert_eq!(named.len(), count, "{named:?}");
    assert_eq!(run.summary["heap"]["is_preloaded"], is_preloaded);
    assert_eq!(run.summary["warnings"], serde_json::json!([]));
}

/// How many functions `allocating exact` names.
const NAMED: usize = 12;

fn assert_allocator(name: &str, is_preloaded: bool) {
    let path = program(name);
    assert_as_named(&exactly(&[&path, "exact"]), NAMED, is_preloaded);

    // Each estimate has a deviation of 0.8% at most. Under uprobes, more calls would end the burst.
    let (count, small): (u64, u64) = if is_preloaded {
        (15_000, 40_000_000)
    } else {
        (5000, 0)
    };
    let run = Run::of(&[
        "record",
        "--heap",
        "--",
        &path,
        "sampled",
        &count.to_string(),
        &small.to_string(),
    ]);
    assert_eq!(run.figure("/heap/covered_share"), 1.0);
    let large = [count, count * (384 << 10)];
    for (function, truths) in [
        ("leak_large", [large, large]),
        ("churn_small", [[small, 200 * small], [0, 0]]),
    ] {
        for (kind, truth) in TYPES.into_iter().zip(truths.concat()) {
            let found = run.weighed_by(kind).with(function).total();
            assert!(
                found.abs_diff(truth) * 20 <= truth,
                "{kind} of {function}: {found}, not {truth}"
            );
        }
    }
}

macro_rules! allocators {
    ($($test:ident: $ending:literal, $is_preloaded:literal;)*) => {$(
        #[test]
        fn $test() {
            assert_allocator(concat!("allocating", $ending), $is_preloaded);
        }
    )*};
}

allocators! {
    sums_are_right_with_glibc: "", true;
    sums_are_right_with_static_glibc: "-static", false;
    sums_are_right_with_musl: "-musl", true;
    sums_are_right_with_static_musl: "-musl-static", false;
    sums_are_right_with_jemalloc: "-jemalloc", true;
    sums_are_right_with_static_jemalloc: "-jemalloc-static", false;
    sums_are_right_with_tcmalloc: "-tcmalloc", true;
    sums_are_right_with_static_tcmalloc: "-tcmalloc-static", false;
    sums_are_right_with_mimalloc: "-mimalloc", true;
}

#[test]
fn a_command_is_exact_and_leads_with_its_leaks() {
    let run = exactly(&[&program("allocating"), "exact"]);
    assert_as_named(&run, NAMED, true);
    let said = run.stderr();
    assert!(
        said.split("Recorded")
            .nth(1)
            .unwrap()
            .lines()
            .nth(1)
            .unwrap()
            .starts_with("  Not freed")
    );
    let first = said
        .split("Never freed:\n")
        .nth(1)
        .unwrap()
        .lines()
        .nth(1)
        .unwrap();
    assert!(
        first.contains("64.00 MiB  large_1_67108864_1_67108864 (allocating.c:"),
        "{first}"
    );
    assert!(!run.stacks.to_string().contains("sampled_malloc"));
}

fn cued(name: &str, mode: &str) -> Running {
    Running::ready(Command::new(program(name)).arg(mode).env("CUE", "1"))
}

fn assert_running_is_exact(name: &str) {
    let mut running = cued(name, "exact");
    let recording = Background::until(RECORDING, &[&EXACT[..4], &["-p", &running.pid()]].concat());
    writeln!(running.0.stdin.as_mut().unwrap()).unwrap();
    let mut run = recording.finish();
    // Before Linux 6.12 the probes are in other processes too.
    run.summary["warnings"]
        .as_array_mut()
        .unwrap()
        .retain(|it| !it.as_str().unwrap().contains("6.12"));
    assert_as_named(&run, NAMED, false);
}

#[test]
fn a_running_process_is_exact() {
    assert_running_is_exact("allocating");
}

#[test]
fn so_it_is_with_other_allocators() {
    for name in ["musl", "jemalloc", "tcmalloc", "mimalloc"] {
        assert_running_is_exact(&format!("allocating-{name}"));
    }
}

#[test]
fn operators_and_rusts_allocator_count_once() {
    for name in ["newing", "newing-jemalloc", "newing-tcmalloc"] {
        assert_as_named(&exactly(&[&program(name), "fail"]), 3, true);
    }
    assert_as_named(&exactly(&[&program("newing-mimalloc")]), 3, true);
    assert_as_named(
        &exactly(&[&program("newing-tcmalloc-static"), "fail"]),
        3,
        false,
    );
    let preloading = [
        "env",
        "LD_PRELOAD=libtcmalloc_minimal.so.4",
        &program("newing"),
    ];
    assert_as_named(&exactly(&preloading), 3, true);
    assert_as_named(&exactly(&[&program("boxing")]), 1, true);
}

#[test]
fn a_busy_process_is_probed_in_bursts_and_has_no_false_leak() {
    let mut running = cued("allocating", "busy");
    let recording = Background::until(RECORDING, &["record", "--heap", "-p", &running.pid()]);
    writeln!(running.0.stdin.as_mut().unwrap()).unwrap();
    std::thread::sleep(std::time::Duration::from_secs(4));
    let run = recording.interrupt();
    assert!(run.figure("/heap/covered_share") < 0.5 && run.figure("/heap/unknown_bytes") > 0.0);
    assert!(run.stacks.with("busy").total() > 100 << 20);
    // Only a burst that is under way at the end has blocks in use: about 100 of 100 KiB.
    assert!(run.figure("/heap/unfreed_objects") < 200.0);
    assert!(run.stderr().contains("the probes were in place for"));
}

#[test]
fn the_library_upsets_no_loader_or_handler_and_is_found_by_handle() {
    let run = exactly(&[&program("delicate"), &program("delicate.so")]);
    assert!(run.output.status.success(), "{}", run.stderr());
    assert_as_named(&run, 3, true);
}

#[test]
fn the_library_is_found_by_handle_under_musl_too() {
    let run = exactly(&[&program("by-handle-musl")]);
    assert!(run.output.status.success(), "{}", run.stderr());
    assert_as_named(&run, 2, true);
}

#[test]
fn what_a_deeply_bound_library_frees_is_no_leak() {
    program("deep-bound.so");
    for how in ["dlopen", "dlmopen", "default", "handle", "next"] {
        let run = exactly(&[&program("deep-bound"), how]);
        assert!(run.output.status.success(), "{how}");
        assert!(run.stderr().contains("RTLD_DEEPBIND"), "{how}");
        assert_eq!(run.figure("/heap/unfreed_bytes"), 0.0);
        assert_eq!(run.figure("/heap/peak_bytes"), 0.0);
        assert!(run.figure("/heap/unknown_bytes") >= 200_000.0);
        assert!(run.model().notes.iter().all(|it| it.0 != "peak"));
    }
}

#[test]
fn a_program_that_the_library_cannot_see_is_named() {
    let workdir = Workdir::with(&["allocating-static", "allocating-jemalloc-static"]);
    let script = "#!/bin/sh\ncd ${0%/*}; for each in ./alloc*; do $each after; done";
    fs::write(workdir.path("script"), script).unwrap();
    let run = exactly(&["sh", &workdir.path("script")]);
    assert!(
        run.stderr()
            .contains("allocations are missing for allocating-jema, allocating-stat,")
    );
}

#[test]
fn what_cannot_be_recorded_is_refused() {
    assert!(refusal(&["record", "--heap", "--cgroup", "/sys/fs/cgroup"], 1).contains("cgroup"));
    assert!(refusal(&["record", "--heap", "--heap-interval", "2GiB", "true"], 1).contains("1GiB"));
    let run = Run::of(&["record", "--heap", "--", &program("timed-go")]);
    assert_eq!(run.summary["heap"]["other_heaps"][0], "go");
}

#[test]
fn the_peak_shows_what_was_live_in_reports_and_in_a_browser() {
    let run = Run::of(&[
        "record",
        "--heap",
        "-o",
        "out.html",
        "--",
        &program("allocating"),
        "peak",
    ]);
    let peak = run.figure("/heap/peak_seconds");
    let live = |span: &[&str]| {
        let tables = json(&run, &[span, &["--sample-type", "inuse_space"]].concat());
        (
            tables["functions"][0]["name"].clone(),
            tables["whole"]["weight"].as_f64().unwrap(),
        )
    };
    assert_eq!(
        live(&["--to", &peak.to_string()]),
        ("at_peak".into(), run.figure("/heap/peak_bytes"))
    );
    let [from, to] = [0.05, 0.1].map(|it| (peak + it).to_string());
    assert_eq!(live(&["--from", &from, "--to", &to]).0, "at_peak");
    assert_eq!(
        json(&run, &["--from", &from, "--to", &to])["whole"]["weight"],
        0
    );
    assert_eq!(live(&[]).1, run.figure("/heap/unfreed_bytes"));

    let mut page = Browser::start();
    page.open(&fs::read(run.folder.path().join("out.html")).unwrap());
    assert!(
        page.text("peak").starts_with("Peak: 8"),
        "{}",
        page.text("peak")
    );
    page.press(&["2"]);
    page.follow("#peak", "Peak");
    assert_eq!(page.texts("#list td.name")[0], "at_peak");
    let later = (peak + 0.3) / run.figure("/seconds");
    page.drag([later - 0.05, later], false);
    assert!(!page.texts("#list td.name").contains(&"at_peak".into()));
}

/// The blocks and bytes of `total heap usage`, then those `in use at exit`.
fn by_valgrind(command: &[&str]) -> [u64; 4] {
    let mut valgrind = Command::new("valgrind");
    valgrind.args([
        "--run-libc-freeres=no",
        "--run-cxx-freeres=no",
        "--undef-value-errors=no",
    ]);
    let said = String::from_utf8(valgrind.args(command).output().unwrap().stderr).unwrap();
    let numbers = |start: &str| {
        let line = said
            .split(start)
            .nth(1)
            .unwrap()
            .lines()
            .next()
            .unwrap()
            .replace(',', "");
        Vec::from_iter(line.split(' ').filter_map(|it| it.parse::<u64>().ok()))
    };
    let (total, left) = (numbers("total heap usage:"), numbers("in use at exit:"));
    [total[0], total[2], left[1], left[0]]
}

#[test]
fn totals_agree_with_valgrind() {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../../Cargo.lock");
    for command in [
        &["xz", "-6", "-T1", "-c", source][..],
        &["jq", "-R", "[splits(\" \")]", source],
    ] {
        let run = exactly(command);
        for (kind, truth) in TYPES.into_iter().zip(by_valgrind(command)) {
            let found = run.weighed_by(kind).total();
            assert!(
                found.abs_diff(truth) * 1000 <= truth,
                "{kind} of {command:?}: {found}, not {truth}"
            );
        }
    }
}
