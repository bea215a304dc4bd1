//! `trace` with several probes, expressions and latency.

use rootward_profile::Label;

use crate::harness::{MAIN, Run, program, rootward};
use crate::times::json;

/// `@` in a word stands for the program's path.
fn trace(name: &str, words: &[&str]) -> Run {
    let path = program(name);
    let words = Vec::from_iter(words.iter().map(|it| it.replace('@', &path)));
    let words = words.iter().map(String::as_str);
    Run::of(&Vec::from_iter(
        ["trace"].into_iter().chain(words).chain(["--", &path]),
    ))
}

/// Each value of a label with its number of hits, in order of the values' text.
fn hits_by(run: &Run, key: &str) -> String {
    let mut rows = run.model().label_rows(key, 0);
    rows.sort();
    let rows = rows
        .iter()
        .map(|(value, sums)| format!("{}={}", value.rsplit(':').next().unwrap(), sums[0]));
    Vec::from_iter(rows).join(" ")
}

#[test]
fn writes_weigh_the_bytes_asked_for() {
    let probe = "tracepoint:syscalls:sys_enter_write";
    let run = trace("arguments", &[probe, "--weight", "args.count"]);
    let sums = ["write_large", "write_small"].map(|it| run.stacks.with(it).total());
    assert_eq!(sums, [210_000, 5050]);
    assert_eq!(run.stacks.total(), 215_050 + run.output.stdout.len() as u64);
    let run = trace(
        "arguments",
        &[
            probe,
            "--where",
            "args.fd != 1 && arg2 > 90",
            "--weight",
            "retval",
        ],
    );
    assert_eq!((run.stacks.total(), run.by_count().total()), (210_955, 13));
}

#[test]
fn expressions_mean_what_they_do_in_c() {
    let printed = std::process::Command::new(program("arguments"))
        .output()
        .unwrap()
        .stdout;
    for line in String::from_utf8(printed).unwrap().lines() {
        let (count, expression) = line.split_once(' ').unwrap();
        let run = trace("arguments", &["uprobe:@:pair", "--where", expression]);
        assert_eq!(run.stacks.total().to_string(), count, "{expression}");
    }
}

#[test]
fn values_have_their_names_widths_and_signs() {
    let run = trace(
        "arguments",
        &[
            "uprobe:@:pair",
            "--where",
            "args.small < -97",
            "--by",
            "args.wide",
        ],
    );
    assert_eq!(hits_by(&run, "args.wide"), "59316=1 61877=1 64464=1");
    let run = trace(
        "arguments-stripped",
        &[
            "uprobe:@:look_up",
            "--where",
            "retval < 0",
            "--by",
            "retval",
        ],
    );
    assert_eq!(hits_by(&run, "retval"), "-2=2");
    let run = trace(
        "arguments",
        &[
            "usdt:@:shop:sale",
            "--where",
            "arg0 < -98 && arg1 >= 0 && str(arg2) == 'text'",
            "--by",
            "arg0",
        ],
    );
    assert_eq!(hits_by(&run, "arg0"), "-100=1 -99=1");
}

#[test]
fn parameters_are_read_where_the_compiler_put_them() {
    for name in ["rearranged", "rearranged-dwarf4"] {
        let run = trace(
            name,
            &["uprobe:@:drops", "uprobe:@:returns", "--by", "args.first"],
        );
        assert_eq!(hits_by(&run, "args.first"), "22=2 5=1");
    }
    let (path, by) = (program("rearranged"), "--by=args.unused");
    let (mut command, _folder) =
        Run::prepare(&["trace", &format!("uprobe:{path}:drops"), by, "--", &path]);
    let error = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(error.contains(":drops has been optimised away"), "{error}");
}

#[test]
fn strings_are_read_even_from_absent_pages() {
    let run = trace("arguments", &["uprobe:@:look_*", "--by", "str(arg0)"]);
    assert_eq!(hits_by(&run, "str(arg0)"), "missing=2 there=1 un=1");
    assert_eq!(hits_by(&run, Label::PROBE), "look_away=1 look_up=3");
    let by = "str(args.filename, 3)";
    let run = trace(
        "arguments",
        &[
            "tracepoint:syscalls:sys_enter_openat",
            "--by",
            by,
            "--where",
            "comm == \"arguments\"",
        ],
    );
    assert!(hits_by(&run, by).contains("/de=1") && hits_by(&run, by).contains("/no=1"));
}

#[test]
fn probes_of_every_kind_count_together() {
    let probes = [
        "uprobe:@:write_*",
        "uprobe:@:write_large",
        "usdt:@:shop:*",
        "t:syscalls:sys_e*_write",
        "t:sched:sched_process_e?e?",
        "t:sched:sched_process_exit",
    ];
    let run = trace("arguments", &probes);
    let expected =
        "sched_process_exec=1 sched_process_exit=1 sys_enter_write=106 sys_exit_write=106";
    let found = hits_by(&run, Label::PROBE);
    for each in format!("{expected} write_large=1 write_small=1 refund=200 sale=200").split(' ') {
        assert!(
            found.split(' ').any(|it| it == each),
            "{each} is not in {found}"
        );
    }
    assert_eq!(run.stacks.total(), 616);
    assert!(
        !run.stacks.to_string().contains("perf_trace"),
        "{}",
        run.stacks
    );
    assert_eq!(json(&run, &["--by", "probe"])["labels"][0]["weight"], 200);

    let run = trace(
        "arguments",
        &[
            "t:sched:sched_process_exec",
            "--by",
            "args.filename",
            "--where",
            "args.pid == tid",
        ],
    );
    assert_eq!(hits_by(&run, "args.filename"), program("arguments") + "=1");
}

#[test]
fn a_wrong_expression_is_pointed_at_and_the_fields_are_listed() {
    let pair = format!("uprobe:{}:pair", program("arguments"));
    for (probe, options, cause) in [
        (
            "t:syscalls:sys_enter_write",
            ["--where", "1 < args.cuont"],
            "did you mean args.count? It has args.fd, args.buf, args.count, arg0",
        ),
        (
            "t:sched:sched_switch",
            ["--by", "next_pid"],
            "args.prev_comm, args.prev_pid",
        ),
        (&pair, ["--weight", "args.between"], "is no integer"),
        (&pair, ["--where", "arg0 >"], "--where: expected a value"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let output = rootward()
            .args(["trace", probe])
            .args(options)
            .arg("true")
            .current_dir(&folder)
            .output()
            .unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(1) && said.contains(cause),
            "{said}"
        );
        assert!(
            said.contains(&format!("\n    {}\n", options[1])) && said.ends_with("^\n"),
            "{said}"
        );
    }
}

/// The one call that is left must have this stack, and take at least 30 ms.
#[track_caller]
fn assert_only_slow(run: &Run, chain: &str) {
    assert_eq!(
        run.by_count().judge_chain(chain).0.total(),
        1,
        "{}",
        run.stacks
    );
    assert_eq!(run.by_count().total(), 1, "{}", run.stacks);
    assert!((30_000.0..1e6 * run.figure("/seconds")).contains(&(run.stacks.total() as f64)));
}

fn assert_slow_caller_found(name: &str) {
    let run = trace(name, &["uprobe:@:handle", "--latency", "--slower", "25ms"]);
    assert_only_slow(&run, &format!("{MAIN};slow_caller;handle"));
    assert_eq!(run.figure("/unreturned_calls"), 5.0);
}

#[test]
fn the_slow_caller_is_found_despite_longjmp() {
    assert_slow_caller_found("timed-c");
}

#[test]
fn the_slow_caller_is_found_despite_exceptions() {
    assert_slow_caller_found("timed-cxx");
}

#[test]
fn each_stack_has_a_histogram_of_its_calls() {
    let run = trace(
        "timed-cxx",
        &["uprobe:@:handle", "uprobe:@:nest", "--latency"],
    );
    let stacks = json(&run, &[])["stacks"].as_array().unwrap().clone();
    let calls = |functions: &[&str]| {
        let row = stacks.iter().find(|it| {
            it["functions"]
                .as_array()
                .unwrap()
                .starts_with(&Vec::from_iter(functions.iter().map(|&it| it.into())))
        });
        let buckets = row.unwrap()["histogram"].as_array().unwrap().iter();
        (
            buckets.map(|it| it["calls"].as_u64().unwrap()).sum::<u64>(),
            row.unwrap()["weight"].as_u64().unwrap(),
        )
    };
    assert_eq!(calls(&["handle", "fast_caller"]).0, 2000);
    let (outer, inner) = (calls(&["nest", "main"]), calls(&["nest", "nest", "main"]));
    assert!(outer.0 == 1 && inner.0 == 1 && outer.1 >= inner.1 + 30_000_000);
    assert_eq!(run.by_count().total(), 2006);
    assert!(run.stderr().contains("ms        1  ##"), "{}", run.stderr());
}

#[test]
fn the_slow_caller_is_found_in_go() {
    let run = trace(
        "timed-go",
        &[
            "uprobe:@:main.handle",
            "--slower",
            "250ms",
            "--by",
            "retval",
        ],
    );
    assert_only_slow(
        &run,
        "runtime.goexit;runtime.main;main.main;main.slowCaller;main.handle",
    );
    assert_eq!(
        (run.stdout(), hits_by(&run, "retval")),
        ("-300\n".into(), "-300=1".into())
    );
    assert_eq!(run.figure("/unreturned_calls"), 4.0);
    let run = trace(
        "timed-go",
        &[
            "uprobe:@:main.handle",
            "--latency",
            "--where",
            "args.depth >= 50 && arg0 == 0",
        ],
    );
    assert_eq!(run.by_count().total(), 200);
}

#[test]
fn the_slow_caller_of_a_system_call_is_found() {
    let run = trace(
        "timed-c",
        &[
            "tracepoint:syscalls:sys_enter_clock_nanosleep",
            "--slower",
            "29ms",
        ],
    );
    let calls = run.by_count();
    assert_eq!(
        ["slow_caller", "nest"].map(|it| calls.with(it).total()),
        [1, 1],
        "{calls}"
    );
    assert!(
        calls.total() < 7 && run.stacks.with("slow_caller").total() >= 30_000,
        "{}",
        run.stacks
    );
}

#[test]
fn a_kernel_function_is_timed_and_its_values_are_read() {
    if !std::path::Path::new("/sys/bus/event_source/devices/kprobe").exists() {
        let said = crate::harness::refusal(&["trace", "kprobe:vfs_write", "--latency", "true"], 1);
        return assert!(said.contains("no kprobes"), "{said}");
    }
    for (path, probe) in [("", "kprobe:vfs_writ?"), ("fentry", "kprobe:vfs_write")] {
        let words = [
            "trace",
            probe,
            "--latency",
            "--where",
            "args.count > 99 && retval == arg2",
            "--by",
            "retval",
            "--",
            &program("arguments"),
        ];
        let run = Run::forcing(path, &words);
        assert!(
            hits_by(&run, "retval").contains("100=1 70000=3"),
            "{}",
            run.stderr()
        );
        let large = run
            .by_count()
            .with("write_large")
            .filter(|it| it.ends_with(&["ksys_write_[k]".into(), "vfs_write_[k]".into()]));
        assert_eq!(large.total(), 3, "{}", run.stacks);
    }
}
