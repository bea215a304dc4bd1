//! Stacks that lie elsewhere: the example VMs, and locators that are wrong.

use std::fs::{self, File};

use rootward_profile::{Label, Profile};

use crate::harness::{MAIN, Run, program, refusal};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");
const ARRAY_CHAIN: &str = "run;start_[j];survey_[j];twice;run;visit_[j];measure_[j];work";

fn record(locator: &str, vm: &str) -> Run {
    Run::of(&["record", "--locator", locator, "--", &program(vm), "0.4"])
}

/// Whether there are stacks with this frame, and all of them have the label.
fn is_labelled(run: &Run, frame: &str, label: &Label) -> bool {
    let mut file = File::open(run.folder.path().join("out.pb.gz")).unwrap();
    let profile = Profile::read(&mut file).unwrap();
    let is_it = |&location: &u32| profile.frames(location).any(|shown| shown.name == frame);
    let samples = profile
        .samples
        .iter()
        .filter(|it| it.stack.iter().any(is_it));
    let sets = Vec::from_iter(samples.map(|it| &profile.label_sets[it.labels as usize]));
    !sets.is_empty() && sets.iter().all(|set| set.contains(label))
}

#[test]
fn an_array_stack_lies_between_its_native_frames() {
    let run = record(&format!("{EXAMPLES}/array-vm/locator.c"), "array-vm");
    run.stacks.assert_chain(&format!("{MAIN};{ARRAY_CHAIN}"));
    assert!(run.figure("/finished/in_bpf") > 0.95 * run.figure("/events"));
}

#[test]
fn linked_frames_are_found_for_each_thread_in_a_program_or_a_library() {
    let rest = "transact_[j];guarded;interpret;encode_[j];checksum_[j];compute";
    for vm in ["linked-vm", "dynamic-tls-vm", "static-tls-vm"] {
        let run = record(&format!("{EXAMPLES}/linked-vm/locator.c"), vm);
        let (first, second) = (run.stacks.with("main"), run.stacks.with("start_thread"));
        first.assert_chain(&format!("{MAIN};do_job;interpret;import_[j];{rest}"));
        second.assert_chain(&format!(
            "clone3;start_thread;do_job;interpret;export_[j];{rest}"
        ));
        run.stacks.assert_whole(0.97);
        assert!(is_labelled(&run, "import", &Label::text("job", "hourly")));
        assert!(is_labelled(&run, "export", &Label::text("job", "nightly")));
    }
}

#[test]
fn compiled_locators_work_together_and_past_absent_pages() {
    let (one, other) = (program("array-vm.o"), program("threaded-code.o"));
    let both = ["--locator", &one, "--locator", &other, "--"];
    let run = Run::of(&[&["record"][..], &both, &[&program("array-vm"), "0.4"]].concat());
    run.stacks.assert_chain(&format!("{MAIN};{ARRAY_CHAIN}"));
    assert!(run.stderr().contains("no file named threaded-code was met"));

    let path = program("threaded-code");
    let probe = format!("uprobe:{path}:probed");
    let run = Run::of(&[&["trace", &probe][..], &both, &[&path]].concat());
    let chain = format!("{MAIN};resume;dispatch;first;second;third;probed");
    assert_eq!(
        run.stacks.judge_chain(&chain).0.total(),
        50,
        "{}",
        run.stacks
    );
    assert_eq!(run.figure("/finished/deferred"), 50.0);
    assert!(is_labelled(&run, "probed", &Label::number("answer", 42)));
}

#[test]
fn a_snapshot_is_cut_where_a_locator_is_needed() {
    let (locator, vm) = (program("array-vm.o"), program("array-vm"));
    let run = Run::forcing(
        "snapshots",
        &["record", "--locator", &locator, "--", &vm, "0.2"],
    );
    let at_work = run.stacks.with("work");
    assert!(at_work.share(&at_work.with("[incomplete: runtime not ready]")) > 0.9);
    assert_eq!(at_work.with("main").total(), 0);
}

/// Calls `test` with the path of a locator for the array VM, whose body is on line 5.
fn with_locator<T>(declaration: &str, body: &str, test: impl FnOnce(&str) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mine.c");
    let source = format!(
        "#include <rootward_locator.h>\nROOTWARD_FILE(\"array-*\");\n{declaration}\n\
         ROOTWARD_LOCATOR(walk) {{\n{body}\n}}\n"
    );
    fs::write(&path, source).unwrap();
    test(path.to_str().unwrap())
}

const IN_RUN: &str = "ROOTWARD_FUNCTION(\"run\");";

#[test]
fn a_faulty_locator_is_refused_with_its_line_and_the_cause() {
    let refused = |path: &str| refusal(&["record", "--locator", path, "--", "true"], 1);
    for (declaration, body, expected) in [
        (IN_RUN, "return nothing;", ["mine.c:5:", "undeclared"]),
        (
            IN_RUN,
            "extern int absent(void); return absent();",
            ["mine.c", "absent"],
        ),
        (
            "",
            "return ROOTWARD_NATIVE;",
            ["mine.c", "add ROOTWARD_FUNCTION"],
        ),
    ] {
        let said = with_locator(declaration, body, refused);
        assert!(expected.iter().all(|part| said.contains(part)), "{said}");
    }
    assert!(refused(&program("array-vm")).contains("no BPF object"));
    assert!(refused("no-such-locator.c").contains("cannot read"));
}

/// Each kernel's verifier words its log in its own way.
#[test]
fn a_refused_object_is_traced_to_its_line() {
    let said = refusal(
        &["record", "--locator", &program("unsound.o"), "--", "true"],
        1,
    );
    assert!(
        said.contains("unsound.c:10:") && said.contains("invalid mem access"),
        "{said}"
    );
}

#[test]
fn a_locator_that_loops_or_strays_has_its_stacks_cut() {
    for (body, reason) in [
        (
            "_Pragma(\"nounroll\") for (int at = 0; at < 3000; at++) rootward_state(walk, 0); return 0;",
            "step budget spent",
        ),
        ("return rootward_read(walk, 8);", "stack page not in memory"),
        (
            "return rootward_go_on(walk, 0, 0);",
            "runtime's stack not understood",
        ),
    ] {
        let vm = program("array-vm");
        let slowly =
            |path: &str| Run::of(&["record", "-F", "99", "--locator", path, "--", &vm, "0.2"]);
        let at_work = with_locator(IN_RUN, body, slowly).stacks.with("work");
        let cut = at_work.with(&format!("[incomplete: {reason}]"));
        assert!(at_work.share(&cut) > 0.5, "{at_work}");
        assert_eq!(at_work.with("main").total(), 0);
    }
}

/// A uprobe's walk may sleep, so it meets the budget of steps and not a hook's limit on time.
#[test]
fn a_locator_that_always_asks_again_runs_out_of_steps_or_of_time() {
    let vm = program("array-vm");
    let cut_as = |words: &[&str], reasons: &[&str]| {
        let run = with_locator(IN_RUN, "return ROOTWARD_AGAIN;", |path| {
            Run::of(&[words, &["--locator", path, "--", &vm, "0.2"]].concat())
        });
        let at_work = run.stacks.with("work");
        let cut = at_work.filter(|frames| reasons.iter().any(|it| frames[1].contains(it)));
        assert!(
            at_work.share(&cut) > 0.5 && at_work.with("main").total() == 0,
            "{at_work}"
        );
    };
    cut_as(
        &["trace", &format!("uprobe:{vm}:work")],
        &["step budget spent"],
    );
    cut_as(
        &["record", "-F", "99"],
        &["step budget spent", "out of time"],
    );
}

#[test]
fn a_loop_that_may_never_end_is_refused_whatever_the_verifier_would_say() {
    let refused = |path: &str| refusal(&["record", "--locator", path, "--", "true"], 1);
    let by_helper = "static long again(int round, void *unused) { return 0; }";
    for (declaration, body) in [
        ("", "for (;;) rootward_read(walk, 8);"),
        (
            "",
            "for (rootward_word at = 8; at;) at = rootward_read(walk, at); return 0;",
        ),
        (
            by_helper,
            "return ((long (*)(int, void *, void *, long))181)(1 << 23, again, 0, 0);",
        ),
    ] {
        let said = with_locator(&format!("{IN_RUN}{declaration}"), body, refused);
        assert!(said.contains("mine.c:5") && said.contains("loop"), "{said}");
    }
}

#[test]
fn a_loop_with_a_bound_is_loaded() {
    let body = "rootward_word sp = rootward_register(walk, ROOTWARD_RSP), sum = 0;\
        int count = rootward_read(walk, sp);\
        _Pragma(\"nounroll\") for (int at = 0; at < count && at < 8; at++) sum += rootward_read(walk, sp + 8 * at);\
        _Pragma(\"nounroll\") for (sum &= 7; sum; sum--) rootward_read(walk, sp + 8 * sum);\
        return ROOTWARD_NATIVE;";
    let run = with_locator(IN_RUN, body, |path| record(path, "array-vm"));
    run.stacks
        .assert_chain(&format!("{MAIN};run;twice;run;work"));
}

#[test]
fn a_missing_symbol_leaves_native_stacks_and_a_warning() {
    let declaration = "ROOTWARD_FUNCTION(\"walk\");";
    let run = with_locator(declaration, "return ROOTWARD_LOST;", |path| {
        record(path, "array-vm")
    });
    run.stacks
        .assert_chain(&format!("{MAIN};run;twice;run;work"));
    assert!(run.stderr().contains("has no function walk"));
}

#[test]
fn a_locator_may_be_written_as_other_c_is() {
    let declarations = format!(
        "#include <pthread.h>\n#include <stdint.h>\n#include <stdlib.h>\n\
         _Static_assert(sizeof(pthread_mutex_t) == 40, \"as in the target\");\n\
         static const int table[4] = {{1, 2, 3, 4}};\n{IN_RUN} ROOTWARD_CODE_WITHOUT_CFI();"
    );
    let body = "return table[rootward_state(walk, 0) & 3] == 1 ? ROOTWARD_ROOT : ROOTWARD_LOST;";
    let run = with_locator(&declarations, body, |path| record(path, "array-vm"));
    run.stacks.assert_chain("run;work");
}

#[test]
fn a_string_that_is_not_there_costs_a_name_and_not_the_stack() {
    let declarations =
        format!("{IN_RUN} ROOTWARD_NAMED_BY_STRING(NAME); ROOTWARD_LABEL(JOB, \"job\");");
    let body = "rootward_frame(walk, NAME, 16); rootward_label_string(walk, JOB, 16); return 0;";
    let vm = program("array-vm");
    let run = with_locator(&declarations, body, |path| {
        Run::of(&[
            "record",
            "--no-page-in",
            "--locator",
            path,
            "--",
            &vm,
            "0.2",
        ])
    });
    run.stacks
        .assert_chain(&format!("{MAIN};run;0x10_[j];twice;run;0x10_[j];work"));
    assert!(run.stderr().contains("strings were not in memory"));
}

#[test]
fn a_symbol_that_several_sources_have_is_not_guessed() {
    let declarations = format!("{IN_RUN} ROOTWARD_SYMBOL(DEPTH, \"depth\");");
    let run = with_locator(&declarations, "return ROOTWARD_LOST;", |path| {
        record(path, "array-vm-twins")
    });
    assert!(run.stderr().contains("several static symbols depth"));
}
