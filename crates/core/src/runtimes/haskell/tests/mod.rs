//! Programs that GHC compiled, with no profiling build.

mod threads;

use std::fs;
use std::process::Command;

use rootward::Recorder;

use crate::harness::{Loaded, MAIN, Run, Stacks, Workdir, assert_forgeries_cut, in_guest, program};
use crate::skid::{judge, step_through};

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
    let run = record(&[], &program("hs-chain-static"), "leaf");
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
fn results_on_the_stack_double_no_frame() {
    let stacks = Run::of(&["record", "--", &program("hs-wide")]).stacks;
    for function in ["Wide.returns", "Wide.callsOn"] {
        let under = stacks.with(function);
        let doubled = under.filter(|it| it.iter().filter(|it| *it == function).count() > 1);
        assert!(under.total() > 20 && doubled.total() == 0, "{stacks}");
    }
}

#[test]
fn a_build_with_dwarf_is_whole_and_has_its_bindings() {
    let stacks = Run::of(&["record", "--", &program("hs-described")]).stacks;
    stacks.assert_whole(0.98);
    let callers = "Main.runA;Main.sum2;Main.get_info;Inlined.sumOf";
    stacks.assert_chain(&format!("{MAIN};...;{callers};...;Inlined.square"));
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
fn a_stack_that_bpf_cannot_walk_is_finished_from_a_snapshot() {
    let build = program("hs-chain");
    let run = Run::forcing("snapshots", &["record", "--", &build, "leaf", "0.3"]);
    run.stacks.assert_chain(&format!("{MAIN};{START};{CHAIN}"));
    assert!(run.figure("/finished/snapshot") > 0.95 * run.figure("/events"));
}

#[test]
fn garbage_is_collected_under_no_haskell_function() {
    for build in builds("hs-chain") {
        let collecting = record(&[], &build, "garbage").stacks.with("GarbageCollect");
        // With -threaded, one of the runtime's workers now and then does a collection.
        let is_workers = |frames: &[String]| frames[0].ends_with(":w");
        let by_main = collecting.filter(|frames| !is_workers(frames));
        by_main.assert_chain(&format!("{MAIN};hs_main;...;GarbageCollect"));
        let by_workers = collecting.filter(is_workers);
        by_workers.judge_chain("*;start_thread;workerStart;...;GarbageCollect");
        let charged = collecting.filter(|frames| frames.iter().any(|f| f.starts_with("Chain.")));
        assert_eq!(charged.total(), 0, "{charged}");
    }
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
    let text = include_str!("../../../../../../docs/reference/names.md").repeat(40);
    let stacks = record_on(&text, &["pandoc", "-f", "markdown", "-o", "out.html"]);
    let is_reader = |frame: &String| frame.starts_with("Text.Pandoc.Readers.Markdown.");
    let reading = stacks.filter(|frames| frames.iter().any(is_reader));
    assert!(stacks.share(&reading) > 0.1, "{stacks}");
}

#[test]
fn shellcheck_is_whole() {
    let script = include_str!("../../../../../../scripts/guest").repeat(4);
    record_on(&script, &["sh", "-c", "shellcheck \"$0\" || true"]);
}

#[test]
fn a_forged_haskell_thread_is_cut() {
    let run = Loaded::start(&[&program("hs-forged"), "0.1"]).record(&["record"]);
    assert_forgeries_cut(
        &run.stacks,
        &["noise", "wild_stack", "endless_stack", "circle"],
    );
}

#[test]
fn a_precise_leaf_in_haskell_finds_its_stack_or_is_flagged() {
    let script = format!(
        "(sleep 0.3; kill -USR1 $$) & exec {} churn 60",
        program("hs-chain")
    );
    let observers = step_through(&Recorder::new(), "20000", &["sh", "-c", &script]);
    let (right, wrong, moved) = judge(&observers, 5, false);
    assert!(right > 0.2 && wrong < 0.02 && moved > 100);
}
