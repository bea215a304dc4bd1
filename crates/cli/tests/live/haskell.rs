//! Programs that GHC compiled, with no profiling build.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;

use rootward_profile::{LabelValue, Profile};

use crate::harness::{MAIN, Run, Stacks, Workdir, in_guest, program};

const LEVELS: [&str; 4] = ["Chain.one", "Chain.two", "Chain.three", "Chain.four"];
/// `five` is a jump to its local loop, which has no symbol.
const CHAIN: &str = "Chain.one;Chain.two;Chain.three;Chain.four;Chain.{local near five}";
const START: &str = "hs_main;...;Chain.repeatUntil;Chain.{thunk near repeatUntil}";

/// Records a build of Chain.hs for about 300 samples.
fn record(options: &[&str], build: &str, shape: &str) -> Run {
    let seconds = if in_guest() { "2" } else { "0.3" };
    Run::of(&[&["record"], options, &["--", build, shape, seconds]].concat())
}

fn builds(name: &str) -> [String; 2] {
    [program(name), program(name) + "-threaded"]
}

#[test]
fn a_chain_is_exact_from_the_start_of_the_process() {
    for build in builds("hs-chain") {
        let run = record(&[], &build, "leaf");
        run.stacks.assert_chain(&format!("{MAIN};{START};{CHAIN}"));
        // In an emulated guest, starting the process takes a good part of the samples.
        let working = run.stacks.with("Chain.repeatUntil");
        let looping = working.with("Chain.{local near five}");
        assert!(working.share(&looping) > 0.9, "{working}");
        run.stacks.assert_whole(0.98);
    }
}

#[test]
fn a_static_program_is_exact_too() {
    let run = record(&[], &(program("hs-chain") + "-static"), "leaf");
    run.stacks
        .assert_chain(&format!("_start;...;main;{START};{CHAIN}"));
}

#[test]
fn no_level_is_doubled_or_stale_while_frames_are_pushed_and_popped() {
    for build in builds("hs-chain") {
        let churning = record(&["-F", "4999"], &build, "churn").stacks;
        let churning = churning.with("Chain.churn");
        let exact = churning.filter(|frames| {
            let below = frames.iter().skip_while(|frame| *frame != "Chain.churn");
            let below = Vec::from_iter(below.skip(1).filter(|f| f.starts_with("Chain.")));
            let leaf = below.get(LEVELS.len()..).unwrap_or_default();
            below
                .iter()
                .zip(LEVELS)
                .all(|(frame, level)| *frame == level)
                && leaf.len() <= 1
                && leaf.iter().all(|frame| frame.contains("five"))
        });
        assert_eq!(exact.total(), churning.total(), "{churning}");
        for level in LEVELS {
            let running = exact.filter(|frames| frames.last().unwrap() == level);
            assert!(running.total() > 0, "{churning}");
        }
    }
}

#[test]
fn the_runtime_s_code_takes_no_frame_from_its_caller() {
    for build in builds("hs-chain") {
        let probe = format!("uprobe:{build}:stg_gc_noregs");
        let run = Run::of(&["trace", &probe, "--", &build, "fill", "0"]);
        let chain = format!("{MAIN};{START};Chain.fill;Chain.allocate;stg_gc_noregs");
        let filling = run.stacks.with("Chain.fill");
        assert!(filling.total() >= 100, "{}", run.stacks);
        filling.assert_chain(&chain);
    }
}

#[test]
fn twenty_thousand_frames_keep_both_ends() {
    for build in builds("hs-chain") {
        let run = record(&["-F", "299"], &build, "deep");
        let deep = format!("{MAIN};{START};Chain.deep;[recursion];Chain.descend;...;{CHAIN}");
        run.stacks.assert_chain(&deep);
    }
}

#[test]
fn a_million_frames_keep_both_ends() {
    let deep = format!("{MAIN};{START};Chain.abyss;[recursion];Chain.sink;...;{CHAIN}");
    record(&[], &program("hs-chain"), "abyss")
        .stacks
        .assert_chain(&deep);
}

#[test]
fn a_thunk_stands_under_the_function_that_demands_it() {
    let chain = |thunk: &str| format!("{MAIN};...;Chain.delayed;Chain.demand;{thunk};Chain.one");
    let plain = record(&[], &program("hs-chain"), "lazy").stacks;
    plain.assert_chain(&chain("Chain.{thunk near postpone}"));

    // This one has DWARF, and the runtime in a shared library.
    let dynamic = record(&[], &program("hs-chain-dynamic"), "lazy").stacks;
    let levels = ";Chain.two;Chain.three;Chain.four;Chain.five";
    dynamic.assert_chain(&(chain("Chain.postpone.{thunk}") + levels));
}

#[test]
fn the_runtime_s_frames_are_shown_on_request() {
    let run = record(&["--haskell-rts"], &program("hs-chain"), "lazy");
    let chain = "stg_stop_thread_info;...;Chain.demand;stg_upd_frame_info;*;Chain.one";
    run.stacks.assert_chain(&format!("{MAIN};...;{chain}"));
}

#[test]
fn a_stripped_program_has_the_same_frames_at_their_functions_starts() {
    let named = program("hs-chain");
    let hottest = |build: &str| {
        let profile = record(&[], build, "lazy").profile();
        profile.stacks().max_by_key(|stack| stack.weight).unwrap()
    };
    let (known, stripped) = (hottest(&named), hottest(&format!("{named}-stripped")));
    assert_eq!(known.frames.len(), stripped.frames.len());

    for level in LEVELS {
        let symbol = format!("--disassemble={}_info", level.replace('.', "_"));
        let listing = Command::new("objdump")
            .args(["-F", &symbol, &named])
            .output();
        let listing = String::from_utf8(listing.unwrap().stdout).unwrap();
        let start = listing.split("(File Offset: ").nth(1).unwrap();
        let index = known.frames.iter().position(|frame| frame.name == level);
        let name = format!("hs-chain-stripped+{}", start.split(')').next().unwrap());
        assert_eq!(stripped.frames[index.unwrap()].name, name);
    }
}

#[test]
fn a_symbol_with_no_size_does_not_name_the_closures_after_it() {
    // That leaves the C runtime's `frame_dummy` as the last symbol before the loop.
    let workdir = Workdir::with(&["hs-chain"]);
    workdir.run("objcopy -w -N '!Chain_five_info' -N 'Chain_*' hs-chain");
    let stacks = record(&[], &workdir.path("hs-chain"), "leaf").stacks;
    let looping = stacks.filter(|frames| frames.last().unwrap() == "Chain.{local near five}");
    assert!(stacks.share(&looping) > 0.8, "{stacks}");
}

#[test]
fn info_table_maps_name_a_stripped_program() {
    let run = record(&[], &(program("hs-chain") + "-mapped"), "leaf");
    run.stacks
        .assert_chain("...;Old.first;Middle.second.go;New.third;New.{local sat_s1}");
    for (name, line) in [("Old.first", 6), ("Middle.second.go", 8), ("New.third", 10)] {
        let frames = run.frames(|frame| frame.name == name);
        assert!(
            frames
                .iter()
                .all(|f| (&*f.source, f.line) == ("A.hs", line))
        );
    }
}

#[test]
fn a_debug_file_alone_names_a_recording_as_naming_at_once_does() {
    for name in ["hs-chain", "hs-chain-dynamic"] {
        let workdir = Workdir::with(&[name]);
        workdir.run(&format!(
            "mkdir debug; objcopy --only-keep-debug {name} debug/any; strip {name}"
        ));
        let (app, debug) = (workdir.path(name), workdir.path("debug"));
        let at_once = record(&["--debug-dir", &debug], &app, "lazy");
        let later = record(&["--no-symbols"], &app, "lazy");
        assert_eq!(later.frames(|frame| frame.name.contains("Chain")), []);
        fs::remove_file(app).unwrap();

        let callers = |run: &Run| {
            let hottest = run.profile().stacks().max_by_key(|stack| stack.weight);
            let frames = hottest.unwrap().frames.into_iter();
            Vec::from_iter(frames.skip_while(|frame| frame.name != "Chain.four"))
        };
        let expected = callers(&at_once);
        assert!(expected.iter().any(|frame| frame.name.contains("{thunk")));
        // Naming what is named must change nothing.
        for run in [&later, &later, &at_once] {
            run.name_again(&["--debug-dir", &debug]);
            assert_eq!(callers(run), expected);
        }
    }
}

#[test]
fn a_stack_that_bpf_cannot_walk_is_cut_at_a_named_leaf() {
    let build = program("hs-chain");
    let run = Run::forcing("snapshots", &["record", "--", &build, "leaf", "0.2"]);
    let cut = run.stacks.filter(|frames| {
        frames[1..] == ["[incomplete: runtime not ready]", "Chain.{local near five}"]
    });
    assert!(run.stacks.share(&cut) > 0.8, "{}", run.stacks);
}

#[test]
fn garbage_is_collected_under_no_haskell_function() {
    for build in builds("hs-chain") {
        let collecting = record(&[], &build, "garbage").stacks.with("GarbageCollect");
        collecting.assert_chain(&format!("{MAIN};hs_main;...;GarbageCollect"));
        let charged = collecting.filter(|frames| frames.iter().any(|f| f.starts_with("Chain.")));
        assert_eq!(charged.total(), 0, "{charged}");
    }
}

/// The Haskell threads of the samples that hold a function.
fn threads_in(profile: &Profile, function: &str) -> BTreeSet<i64> {
    let holds = |&location: &u32| {
        let mut lines = profile.locations[location as usize].lines.iter();
        lines.any(|line| profile.functions[line.function as usize].name == function)
    };
    let samples = profile.samples.iter();
    let labels = (samples.filter(|sample| sample.stack.iter().any(holds)))
        .flat_map(|sample| &profile.label_sets[sample.labels as usize]);
    let ids = labels.filter_map(|label| match label.value {
        LabelValue::Number(id) if label.key == "haskell_thread" => Some(id),
        _ => None,
    });
    ids.collect()
}

#[test]
fn threads_have_their_own_roots_shares_and_labels_across_foreign_calls() {
    let works = [
        ("pure", "Threads.inPure", "*;Threads.count"),
        ("unsafe", "Threads.inUnsafe", "c_burn"),
        ("safe", "Threads.inSafe", "c_burn"),
        (
            "callback",
            "Threads.inCallback",
            "c_call_back;...;Threads.yielding;Threads.calledBack;*;Threads.count",
        ),
    ];
    for build in builds("hs-threads") {
        let run = Run::of(&["record", "--", &build, "15"]);
        let working = run.stacks.with("Threads.worker");
        assert!(run.stacks.share(&working) > 0.9, "{}", run.stacks);
        let mut file = File::open(run.folder.path().join("out.pb.gz")).unwrap();
        let profile = Profile::read(&mut file).unwrap();
        for (label, function, rest) in works {
            let own = working.with(function);
            own.assert_chain(&format!("*;Threads.worker;{function};{rest}"));
            let share = working.share(&own);
            assert!((share - 0.25).abs() <= 0.03, "{label} has {share}");

            let (said, opening) = (run.stdout(), format!("{label} ThreadId "));
            let id = said.lines().find_map(|line| line.strip_prefix(&opening));
            let threads = Vec::from_iter(threads_in(&profile, function));
            match label {
                // Each callback runs in a new thread.
                "callback" => assert!(threads.len() >= 15, "{threads:?}"),
                _ => assert_eq!(threads, [id.unwrap().parse::<i64>().unwrap()]),
            }
        }
    }
}

#[test]
fn the_making_of_a_callback_is_charged_to_its_callers() {
    for build in builds("hs-threads") {
        let run = Run::of(&["record", "-F", "4999", "--", &build, "-1"]);
        let making = run.stacks.with("c_call_back").with("createThread");
        let charged = making.with("Threads.inCallback");
        assert!(charged.total() >= 10, "{making}");
        assert!(making.share(&charged) > 0.95, "{making}");
    }
}

#[test]
fn a_thread_that_sleeps_in_a_safe_call_has_its_callers() {
    for build in builds("hs-threads") {
        let run = Run::of(&["record", "--off-cpu", "--", &build, "0"]);
        let chain = format!("{MAIN};hs_main;...;Threads.nap;usleep");
        run.stacks.assert_chain(&chain);
    }
}

#[test]
fn threads_that_wait_for_one_another_are_whole() {
    let build = program("hs-threads") + "-threaded";
    let run = Run::of(&["record", "--wall", "--min-wait", "0", "--", &build, "5"]);
    let returning = run.stacks.with("resumeThread");
    assert!(
        returning.with("Threads.worker").total() > 0,
        "{}",
        run.stacks
    );
    returning.assert_whole(0.99);
}

#[test]
fn a_walk_that_meets_an_absent_page_is_finished_later() {
    let probe = "uprobe:/usr/lib/x86_64-linux-gnu/libc.so.6:getppid";
    let run = Run::of(&["trace", probe, "--", &program("hs-threads"), "0"]);
    let chain = format!("{MAIN};hs_main;...;Threads.forget;c_drop_code;getppid");
    assert_eq!(
        run.stacks.judge_chain(&chain).0.total(),
        1,
        "{}",
        run.stacks
    );
    assert_eq!(run.figure("/finished/deferred"), 1.0);
}

fn record_on(input: &str, command: &[&str]) -> Stacks {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, input).unwrap();
    let path = file.path().to_str().unwrap();
    let stacks = Run::of(&[&["record", "-F", "999", "--"], command, &[path]].concat()).stacks;
    assert!(stacks.total() >= 200, "{stacks}");
    stacks.assert_whole(0.99);
    stacks
}

#[test]
fn pandoc_is_whole_and_named() {
    let text = include_str!("../../../../docs/names.md").repeat(40);
    let stacks = record_on(&text, &["pandoc", "-f", "markdown", "-o", "out.html"]);
    let is_reader = |frame: &String| frame.starts_with("Text.Pandoc.Readers.Markdown.");
    let reading = stacks.filter(|frames| frames.iter().any(is_reader));
    assert!(stacks.share(&reading) > 0.1, "{stacks}");
}

#[test]
fn shellcheck_is_whole() {
    let script = include_str!("../../../../scripts/guest").repeat(4);
    record_on(&script, &["sh", "-c", "shellcheck \"$0\" || true"]);
}
