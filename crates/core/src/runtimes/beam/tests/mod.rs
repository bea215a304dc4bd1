//! Erlang's frames, against what `process_info` gives.

use crate::harness::{Interpreter, Run, Stacks, program, script, with_interpreters};

with_interpreters!("/usr/bin/erl", ["erlang27/bin/erl", "erlang29/bin/erl"];
    chains_are_exact_through_nifs_and_dirty_schedulers,
    a_module_that_takes_a_purged_ones_place_has_its_own_names,
    a_function_that_calls_shared_code_is_kept,
    a_leaf_never_has_the_line_of_another_clause,
    the_compiler_is_whole_and_named
);

/// Each release compiles the program for itself.
fn record(erl: &Interpreter, options: &str, words: &str) -> Run {
    let (folder, source) = (erl.workdir.path(""), script("beam", "chains.erl"));
    erl.workdir.run(&format!("{}c {source}", erl.path));
    let words = format!("+S 1 +sbwt none +sbwtdcpu none -noshell -pa {folder} {words}");
    erl.record(options, &Vec::from_iter(words.split(' ')))
}

fn assert_chains(erl: &Interpreter, flags: &str) -> Stacks {
    let words = format!(
        "{flags}-run chains main 1 {}",
        program("nifs.so").replace(".so", "")
    );
    let run = record(erl, "record -F 1999", &words);
    let aside = ["tell/1", "error_handler:undefined_function/3"];
    run.assert_told(&["chains.erl"], &["work/2"], &aside, 0.99)
}

fn chains_are_exact_through_nifs_and_dirty_schedulers(erl: &Interpreter) {
    let stacks = assert_chains(erl, "");
    for caller in ["chains:in_c/1", "chains:dirty/1"] {
        let in_c = stacks.in_order(&["chains:work/2", caller, "spin_natively"]);
        assert!(in_c.total() > 20, "{stacks}");
    }
    stacks.assert_order(
        "chains:-sorting",
        &["chains:sorting/1", "lists:", "chains:-sorting"],
    );
}

#[test]
fn chains_are_exact_with_frame_pointers() {
    let flags = r#"+JPperf map -eval file:delete("/tmp/perf-"++os:getpid()++".map") "#;
    assert_chains(&Interpreter::at("/usr/bin/erl"), flags);
}

fn a_module_that_takes_a_purged_ones_place_has_its_own_names(erl: &Interpreter) {
    // With 600 calls, most of the function lies beyond one search for its header.
    for calls in [0, 600] {
        assert_own_names(&record(erl, "record", &format!("-run chains reload {calls}")).stacks);
    }
}

#[track_caller]
fn assert_own_names(stacks: &Stacks) {
    for (name, other) in [("red", "tan"), ("tan", "red")] {
        let under = stacks.in_order(&[&format!("chains:under_{name}"), "plugin:run"]);
        let named = under.under(&format!("plugin:{name}/1"));
        assert!(under.total() > 20 && under.share(&named) > 0.95, "{stacks}");
        assert_eq!(under.under(&format!("plugin:{other}/1")).total(), 0);
    }
}

fn a_function_that_calls_shared_code_is_kept(erl: &Interpreter) {
    let stacks = record(erl, "record", "-run chains shared").stacks;
    let dividing = stacks.under("chains:divide/4");
    let counts = ["by0/2", "by1/3", "by2/4", "by3/5"]
        .map(|it| dividing.under(&format!("chains:{it}")).total());
    let kept = counts.iter().sum::<u64>() as f64 / dividing.total() as f64;
    assert!(counts.iter().all(|&it| it > 20) && kept > 0.9, "{dividing}");
}

fn a_leaf_never_has_the_line_of_another_clause(erl: &Interpreter) {
    let stacks = record(erl, "record", "-run chains match").stacks;
    let last = stacks.in_order(&["chains:last/2"]);
    let in_first_clause = last.in_order(&["chains:last/2 (chains.erl:91)"]);
    assert!(
        last.total() > 50 && last.share(&in_first_clause) < 0.02,
        "{last}"
    );
}

fn the_compiler_is_whole_and_named(erl: &Interpreter) {
    let source = script("beam", "chains.erl");
    let code = format!("[compile:file(\"{source}\",[binary])||_<-lists:seq(1,240)],halt().");
    let run = erl.record(
        "record",
        &["+S", "1", "+sbwt", "none", "-noshell", "-eval", &code],
    );
    run.stacks.assert_real_program("compile:");
}

#[test]
fn elixir_has_its_own_names() {
    let code = "defmodule Shop.Cart do def total(n), do: Enum.reduce(1..n, 0, &(&1 + &2)) + 1 end
        Shop.Cart.total(100_000_000)";
    let run = Run::of(&["record", "--", "elixir", "-e", code]);
    let found = run
        .stacks
        .in_order(&["Shop.Cart.total/1 (nofile:1)", "Enum."]);
    assert!(found.total() > 50, "{}", run.stacks);
}

#[test]
fn a_blocked_dirty_scheduler_shows_its_process() {
    let erl = Interpreter::at("/usr/bin/erl");
    erl.workdir.run("mkfifo pipe");
    let code = format!(
        "io:nl(), file:open(\"{}\", [raw]), halt().",
        erl.workdir.path("pipe")
    );
    erl.assert_blocked_under(
        &["-noshell", "-eval", &code],
        &["erl_eval:", "prim_file:open", "fifo_open"],
    );
}

#[test]
#[cfg(target_arch = "aarch64")]
fn unported_stacks_are_cut_and_say_so() {
    let spin = "lists:sort([rand:uniform()||_<-lists:seq(1,100000)]),halt().";
    let words = ["+S", "1", "-noshell", "-eval", spin];
    let run = Interpreter::at("/usr/bin/erl").record("record -F 199", &words);
    let generated = run
        .stacks
        .filter(|it| it.iter().any(|frame| frame.ends_with("_[j]")));
    let cut = generated.with("[incomplete: runtime is not supported on this CPU]");
    assert!(
        cut.total() > 20 && generated.incomplete().total() == generated.total(),
        "{generated}"
    );
    assert!(generated.share(&cut) > 0.8, "{generated}");
    assert!(run.stderr().contains("does not walk Erlang on arm64"));
}
