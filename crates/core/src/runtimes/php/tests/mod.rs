//! PHP's frames, against what `debug_backtrace` gives.

use crate::harness::{Interpreter, Stacks, script, with_interpreters};

with_interpreters!("/usr/bin/php", ["php7.4/bin/php", "php8.5/bin/php"];
    chains_are_exact_through_callbacks_generators_and_regular_expressions,
    a_built_ins_native_frames_are_not_under_one_that_it_calls,
    like_names_on_neighbouring_lines_are_told_apart,
    generators_stand_under_those_that_wait_for_them,
    a_generator_never_stands_under_its_last_resumer,
    a_blocked_process_shows_its_functions
);

#[track_caller]
fn assert_chains(php: &Interpreter, flags: &str) -> Stacks {
    let chains = script("php", "chains.php");
    let run = php.record(
        "record -F 1999",
        &Vec::from_iter(flags.split(' ').chain([&*chains, "1"])),
    );
    let stacks = run.assert_told(&["chains.php"], &["work"], &["tell"], 0.99);
    stacks.assert_order(
        "Sorter::compare",
        &["Sorter::sort", "usort", "Sorter::compare"],
    );
    let relayed = ["work", "relay", "relay", "relay", "delegated"];
    stacks.assert_order("delegated", &relayed);
    assert!(stacks.under("produce").total() > 10, "{stacks}");
    stacks
}

fn chains_are_exact_through_callbacks_generators_and_regular_expressions(php: &Interpreter) {
    let stacks = assert_chains(php, "-n");
    stacks.assert_order(
        "[regular expression]",
        &["matching", "php_pcre_match_impl", "[regular expression]"],
    );
}

fn generators_stand_under_those_that_wait_for_them(php: &Interpreter) {
    let run = php.record("record", &["-n", &script("php", "generators.php")]);
    let stacks = run.stacks.under("work");
    stacks.assert_whole(0.99);
    stacks.assert_order("deepest", &[&["{main}"], &["relay"; 200][..]].concat());
    stacks.assert_order("by_one", &["by_one", "one (", "shared", "work"]);
    stacks.assert_order("by_other", &["by_other", "other (", "shared", "work"]);
    stacks.assert_order("Local::__destruct", &["{main}", "Local::__destruct"]);
}

fn a_generator_never_stands_under_its_last_resumer(php: &Interpreter) {
    assert_true_resumers(php, "-n");
}

#[track_caller]
fn assert_true_resumers(php: &Interpreter, flags: &str) {
    let resumers = script("php", "resumers.php");
    let words = Vec::from_iter(flags.split(' ').chain([&*resumers]));
    let stacks = php.record("record -F 9999", &words).stacks;
    let (next, send) = ("Generator::next", "Generator::send");
    for (resumer, own, other) in [
        ("shallow (", next, send),
        ("deep (", send, next),
        ("nested (resumers.php:10)", send, next),
        ("nested (resumers.php:11)", next, send),
        ("first (", "relay (", "other ("),
        ("second (", "other (", "relay ("),
    ] {
        let [own, others] = [own, other].map(|it| stacks.in_order(&[resumer, it]));
        assert!(own.total() > 100 && others.total() == 0, "{others}\n{own}");
    }
}

fn like_names_on_neighbouring_lines_are_told_apart(php: &Interpreter) {
    let define = |it| format!("function step{it}() {{ work(); }}\n");
    let code = String::from_iter((1..=8).map(define))
        + "function work() { for ($round = 0; $round < 20000; $round++); }
           for ($end = microtime(true) + 0.6; microtime(true) < $end;) ('step' . rand(1, 8))();";
    let stacks = php.record("record", &["-n", "-r", &code]).stacks;
    for step in 1..=8 {
        let frame = format!("step{step} (Command line code:{step})_[j]");
        assert!(stacks.with(&frame).total() > 10, "no {frame}:\n{stacks}");
    }
}

fn a_built_ins_native_frames_are_not_under_one_that_it_calls(php: &Interpreter) {
    let code = "$all = array_map('strval', range(1, 500)); shuffle($all);
        for ($end = microtime(true) + 0.5; microtime(true) < $end;) { $copy = $all; usort($copy, 'strnatcmp'); }";
    let stacks = php.record("record", &["-n", "-r", code]).stacks;
    stacks.assert_order(
        "strnatcmp_ex",
        &["usort_[j]", "strnatcmp_[j]", "strnatcmp_ex"],
    );
    let misplaced = stacks.in_order(&["strnatcmp_[j]", "zend_sort"]);
    assert_eq!(misplaced.total(), 0, "{misplaced}");
}

fn a_blocked_process_shows_its_functions(php: &Interpreter) {
    let code =
        r#"function inner() { echo "\n"; fgets(STDIN); } function outer() { inner(); } outer();"#;
    php.assert_blocked_under(
        &["-n", "-r", code],
        &["{main}", "outer", "inner", "fgets", "vfs_read"],
    );
}

#[test]
fn chains_are_exact_with_opcache_and_each_jit() {
    let opcache =
        "-n -dzend_extension=opcache -dopcache.enable_cli=1 -dopcache.jit_buffer_size=16M";
    for jit in ["off", "function", "tracing"] {
        assert_chains(
            &Interpreter::at("/usr/bin/php"),
            &format!("{opcache} -dopcache.jit={jit}"),
        );
    }
}

#[test]
fn a_generator_never_stands_under_its_last_resumer_with_the_jit() {
    let flags =
        "-dopcache.enable_cli=1 -dopcache.jit_buffer_size=16M -dopcache.file_update_protection=0";
    assert_true_resumers(&Interpreter::at("/usr/bin/php"), flags);
}

#[test]
fn short_names_with_one_hash_on_one_line_are_told_apart_under_opcache() {
    let php = Interpreter::at("/usr/bin/php");
    let path = php.workdir.path("minified.php");
    let code = "<?php function work() { for ($round = 0; $round < 1000; $round++); } \
        function aZ() { work(); } function b9() { work(); } \
        for ($end = microtime(true) + 0.5; microtime(true) < $end;) { aZ(); b9(); }";
    std::fs::write(&path, code).unwrap();
    let words = [
        "-dopcache.enable_cli=1",
        "-dopcache.file_update_protection=0",
        &path,
    ];
    let stacks = php.record("record", &words).stacks;
    for name in ["aZ (", "b9 ("] {
        assert!(stacks.in_order(&[name]).total() > 100, "{stacks}");
    }
}

#[test]
fn a_leaf_in_the_jits_code_never_has_the_line_of_its_last_call() {
    let php = Interpreter::at("/usr/bin/php");
    let path = php.workdir.path("loop.php");
    let code = "<?php function work() { usleep(1);\nfor ($n = 0; $n < 1000000000; $n++); } work();";
    std::fs::write(&path, code).unwrap();
    let flags = "-dopcache.enable_cli=1 -dopcache.jit_buffer_size=16M -dopcache.jit=function \
        -dopcache.file_update_protection=0";
    let words = Vec::from_iter(flags.split(' ').chain([&*path]));
    let stacks = php.record("record", &words).stacks.under("work");
    assert!(stacks.total() > 100, "{stacks}");
    assert!(
        stacks.share(&stacks.with("work (loop.php:1)")) < 0.02,
        "{stacks}"
    );
}

#[test]
fn a_forked_child_has_its_frames_under_the_jit() {
    let php = Interpreter::at("/usr/bin/php");
    let flags = "-dopcache.enable_cli=1 -dopcache.jit_buffer_size=16M";
    let chains = script("php", "chains.php");
    let run = php.record(
        "record -F 1999",
        &Vec::from_iter(flags.split(' ').chain([&*chains, "1", "fork"])),
    );
    run.assert_told(&["chains.php"], &["work"], &["tell"], 0.99);
}
