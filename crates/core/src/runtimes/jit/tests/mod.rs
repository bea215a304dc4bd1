//! Generated code: a small JIT of our own, node and the JVM.

use std::fs;

use rootward::Recorder;

use crate::harness::{MAIN, Run, Stacks, program, script, while_we_are_stopped};
use crate::skid::{judge, step_through};

const UNNAMED: &str = "[anon]_[j]";
const JAVA_FLAGS: &str =
    "-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";

fn generate(mode: &str, seconds: &str) -> Run {
    Run::of(&["record", "--", &program("generator"), mode, seconds])
}

/// The share of a piece's stacks that have its name. The rest must be whole, and have none.
#[track_caller]
fn named_share(run: &Run, piece: &str) -> f64 {
    let under = run.stacks.with(&format!("under_{piece}"));
    under.assert_chain(&format!("{MAIN};run;*;under_{piece}"));
    let named = under.with(&format!("{piece}_[j]"));
    assert_eq!(
        named.total() + under.with(UNNAMED).total(),
        under.total(),
        "{under}"
    );
    under.share(&named)
}

#[test]
fn a_reused_address_has_the_name_of_its_time_inside_namespaces() {
    for mode in ["map", "dump"] {
        let run = generate(mode, "0.8");
        for piece in ["first", "second"] {
            assert!(named_share(&run, piece) > 0.3, "{}", run.stacks);
        }
    }
}

#[test]
fn a_map_written_at_exit_does_not_name_the_code_that_was_replaced() {
    let run = generate("late", "1");
    assert_eq!(named_share(&run, "first"), 0.0);
    assert!(named_share(&run, "second") > 0.3, "{}", run.stacks);
}

#[test]
fn code_keeps_its_name_when_its_memory_is_given_back() {
    let run = generate("freed", "0.8");
    assert_eq!(named_share(&run, "first"), 1.0, "{}", run.stacks);
}

#[test]
fn a_map_that_cannot_be_trusted_is_refused_with_the_cause() {
    for (mode, cause) in [
        ("link", "it is a link"),
        ("pipe", "no regular file"),
        ("foreign", "neither the process's user nor root"),
        ("stale", "older than the process"),
        ("huge", "over 256 MiB"),
        ("swelling", "over 256 MiB"),
        ("garbled", "no line of it reads `START SIZE NAME`"),
    ] {
        let run = generate(mode, "0.1");
        assert_eq!(named_share(&run, "first"), 0.0);
        let said = run.stderr();
        assert!(
            said.contains("cannot use /tmp/perf-1.map") && said.contains(cause),
            "{said}"
        );
    }
}

/// Records a program that prints its ID as any other JIT would be, and removes its map.
fn record(program: &str, flags: &str, arguments: &[&str]) -> Run {
    let flags = Vec::from_iter(flags.split_whitespace());
    let run = Run::of(
        &[
            &["record", "--runtime", "none", "--", program],
            &flags[..],
            arguments,
        ]
        .concat(),
    );
    let _ = fs::remove_file(format!("/tmp/perf-{}.map", run.stdout().trim()));
    run
}

/// Demands that 98% of the stacks with generated code are whole, that `named` of them have names
/// for all of it, and that in 98% of those that get as far as the chain, its frames come in order with none left out.
/// A link stands for any frame that contains it. Gives those stacks.
#[track_caller]
fn assert_named(stacks: &Stacks, root: &str, chain: &[&str], named: f64) -> Stacks {
    let generated = stacks.filter(|frames| frames.iter().any(|it| it.ends_with("_[j]")));
    let cut = generated.filter(|frames| frames[1] != root);
    assert!(generated.share(&cut) <= 0.02, "{cut}");
    let all = generated;
    let generated = all.filter(|frames| frames.iter().all(|it| it != UNNAMED));
    assert!(all.share(&generated) >= named, "{}", all.with(UNNAMED));

    let links = |frames: &[String]| {
        let link = |frame: &String| chain.iter().position(|link| frame.contains(link));
        Vec::from_iter(frames.iter().filter_map(link))
    };
    let at_work = generated.filter(|frames| !links(frames).is_empty());
    let wrong = at_work.filter(|frames| !links(frames).into_iter().eq(0..links(frames).len()));
    assert!(at_work.share(&wrong) <= 0.02, "{wrong}");
    assert!(
        at_work
            .filter(|frames| links(frames).len() == chain.len())
            .total()
            >= 20,
        "{at_work}"
    );
    at_work
}

#[test]
fn node_is_named_from_its_map_or_its_jitdump() {
    let no_inlining = "--max-inlined-bytecode-size=0 --max-inlined-bytecode-size-small=0";
    let chain = [
        "(anonymous) (chain.js:1)_[j]",
        "outer (chain.js:16)_[j]",
        "middle (chain.js:12)_[j]",
        "compare (chain.js:8)_[j]",
        "inner (chain.js:2)_[j]",
    ];
    for flag in ["--perf-basic-prof", "--perf-prof"] {
        let flags = format!("{flag} --interpreted-frames-native-stack {no_inlining}");
        let stacks = record("node", &flags, &[&script("jit", "chain.js")]).stacks;
        assert!(stacks.share(&assert_named(&stacks, "_start", &chain, 0.98)) > 0.5);
    }
}

#[test]
fn snapshots_are_whole_though_the_generated_code_has_gone() {
    let chain = script("jit", "chain.js");
    let script = while_we_are_stopped(&format!("node {chain}"));
    let run = Run::of(&[
        "record",
        "--runtime",
        "none",
        "-F",
        "199",
        "--",
        "sh",
        "-c",
        &script,
    ]);
    let sorting = run.stacks.with("Builtins_ArrayPrototypeSort");
    assert!(sorting.total() >= 50, "{}", run.stacks);
    sorting.assert_whole(0.95);
}

#[test]
fn java_is_named_and_no_caller_is_skipped() {
    let arguments = ["-cp", &program("java-chain"), "Chain", "3"];
    let stacks = record(
        "java",
        &format!("{JAVA_FLAGS} -Xbatch -XX:-Inline"),
        &arguments,
    )
    .stacks;
    let chain = [
        "Chain.outer_",
        ".take_",
        "Chain.middle_",
        ".measure_",
        "Chain.inner_",
    ];
    // The map is written at exit, so it names no sample from before its address was watched.
    assert_named(&stacks, "clone3", &chain, 0.5);

    // Calls this short put many samples in the stubs that choose a method. Those have no frames.
    let is_stub = |frame: &String| frame.contains("table ") || frame.starts_with("InlineCache");
    let in_stub = stacks.filter(|it| it.iter().any(is_stub) && it.iter().all(|it| it != UNNAMED));
    let is_caller = |frame: &str| ["Chain.outer_[j]", "Chain.middle_[j]"].contains(&frame);
    let right = in_stub.filter(|frames| {
        frames
            .windows(2)
            .any(|it| is_caller(&it[0]) && is_stub(&it[1]))
    });
    assert!(in_stub.share(&right) >= 0.9, "{in_stub}");
}

#[test]
fn the_summary_gives_the_flags_that_are_missing() {
    assert!(
        record("node", "", &[&script("jit", "chain.js")])
            .stderr()
            .contains("[anon]: run node with --perf-basic-prof")
    );

    let run = record(
        "java",
        "",
        &[
            "-cp",
            &program("java-chain"),
            "Chain",
            "0.3",
            "-XX:+PreserveFramePointer",
        ],
    );
    assert!(
        run.stderr()
            .contains("[anon]: let `--runtime` include java")
    );
    let generated = run.stacks.with(UNNAMED);
    let cut = generated.with("[incomplete: JVM keeps no frame pointers]");
    assert_eq!(generated.share(&cut), 1.0);
}

#[test]
fn a_precise_leaf_in_generated_code_finds_its_stack() {
    let observers = step_through(&Recorder::new(), "20000", &[&program("stepped-jit")]);
    let (right, wrong, moved) = judge(&observers, 5, false);
    assert!(right > 0.8 && wrong < 0.1 && moved > 100);
}
