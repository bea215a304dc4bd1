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
            "--call-graph dwarf,8",
            "[incomplete: stack goes beyond perf's copy]",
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
fn perfs_copy_is_walked_to_its_last_word_wherever_in_a_page_that_is() {
    let workdir = Workdir::with(&["recursion"]);
    let frames_within = |bytes: usize| {
        let how = format!("--call-graph dwarf,{bytes}");
        workdir.run(&format!("{PERF} {how} -o perf.data ./recursion 200 0.05"));
        let stacks = Stacks::parse(&report(&[&workdir.path("perf.data"), "-o", "-"]));
        let in_bottom = stacks.filter(|frames| frames.last().unwrap() == "bottom");
        in_bottom.0.iter().map(|it| it.0.len()).max().unwrap()
    };
    // Each link's frame takes 16 bytes.
    let fewest = frames_within(256);
    for more in [1, 10, 100] {
        assert_eq!(frames_within(256 + 16 * more), fewest + more);
    }
}

/// For each sample of a perf.data, the functions in user space by `perf script`, root first.
fn by_perf_script(path: &str) -> Stacks {
    let mut script = std::process::Command::new("perf");
    script.args([
        "script",
        "-i",
        path,
        "--no-inline",
        "--no-demangle",
        "--max-stack=1000",
        "-F",
        "comm,ip,sym",
    ]);
    let printed = String::from_utf8(script.output().unwrap().stdout).unwrap();
    let folded = printed.split_terminator("\n\n").map(|sample| {
        let (thread, frames) = sample
            .trim()
            .split_once('\n')
            .unwrap_or((sample.trim(), ""));
        let names = frames
            .lines()
            .rev()
            .filter_map(|it| it.split_whitespace().nth(1));
        format!("{};{} 1\n", thread.trim(), Vec::from_iter(names).join(";"))
    });
    Stacks::parse(&String::from_iter(folded))
}

#[test]
fn stack_copies_agree_with_perf_script_and_are_whole_more_often() {
    let workdir = Workdir::with(&["musl-work", "shares-1"]);
    let both = "sh -c './shares-1 0.2 0.1; ./musl-work'";
    workdir.run(&format!(
        "perf record -N -e cpu-clock:u -F 299 --call-graph dwarf,65528 -o perf.data {both}"
    ));
    let (path, is_ours) = (workdir.path("perf.data"), |it: &[String]| it[0] != "sh");
    let theirs = by_perf_script(&path).filter(is_ours);
    // A binary that is elsewhere is found by its build ID.
    workdir.run("mkdir elsewhere; mv shares-1 elsewhere");
    let found = ["--debug-dir", &workdir.path("elsewhere")];
    let ours = Stacks::parse(&report(&[&path, "-o", "-", found[0], found[1]])).filter(is_ours);
    assert_eq!(ours.total(), theirs.total());

    // The two choose differently among a function's aliases, so the depth stands for libraries'.
    // Above `main`, perf gets lost in some layouts of memory.
    let shapes = |stacks: &Stacks| {
        let mut counts = std::collections::BTreeMap::new();
        for (frames, count) in &stacks.with("main").0 {
            let real = Vec::from_iter(
                frames
                    .iter()
                    .skip_while(|it| *it != "main")
                    .filter(|it| !it.ends_with("_[i]")),
            );
            let own = ["parse", "render", "main", "format", "snprintf"];
            let places = own.map(|name| real.iter().position(|it| *it == name));
            *counts.entry((real.len(), places)).or_insert(0) += count;
        }
        counts
    };
    // In those it leaves the C library by frame pointers too, and so skips what `main` has called.
    let has_work = |it: &[String]| it.iter().any(|it| it == "parse" || it == "render");
    let credible = theirs.filter(|it| it[0] != "shares-1" || has_work(it));
    let (our_shapes, their_shapes) = (shapes(&ours), shapes(&credible));
    for (shape, count) in &their_shapes {
        assert!(
            our_shapes.get(shape) >= Some(count),
            "{shape:?}\n{ours}\n{theirs}"
        );
    }
    let [we, they] = [our_shapes, their_shapes].map(|it| it.values().sum::<u64>());
    assert!(
        they > 50 && we > they + 50,
        "{we} and {they}:\n{ours}\n{theirs}"
    );

    let lost = Stacks::parse(&report(&[&path, "-o", "-"]));
    assert!(
        lost.with("[incomplete: file unavailable]").total() > 50,
        "{lost}"
    );
}

#[test]
fn generated_code_in_a_perf_data_is_named_from_the_map_beside_it() {
    let workdir = Workdir::with(&[]);
    let script = "function spin(n) { let s = 0; while (n--) s = (s + n) | 0; return s }
        for (const end = Date.now() + 500; Date.now() < end;) spin(1e5)";
    std::fs::write(workdir.path("spin.js"), script).unwrap();
    // A map has no name for a function that has been inlined.
    workdir.run(
        "perf record -N -e cpu-clock:u -F 299 --call-graph dwarf,16384 -o perf.data \
         sh -c 'echo $$ >pid; exec node --perf-basic-prof --no-turbo-inlining spin.js'
         mv /tmp/perf-$(cat pid).map .",
    );
    let stacks = Stacks::parse(&report(&[&workdir.path("perf.data"), "-o", "-"]));
    let spinning = stacks.filter(|frames| frames.iter().any(|it| it.contains("spin ")));
    assert!(spinning.total() > 30, "{stacks}");
    spinning.assert_whole(0.9);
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
