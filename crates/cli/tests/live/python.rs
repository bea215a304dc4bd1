//! CPython's frames, against what the interpreter itself says and against py-spy.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use rootward::{Format, Interpreter, Recorder, Target};

use crate::harness::{
    Background, MAIN, RECORDING, Run, Running, Stacks, Workdir, program, wait_until,
};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/python");
const TOOLS: &str = "/opt/rootward-dev";
/// Static and stripped.
const DEBIAN: &str = "/usr/bin/python3";
const EVALUATOR: &str = "_PyEval_EvalFrameDefault";

/// Declares each function as two tests: of Debian's interpreters, and of those from conda-forge.
/// `scripts/check` knows the latter by the name of their module.
macro_rules! in_every_version {
    ($($test:ident),*) => {
        mod debian {
            $(#[test]
            fn $test() {
                super::$test(&[super::DEBIAN.into(), super::program("python-shared")]);
            })*
        }
        mod other_pythons {
            $(#[test]
            fn $test() {
                super::$test(&["3.13", "3.10", "3.12", "3.14", "3.14t"].map(super::installed));
            })*
        }
    };
}

in_every_version!(
    chains_are_exact,
    a_script_that_lives_50_ms_is_exact,
    waits_show_which_line_woke_which_also_in_a_container,
    names_outlast_the_cuts_of_a_recording
);

fn installed(version: &str) -> String {
    let python = format!("{TOOLS}/python{version}/bin/python3");
    let advice = "install micromamba, and run scripts/setup --tests";
    assert!(Path::new(&python).exists(), "no {python}: {advice}");
    python
}

/// Runs `rootward WORDS --runtime python -- PYTHON SCRIPT ARGUMENTS`.
fn run(words: &str, python: &str, script: &str, cache: &Workdir) -> Run {
    eprintln!("{python} {script}");
    Run::with(&Vec::from_iter(words.split(' ')), |command| {
        command.args(["--runtime", "python", "--", python, "-BS"]);
        let mut script = script.split(' ');
        command
            .arg(format!("{SCRIPTS}/{}", script.next().unwrap()))
            .args(script);
        command.env("ODD_CALL", program("odd-call.so"));
        command.env("ROOTWARD_CACHE_DIR", cache.path("cache"));
    })
}

/// The Python frames that a script told of under this name, root first.
fn told(output: &str, part: &str) -> Vec<String> {
    let mut lines = output.lines().filter_map(|line| line.split_once(' '));
    let (_, frames) = lines.find(|(name, _)| *name == part).expect(output);
    frames.split(';').map(str::to_owned).collect()
}

fn python_frames(frames: &[String]) -> Vec<&str> {
    let names = frames.iter().map(String::as_str);
    names.filter(|frame| frame.ends_with("_[j]")).collect()
}

fn function(frame: &str) -> &str {
    frame.split(" (").next().unwrap()
}

fn under(stacks: &Stacks, name: &str) -> Stacks {
    stacks.filter(|frames| frames.iter().any(|frame| function(frame).ends_with(name)))
}

/// Demands that 99% of the stacks are whole, and have these Python frames in every evaluator's place.
#[track_caller]
fn assert_exact(stacks: &Stacks, chain: &[String], least_weight: u64) {
    let is_exact = |frames: &[String]| {
        python_frames(frames) == chain
            && !frames[1].starts_with("[incomplete")
            && !frames
                .iter()
                .any(|frame| frame.starts_with(EVALUATOR) && !frame.ends_with("_[i]"))
    };
    assert!(
        stacks.total() >= least_weight,
        "too few stacks for {chain:?}:\n{stacks}"
    );
    let others = stacks.filter(|frames| !is_exact(frames));
    let share = stacks.share(&others);
    assert!(
        share <= 0.01,
        "{share} are not {:.900}:\n{others}",
        chain.join(";")
    );
}

fn chains_are_exact(pythons: &[String]) {
    let cache = Workdir::with(&[]);
    for python in pythons {
        let script = "chains.py sort=0.2 deep=0.15 threads=0.15 reuse=0.2 snapshot=0.15 nested=0.1";
        let run = run("record", python, script, &cache);
        let (output, in_zlib) = (run.stdout(), run.stacks.with("deflate"));
        in_zlib.assert_whole(0.99);
        for (part, mark) in [
            ("sort", "produce"),
            ("deep", "descend"),
            ("thread", "innermost"),
            ("snapshot", "called_back"),
        ] {
            assert_exact(&under(&in_zlib, mark), &told(&output, part), 30);
        }
        let counting = under(&run.stacks, "count_down");
        assert_exact(&counting, &told(&output, "count"), 30);

        let [module, sort, sorter, key, produce, squeeze] = &told(&output, "sort")[..] else {
            panic!("{output}");
        };
        // Until 3.11, a call from Python to Python is a call in C too.
        let calls = if python.contains("3.10") {
            ";...;*;"
        } else {
            ";"
        };
        let sorted = if python.starts_with(TOOLS) {
            "builtin_sorted"
        } else {
            "*"
        };
        let start = format!("_start;__libc_start_main;...;{module}");
        under(&in_zlib, "produce").assert_chain(&format!(
            "{start}{calls}{sort}{calls}{sorter};...;{sorted};...;{key};*;...;\
             {produce}{calls}{squeeze};*;...;deflate"
        ));

        let [.., outer, call_out, called_back, _] = &told(&output, "snapshot")[..] else {
            panic!("{output}");
        };
        let copied = in_zlib.with("odd_call");
        copied.assert_chain(&format!(
            "{start}{calls}{outer};...;{sorted};...;{call_out};...;odd_call;...;\
             {called_back};...;deflate"
        ));
        assert!(run.figure("/finished/snapshot") >= copied.total() as f64);

        // While its module is new to BPF, a snapshot cuts the stack where the interpreters meet.
        let nested = run.stacks.with("inside (<string>:4)_[j]");
        let nested = nested.filter(|frames| frames[1] != "[incomplete: runtime not ready]");
        let callers = nested.filter(|frames| {
            let names = python_frames(frames).into_iter().map(function);
            names.eq(["<module>", "nested", "<module>", "inside"])
        });
        assert!(
            callers.total() >= 20 && callers.total() == nested.total(),
            "{nested}"
        );

        let reusing = under(&run.stacks, "reuse");
        for (work, prefix) in [("deflate", "compr_"), ("crc32_z", "crc32_")] {
            let all = reusing.with(work);
            let named = all.filter(|it| python_frames(it).last().unwrap().starts_with(prefix));
            assert!(all.total() >= 10 && named.total() == all.total(), "{all}");
        }
    }
}

#[test]
fn subinterpreters_of_other_pythons_lend_no_names_to_the_next() {
    let (python, cache) = (installed("3.14"), Workdir::with(&[]));
    let stacks = run("record", &python, "chains.py successive=0.02", &cache).stacks;
    for (work, name) in [("builtin_sum", "first"), ("builtin_sorted", "other")] {
        let all = under(&stacks, "successive").with(work);
        let (own, named) = (
            under(&all, name),
            all.filter(|it| {
                matches!(
                    python_frames(it).last().map(|it| function(it)),
                    Some("first" | "other")
                )
            }),
        );
        assert!(own.total() >= 20 && own.total() == named.total(), "{named}");
    }
}

fn a_script_that_lives_50_ms_is_exact(pythons: &[String]) {
    let cache = Workdir::with(&[]);
    for python in pythons {
        let run = run("record -F 2999", python, "chains.py sort=0.035", &cache);
        assert_exact(
            &run.stacks.with("deflate"),
            &told(&run.stdout(), "sort"),
            30,
        );
        run.stacks.assert_whole(0.9);
    }
}

fn waits_show_which_line_woke_which_also_in_a_container(pythons: &[String]) {
    let workdir = Workdir::with(&[]);
    let mut commands = Vec::from_iter(pythons.iter().map(|it| format!("exec {it}")));
    let prefix = pythons[0].strip_suffix("/bin/python3").unwrap();
    workdir.run("mkdir inside");
    commands.push(format!(
        "exec unshare --pid --mount --kill-child sh -ec \
         'mount --bind {prefix} inside; exec \"$0\" \"$@\"' inside/bin/python3"
    ));
    let until_done = |target: &mut Running| {
        let lines = std::iter::repeat_with(|| target.line());
        String::from_iter(lines.take_while(|line| !line.is_empty() && line != "done\n"))
    };
    // Each has its own copy of the script, so that its frames tell it apart.
    let mut targets = Vec::from_iter(commands.iter().enumerate().map(|(index, command)| {
        let copy = format!("cp {SCRIPTS}/waits.py {index}.py; export PYTHONPATH={SCRIPTS}");
        workdir.start(&format!("{copy}; echo ready; {command} -BS {index}.py"))
    }));
    let outputs = Vec::from_iter(targets.iter_mut().map(until_done));

    let pids = Vec::from_iter(targets.iter().map(Running::pid)).join(",");
    let words = ["record", "--wakers", "--runtime", "python", "-p", &pids];
    let recording = Background::until(RECORDING, &words);
    for target in &mut targets {
        writeln!(target.0.stdin.as_mut().unwrap()).unwrap();
        until_done(target);
    }
    let stacks = recording.interrupt().by_count();

    for output in outputs {
        let [idle, sleeper, waker] = ["idle", "sleeper", "waker"].map(|part| told(&output, part));
        assert_exact(&stacks.with(&idle[1]), &idle, 1);
        let woken = stacks.with(&sleeper[0]).with(&waker[2]);
        let (sleepers, wakers) = woken.sides();
        assert_exact(&sleepers, &sleeper, 10);
        assert_exact(&wakers, &waker, 10);
    }
}

#[test]
fn a_walk_waits_for_an_absent_table_of_lines() {
    let run = run(
        "trace uprobe:libc:getppid",
        DEBIAN,
        "absent.py",
        &Workdir::with(&[]),
    );
    let mut chain = told(&run.stdout(), "absent");
    chain.push("<lambda> (absent.py:24)_[j]".into());
    assert_exact(&run.stacks, &chain, 1);
    assert_eq!(run.figure("/finished/deferred"), 1.0);
}

/// Each function's share of the stacks whose innermost Python frame it is, by bare name and file.
fn own_shares(
    stacks: &Stacks,
    innermost: impl Fn(&[String]) -> Option<&str>,
) -> HashMap<String, f64> {
    let mut shares = HashMap::new();
    for (frames, weight) in &stacks.0 {
        let (name, place) = innermost(frames)
            .and_then(|it| it.split_once(" ("))
            .unwrap_or_default();
        let name = name.rsplit('.').next().unwrap();
        let file = place
            .split([':', ')'])
            .next()
            .unwrap()
            .rsplit('/')
            .next()
            .unwrap();
        *shares.entry(format!("{name} {file}")).or_default() +=
            *weight as f64 / stacks.total() as f64;
    }
    shares
}

#[test]
fn the_hottest_functions_of_pygments_agree_with_py_spy() {
    let target = Running::ready(Command::new(DEBIAN).arg(format!("{SCRIPTS}/highlight.py")));
    let (workdir, pid) = (Workdir::with(&[]), target.pid());
    let recording = Background::until(RECORDING, &["record", "--runtime", "python", "-p", &pid]);
    workdir.run(&format!(
        "{TOOLS}/py-spy/bin/py-spy record -r 400 -d 4 -f raw -o spied -p {pid}"
    ));
    let ours = recording.interrupt().stacks;
    let theirs = std::fs::read_to_string(workdir.path("spied")).unwrap();
    let theirs = Stacks::parse(&theirs);
    // The kernel's work of stopping the target for py-spy is no part of the workload.
    let ours = ours.filter(|frames| !frames.last().unwrap().ends_with("_[k]"));
    ours.assert_whole(0.99);

    let rarity = 1.0 / ours.total() as f64 + 1.0 / theirs.total() as f64;
    let ours = own_shares(&ours, |frames| python_frames(frames).pop());
    let theirs = own_shares(&theirs, |frames| frames.last().map(String::as_str));
    for (one, other) in [(&ours, &theirs), (&theirs, &ours)] {
        let mut hottest = Vec::from_iter(one);
        hottest.sort_by(|a, b| b.1.total_cmp(a.1));
        for (name, share) in hottest.into_iter().take(10) {
            let second = other.get(name).copied().unwrap_or(0.0);
            let mean = (share + second) / 2.0;
            let error = (mean * (1.0 - mean) * rarity).sqrt();
            eprintln!("{share:.3} {second:.3} ± {error:.3} {name}");
            assert!((share - second).abs() <= 4.5 * error, "{name}");
        }
    }
}

fn names_outlast_the_cuts_of_a_recording(pythons: &[String]) {
    let mut command = Command::new(&pythons[0]);
    command.args(["-BS", &format!("{SCRIPTS}/chains.py"), "sort=100"]);
    let mut target = Running(command.stdout(Stdio::piped()).spawn().unwrap());
    let chain = told(&target.line(), "sort");
    let recorder = Recorder::new()
        .cache_dir(None)
        .interpreter(Interpreter::Python);
    let mut recording = recorder
        .start(Target::Processes(vec![target.0.id()]))
        .unwrap();
    for _ in 0..4 {
        let before = recording.progress().events;
        wait_until("samples", || recording.progress().events > before + 40);
        let (profile, mut folded) = (recording.cut().unwrap().0, Vec::new());
        profile.write(Format::Folded, &mut folded).unwrap();
        let stacks = Stacks::parse(&String::from_utf8(folded).unwrap());
        assert_exact(&stacks.with("deflate"), &chain, 20);
    }
}

#[test]
fn the_summary_gives_the_flag() {
    let run = Run::of(&[
        "record",
        "--",
        DEBIAN,
        "-c",
        "for _ in range(3_000_000): pass",
    ]);
    assert!(run.stderr().contains("add `--runtime python`"));
    assert!(run.stacks.share(&run.stacks.with(EVALUATOR)) > 0.5);
}

#[test]
fn only_those_who_ask_have_python_verified() {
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
    assert!(verified(&[]) + 1000 < verified(&["--runtime", "python"]));
}

#[test]
fn an_unknown_version_has_native_frames_and_a_message() {
    let run = Run::of(&[
        "record",
        "--runtime",
        "python",
        "--",
        &program("python-future"),
    ]);
    run.stacks.assert_chain(&format!("{MAIN};{EVALUATOR}"));
    let said = run.stderr();
    assert!(said.contains("has native frames only: it is Python 3.99"));
    assert!(!said.contains("add `--runtime"));
}

#[test]
fn a_greenlet_is_whole_at_its_entry() {
    let run = run("record", DEBIAN, "greenlets.py", &Workdir::with(&[]));
    let has = |frames: &[String], name: &str| frames.iter().any(|it| it.starts_with(name));
    let inside = run.stacks.filter(|frames| has(frames, "burn ("));
    assert!(inside.total() > 200);
    inside.assert_whole(0.99);
    let true_ones =
        inside.filter(|frames| frames[1].ends_with("inner_bootstrap") && has(frames, "job ("));
    assert!(inside.share(&true_ones) >= 0.99, "{inside}");
    let strangers = ["starter", "resumer", "<module>", "green_switch"];
    assert_eq!(
        inside
            .filter(|frames| strangers.iter().any(|it| has(frames, it)))
            .total(),
        0
    );
}

#[test]
fn namesakes_are_told_apart_by_their_packages() {
    let run = run("record", DEBIAN, "namesakes.py", &Workdir::with(&[]));
    let table = run.profile().hottest(usize::MAX);
    for package in ["shop", "blog"] {
        let folded = run.stacks.to_string();
        assert!(
            folded.contains(&format!(";work ({package}/__init__.py:")),
            "{folded}"
        );
        for file in ["__init__.py", "views.py"].map(|file| format!("{package}/{file}")) {
            assert!(
                table
                    .iter()
                    .any(|row| row.name == "work" && row.file == file),
                "{file}"
            );
        }
    }
}
