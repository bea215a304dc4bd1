//! Stacks of every shape, held against chains that are known by construction.

use crate::harness::arch::VDSO;
use crate::harness::{MAIN, Run, Stacks, in_guest, program};

/// The argument of `shapes`, and a chain that it then spins under. Names in libc are left open,
/// since they depend on which libc it is and on whether its debug file is there.
const SHAPES: [(&str, &str); 8] = [
    ("threads", "*;*;first_thread;in_first_thread"),
    ("", "*;*;second_thread;in_second_thread"),
    ("callback", "callback;*;...;compare;in_callback"),
    ("fault", "fault;fault_at_entry;*;on_fault;in_fault_handler"),
    ("realigned", "realigned;realign;in_realigned"),
    ("last_call", "last_call;ends_in_call;never_returns"),
    (
        "alternate_stack",
        "alternate_stack;await_timer;*;on_timer;in_timer_handler",
    ),
    (
        "large_frames",
        "large_frames;large_frame;large_frame;large_frame;large_frame;large_frame;under_large_frames",
    ),
];
/// A snapshot holds all of the first few shapes: they have one stack, of an ordinary size.
const WITHIN_A_SNAPSHOT: usize = 6;

/// Records a build of `shapes`, and gives the chains that it must show under `main`.
pub fn record_shapes(build: &str, main: &str, force: &str) -> (Run, Vec<String>) {
    record_shapes_with(build, main, force, "cpu-clock")
}

fn record_shapes_with(build: &str, main: &str, force: &str, event: &str) -> (Run, Vec<String>) {
    let path = program(build);
    // Under emulation, a sample can take a millisecond.
    let rate = if in_guest() { "199" } else { "999" };
    let mut words = vec!["record", "-e", event, "-F", rate, "--", &path];
    words.extend(SHAPES.map(|(argument, _)| argument));
    let chains = SHAPES.map(|(_, chain)| match chain.starts_with('*') {
        true => chain.to_owned(),
        false => format!("{main};{chain}"),
    });
    (Run::forcing(force, &words), chains.into())
}

#[test]
fn every_shape_is_exact() {
    let (run, chains) = record_shapes("shapes", MAIN, "");
    chains.iter().for_each(|each| run.stacks.assert_chain(each));
    run.stacks.assert_whole(0.99);
}

#[test]
fn every_shape_is_exact_with_helper_reads() {
    let (run, chains) = record_shapes("shapes", MAIN, "helper-reads");
    chains.iter().for_each(|each| run.stacks.assert_chain(each));
    assert!(run.figure("/finished/in_bpf") >= 0.9 * run.figure("/events"));
}

#[test]
fn a_precise_event_gives_the_same_shapes() {
    let (run, chains) = record_shapes_with("shapes", MAIN, "", "cpu-clock:pp");
    chains.iter().for_each(|each| run.stacks.assert_chain(each));
    run.stacks.assert_whole(0.99);
    // A timer has no skid.
    assert_eq!(
        run.figure("/sampling/spliced") + run.figure("/sampling/skid"),
        0.0
    );
}

#[test]
fn snapshots_are_exact_as_far_as_they_go() {
    let (run, chains) = record_shapes("shapes", MAIN, "snapshots");
    let (within, beyond) = chains.split_at(WITHIN_A_SNAPSHOT);
    within.iter().for_each(|each| run.stacks.assert_chain(each));
    for chain in beyond {
        assert!(run.stacks.judge_chain(chain).1.total() >= 20);
    }
    let dropped = run.stacks.with("[incomplete: no room for a snapshot]");
    let kept = run.stacks.total() - dropped.total();
    assert!(run.figure("/finished/snapshot") >= 0.95 * kept as f64);
}

/// The frames of `recursion`, from the outermost.
fn links(depth: usize) -> Vec<&'static str> {
    Vec::from_iter(["one", "two", "three"].into_iter().cycle().take(depth))
}

/// The rate is low enough for a slow machine to afford each walk.
fn record_recursion(depth: usize, force: &str) -> Stacks {
    let (path, depth) = (program("recursion"), depth.to_string());
    Run::forcing(force, &["record", "-F", "99", "--", &path, &depth, "0.4"]).stacks
}

#[test]
fn recursion_is_exact_to_a_thousand_frames() {
    for (depth, force) in [(200, ""), (1000, ""), (1000, "snapshots")] {
        let chain = format!("{MAIN};{};bottom", links(depth).join(";"));
        record_recursion(depth, force).assert_chain(&chain);
    }
}

#[test]
fn deeper_recursion_keeps_both_ends() {
    let innermost = links(20_000)[19_000..].join(";");
    for force in ["", "snapshots"] {
        let chain = format!("{MAIN};[recursion];...;{innermost};bottom");
        record_recursion(20_000, force).assert_chain(&chain);
    }
}

#[test]
fn the_vdso_leads_to_its_caller() {
    for force in ["", "snapshots"] {
        let run = Run::forcing(force, &["record", "--", &program("stubs"), "clock"]);
        let chain = format!("{MAIN};read_clock;clock_gettime;{VDSO}clock_gettime");
        run.stacks.with("read_clock").assert_chain(&chain);
        run.stacks.assert_whole(0.99);
    }
}

#[test]
fn a_plt_stub_leads_to_its_caller() {
    for build in ["stubs", "stubs-guarded", "stubs-lld"] {
        // On some processors the stub's share varies from process to process, from a fifth to none.
        let script = format!("for run in 1 2 3 4 5 6; do {}; done", program(build));
        let run = Run::of(&["record", "-F", "4999", "--", "sh", "-c", &script]);
        let chain = format!("{MAIN};call_library;labs@plt");
        let (exact, all) = run.stacks.judge_chain(&chain);
        assert!(exact.total() > 0 && all.share(&exact) >= 0.99, "{all}");
        run.stacks.assert_whole(0.99);
    }
}

#[test]
fn lazy_binding_leads_to_its_caller() {
    let run = Run::of(&["record", "--", "env", "LD_BIND_NOT=1", &program("stubs")]);
    let binding = run.stacks.with("call_library");
    binding.assert_chain(&format!("{MAIN};call_library;*;_dl_fixup"));
    run.stacks.assert_whole(0.99);
}

#[test]
fn a_fiber_ends_whole_at_its_entry() {
    let run = Run::of(&["record", "--", &program("fiber")]);
    run.stacks.assert_chain("*;fiber_entry;in_fiber");
    run.stacks.assert_chain(&format!("{MAIN};after_fiber"));
}

#[test]
fn a_uretprobe_does_not_hide_the_caller() {
    for force in ["", "snapshots"] {
        let run = Run::forcing(force, &["record", "--", &program("return-probes")]);
        run.stacks
            .assert_chain(&format!("{MAIN};outer;middle;inner"));
    }
}

#[test]
fn three_million_rows_fit() {
    let run = Run::of(&["record", "--", &program("many-rows")]);
    run.stacks.assert_chain(&format!("{MAIN};outer;inner"));
    assert!(run.figure("/finished/in_bpf") >= 0.9 * run.figure("/events"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_process_is_cut_with_that_reason() {
    let run = Run::of(&["record", "--", &program("chain-32")]);
    let cut = run.stacks.with("[incomplete: 32-bit process]");
    assert!(run.stacks.share(&cut) >= 0.95, "{}", run.stacks);
    let guessed = cut.filter(|frames| frames[2..].iter().any(|f| !f.ends_with("_[k]")));
    assert_eq!(guessed.total(), 0, "{guessed}");
}

#[test]
fn go_ends_at_each_goroutines_entry() {
    for build in ["chain-go", "chain-go-stripped"] {
        let stacks = Run::of(&["record", "--", &program(build)]).stacks;
        stacks.assert_chain("runtime.goexit;runtime.main;main.main;main.outer;main.inMain");
        stacks.assert_chain("runtime.goexit;main.worker;main.outer;main.inWorker");
    }
}

#[test]
fn rust_gives_its_chains() {
    let stacks = Run::of(&["record", "--", &program("chain-rust")]).stacks;
    stacks.assert_chain(&format!(
        "{MAIN};...;chain::main;chain::outer;chain::in_main"
    ));
    stacks.assert_chain("*;start_thread;...;chain::outer;chain::in_worker");
}

#[test]
fn cpp_gives_its_chains_while_throwing() {
    let stacks = Run::of(&["record", "--", &program("throwing")]).stacks;
    stacks.assert_chain(&format!("{MAIN};catcher;guarded;thrower;__cxa_throw"));
    stacks.assert_chain(&format!("{MAIN};catcher;guarded;clean_up"));
    stacks.judge_chain(&format!("{MAIN};catcher;guarded;_Unwind_Resume"));
    // libgcc ends a throw by overwriting its own return address. Only there may a stack be cut.
    let handing_over = |frames: &[String]| frames[2..].iter().any(|f| f.starts_with("_Unwind_R"));
    let elsewhere = stacks.incomplete().filter(|frames| !handing_over(frames));
    assert!(stacks.share(&elsewhere) <= 0.01, "{elsewhere}");
    stacks.assert_whole(0.8);
}

#[test]
fn openssl_assembly_leads_to_its_callers() {
    for force in ["", "snapshots"] {
        let run = Run::forcing(force, &["record", "--", &program("assembly")]);
        for work in ["digest", "encipher", "exponentiate"] {
            run.stacks.assert_chain(&format!("{MAIN};repeat;{work}"));
        }
        run.stacks.assert_whole(0.99);
    }
}

#[test]
fn a_probe_hit_gives_no_wrong_frame() {
    let stacks = Run::of(&["record", "-F", "4999", "--", &program("return-probes")]).stacks;
    stacks.judge_chain(&format!("{MAIN};call_often;brief"));
    let (incomplete, probed) = (
        stacks.incomplete(),
        stacks.with("[incomplete: inside a uprobe]"),
    );
    assert!(
        incomplete.total() - probed.total() <= stacks.total() / 100,
        "{incomplete}"
    );
    assert!(stacks.with("brief").total() >= 20, "{stacks}");
}
