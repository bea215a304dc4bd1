//! `report` on real recordings: ours, and perf's.

use std::fs;

use crate::harness::{Run, Stacks, Workdir, program, rootward};

const PERF: &str = "perf record -q -N --no-bpf-event -e cpu-clock -F 999";

fn report(arguments: &[&str]) -> String {
    let output = rootward().arg("report").args(arguments).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

fn profile_of(run: &Run) -> String {
    format!("{}/out.pb.gz", run.folder.path().display())
}

#[test]
fn perfs_call_chains_are_named_and_counted_as_perf_does() {
    let workdir = Workdir::with(&["shares-1"]);
    let work = "sh -c './shares-1 0.1 0.05; head -c 1G /dev/zero >/dev/null'";
    for how in [
        "-o perf.data",
        "--buildid-mmap -z -o perf.data",
        "--buildid-mmap -o - >perf.data",
    ] {
        workdir.run(&format!(
            "rm -f perf.data; {PERF} -g {how} -- {work}
             perf script -F comm,ip,sym --hide-call-graph -i perf.data >leaves"
        ));
        let stacks = Stacks::parse(&report(&[&workdir.path("perf.data"), "-o", "-"]));
        let leaves = fs::read_to_string(workdir.path("leaves")).unwrap();
        assert_eq!(stacks.total(), leaves.lines().count() as u64, "{how}");
        for (thread, function, shown) in [
            ("shares-1", "parse", "parse"),
            ("shares-1", "render", "render"),
            ("head", "read_zero", "read_zero_[k]"),
        ] {
            let is_wanted = |line: &&str| {
                line.trim_start().starts_with(thread) && line.ends_with(&format!(" {function}"))
            };
            let ours = stacks.filter(|stack| stack[0] == thread && stack[stack.len() - 1] == shown);
            assert_eq!(
                ours.total(),
                leaves.lines().filter(is_wanted).count() as u64,
                "{how}: {function}"
            );
        }
        let has_no_caller = stacks.filter(|stack| {
            let mut user = stack[1..].iter().filter(|name| !name.ends_with("_[k]"));
            user.next().is_some_and(|root| !root.starts_with('[')) && user.next().is_none()
        });
        assert_eq!(has_no_caller.total(), 0, "{how}");
        let (parse, in_kernel) = (stacks.with("parse"), stacks.with("vfs_read_[k]"));
        assert!(
            parse.total() > 30 && parse.share(&parse.with("main")) > 0.9,
            "{parse}"
        );
        assert!(in_kernel.total() > 0, "{stacks}");
    }
}

#[test]
fn perfs_samples_say_why_they_lack_callers_and_take_no_names_from_a_new_build() {
    let workdir = Workdir::with(&["shares-1", "shares-2"]);
    let folded = || Stacks::parse(&report(&[&workdir.path("perf.data"), "-o", "-"]));
    for (how, marker) in [
        (
            "--call-graph dwarf,64",
            "[incomplete: perf's stack copies are not walked]",
        ),
        ("--no-buildid", "[incomplete: recorded without -g]"),
    ] {
        workdir.run(&format!("{PERF} {how} -o perf.data ./shares-1 0.05 0"));
        let parse = folded().with("parse");
        assert!(
            parse.total() > 10 && parse.share(&parse.with(marker)) == 1.0,
            "{how}"
        );
    }
    workdir.run("sleep 0.02; cat shares-2 >shares-1");
    assert_eq!(
        folded().with("parse").total() + folded().with("render").total(),
        0
    );
}

#[test]
fn a_comparison_of_two_builds_finds_the_function_that_grew() {
    let base = Run::of(&["record", "--", &program("shares-1"), "0.1", "0.3"]);
    let new = Run::of(&["record", "--", &program("shares-2"), "0.6", "0.2"]);
    let table = report(&[
        &profile_of(&new),
        "--diff",
        &profile_of(&base),
        "--sort",
        "total",
        "-n",
        "0",
    ]);
    for (function, expected) in [("parse", 50.0), ("render", -50.0), ("main", 0.0)] {
        let row = table
            .lines()
            .find(|line| line.ends_with(&format!(" {function}  (shares-2)")));
        let change = row.expect(&table).split_whitespace().nth(3).unwrap();
        let change: f64 = change.trim_matches(['~', '%']).parse().unwrap();
        assert!((change - expected).abs() < 15.0, "{table}");
    }
    assert!(!table.contains("(shares-1)"), "{table}");
}

#[test]
fn the_waits_of_a_recording_are_listed_with_their_wakers() {
    let run = Run::of(&["record", "--wakers", "--", "sh", "-c", "sleep 0.2 | cat"]);
    let printed = report(&[&profile_of(&run), "--waits", "--thread", "sleep", "-n", "1"]);
    let lines = Vec::from_iter(
        printed
            .lines()
            .skip_while(|line| !line.ends_with("Waits"))
            .map(str::trim),
    );
    assert!(
        lines[1].ends_with("ms  sleep, once") && lines[2].contains("nanosleep <"),
        "{printed}"
    );
    assert_eq!(lines[3], "woken by [timer]");
}
