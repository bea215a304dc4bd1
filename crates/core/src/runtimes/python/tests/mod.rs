//! CPython's frames, against what the interpreter itself says and against py-spy.

mod heap;
mod loading;
mod peers;

use std::io::Write;
use std::process::{Command, Stdio};

use rootward::{Format, Interpreter, Recorder, Target};

use crate::harness::{
    Background, Loaded, MAIN, RECORDING, Run, Running, Stacks, Workdir, assert_forgeries_cut,
    function, program, script, wait_until,
};
use crate::skid::{judge, step_through};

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
    threads_and_tasks_have_their_names,
    a_script_that_lives_50_ms_is_exact,
    waits_show_which_line_woke_which_also_in_a_container,
    names_outlast_the_cuts_of_a_recording
);

fn installed(version: &str) -> String {
    crate::harness::installed(&format!("python{version}/bin/python3"))
}

/// Runs `rootward WORDS -- PYTHON SCRIPT ARGUMENTS`.
fn run(words: &str, python: &str, words_of_script: &str, cache: &Workdir) -> Run {
    eprintln!("{python} {words_of_script}");
    Run::with(&Vec::from_iter(words.split(' ')), |command| {
        command.args(["--", python, "-BS"]);
        let mut words = words_of_script.split(' ');
        command
            .arg(script("python", words.next().unwrap()))
            .args(words);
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

#[test]
fn other_pythons_that_start_again_lend_no_names_to_new_code() {
    // Under another name, the interpreter is like any program that has linked Python in.
    let workdir = Workdir::with(&[]);
    std::fs::copy(installed("3.13"), workdir.path("host")).unwrap();
    let preload = format!("LD_PRELOAD={}", program("python-restarts.so"));
    let words = ["record", "--", "env", &preload, &workdir.path("host")];
    let home = format!("{TOOLS}/python3.13");
    let stacks = Run::with(&words, |command| _ = command.env("PYTHONHOME", home)).stacks;
    for (name, other) in [("red", "tan"), ("tan", "red")] {
        let under = stacks.with(&format!("under_{name}"));
        let [own, others] = [name, other].map(|it| under.in_order(&[&format!("{it} (")]).total());
        assert!(own > 20 && others == 0, "{under}");
    }
}

#[test]
fn an_unprivileged_user_gets_exact_chains() {
    let script = "import time
def work():
    for turn in range(3000): turn * turn
def left(): work()
def right(): sorted([0], key=lambda _: work())
end = time.process_time() + 4
while time.process_time() < end: left(); right()";
    let stacks = crate::harness::record_unprivileged(&[DEBIAN, "-BS", "-c", script]).stacks;
    stacks.assert_whole(0.99);
    let working = under(&stacks, "work");
    assert!(stacks.share(&working) > 0.5, "{stacks}");
    let wrong = working.filter(|frames| {
        let names = Vec::from_iter(python_frames(frames).into_iter().map(function));
        names != ["<module>", "left", "work"]
            && names != ["<module>", "right", "right.<locals>.<lambda>", "work"]
    });
    assert_eq!(wrong.total(), 0, "{wrong}");
}

fn threads_and_tasks_have_their_names(pythons: &[String]) {
    let cache = Workdir::with(&[]);
    for python in pythons {
        let run = run("record", python, "owners.py", &cache);
        run.assert_label("in_plain", "thread", "plain");
        run.assert_label("in_named", "task", "fetch");
        run.assert_label("in_numbered", "task", "Task-2");
        let worker = run.stacks.with("a worker with a long name, é");
        assert!(worker.total() > 50, "{}", run.stacks);
        let in_loop = |frame: &String| frame.contains("_run (asyncio/events.py:");
        let packaged = run.stacks.filter(|frames| frames.iter().any(in_loop));
        assert!(packaged.total() > 100, "{}", run.stacks);
    }
}

fn chains_are_exact(pythons: &[String]) {
    let cache = Workdir::with(&[]);
    for python in pythons {
        let script = "chains.py sort=0.2 deep=0.15 threads=0.15 reuse=0.2 snapshot=0.15 nested=0.1";
        let run = run("record --native", python, script, &cache);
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
        let counting = counting.filter(|frames| frames.iter().all(|it| function(it) != "tell"));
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

        let nested = run.stacks.with("inside (<string>:4)_[j]");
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
        let folder = script("python", "");
        let copy = format!("cp {folder}waits.py {index}.py; export PYTHONPATH={folder}");
        workdir.start(&format!("{copy}; echo ready; {command} -BS {index}.py"))
    }));
    let outputs = Vec::from_iter(targets.iter_mut().map(until_done));

    let pids = Vec::from_iter(targets.iter().map(Running::pid)).join(",");
    let words = ["record", "--wakers", "-p", &pids];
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

fn names_outlast_the_cuts_of_a_recording(pythons: &[String]) {
    let mut command = Command::new(&pythons[0]);
    command.args(["-BS", &script("python", "chains.py"), "sort=100"]);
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
fn an_unknown_version_has_native_frames_and_a_message() {
    let run = Run::of(&["record", "--", &program("python-future")]);
    run.stacks.assert_chain(&format!("{MAIN};{EVALUATOR}"));
    let said = run.stderr();
    assert!(said.contains("has native frames only: it is Python 3.99"));
    assert!(
        said.contains("but a language's own frames are missing") && !said.contains("are whole")
    );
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

#[test]
fn forged_python_frames_and_code_objects_are_cut_or_bounded() {
    let script = &script("python", "forged.py");
    let target = Loaded::start(&["/usr/bin/python3", script, "0.1"]);
    let run = target.record(&["record"]);
    // Before `spin`, nothing is forged yet. After a circle, one sample there can stand for many.
    let forged = run.stacks.under("spin");
    assert_forgeries_cut(&forged, &["circle", "wild_caller", "wild_code"]);
    assert!(run.figure("/cpu_seconds") > 0.85 * 5.0 * 0.1);
    assert!(run.frames(|frame| frame.name.len() > 4096).is_empty());
}

#[test]
fn a_precise_leaf_in_python_finds_its_stack() {
    let script = &script("python", "stepped.py");
    let recorder = Recorder::new().native(true);
    let observers = step_through(&recorder, "30000", &["/usr/bin/python3", "-ISB", script]);
    let (right, wrong, moved) = judge(&observers, 5, false);
    assert!(right > 0.95 && wrong < 0.02 && moved > 30);
}

#[test]
fn plumbing_is_left_out_and_work_stays() {
    let cache = Workdir::with(&[]);
    let run = run("record", DEBIAN, "chains.py sort=0.3", &cache);
    // From the generator's caller on, only C code with no names relays the calls.
    let [module, sort, sorter, key, produce, squeeze] = &told(&run.stdout(), "sort")[..] else {
        panic!("{}", run.stdout());
    };
    let chain = format!(
        "_start;...;{module};{sort};{sorter};...;{key};...;{produce};{squeeze};...;deflate"
    );
    run.stacks.assert_chain(&chain);
    let is_plumbing = |it: &String| it.contains("Vectorcall") || it.starts_with("_PyEval_");
    let inside = run.stacks.with(module);
    assert_eq!(
        inside
            .filter(|frames| frames.iter().any(is_plumbing))
            .total(),
        0,
        "{inside}"
    );
    let callers = run.stacks.with(squeeze).0.into_iter();
    let callers = callers
        .map(|(frames, _)| Vec::from_iter(frames.into_iter().take_while(|it| it != squeeze)));
    let callers = std::collections::BTreeSet::from_iter(callers);
    assert_eq!(callers.len(), 1, "{callers:#?}");
    assert!(
        callers
            .iter()
            .flatten()
            .all(|it| !it.starts_with("python3.11+")),
        "{callers:#?}"
    );
}

#[test]
fn the_trampolines_of_other_pythons_are_stepped_over() {
    let cache = Workdir::with(&[]);
    for python in ["3.12", "3.13", "3.14"].map(installed) {
        let chains = script("python", "chains.py");
        let words = [
            "record", "--native", "--", &python, "-BS", "-X", "perf", &chains, "sort=0.3",
        ];
        let run = Run::with(&words, |command| {
            command.env("ROOTWARD_CACHE_DIR", cache.path("cache"));
        });
        let in_zlib = run.stacks.with("deflate");
        assert_exact(&in_zlib, &told(&run.stdout(), "sort"), 100);
        assert_eq!(in_zlib.with("[perf trampoline]").total(), in_zlib.total());
        assert!(run.figure("/finished/in_bpf") > 0.8 * run.figure("/events"));
    }
}

#[test]
fn every_snapshot_is_finished_where_bpf_takes_no_step() {
    let words = [
        "record",
        "--",
        DEBIAN,
        "-BS",
        &script("python", "chains.py"),
        "sort=0.4",
    ];
    let run = Run::forcing("snapshots", &words);
    assert_exact(
        &run.stacks.with("deflate"),
        &told(&run.stdout(), "sort"),
        100,
    );
}

#[cfg(runtime = "go")]
#[test]
fn python_that_go_calls_for_python_is_whole() {
    let words = format!("through_go.py {}", program("relay-go.so"));
    let run = run(
        "record --runtime auto,go",
        DEBIAN,
        &words,
        &Workdir::with(&[]),
    );
    let [module, outside, inside] = &told(&run.stdout(), "inside")[..] else {
        panic!("{}", run.stdout());
    };
    let go = "Relay;crosscall2;...;main.inGo;...;runtime.asmcgocall;...;call_back";
    let chain = format!("_start;...;{module};{outside};...;{go};...;{inside};...;deflate");
    run.stacks.assert_chain(&chain);
}
