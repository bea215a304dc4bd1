//! `trace`.

use std::fs;
use std::io::Write;

use crate::harness::{
    Background, MAIN, RECORDING, Run, Workdir, in_guest, on_thread, program, refusal,
};

/// Traces the program that reaches each probe `count` times, and demands every hit's exact stack.
#[track_caller]
pub fn assert_hits(probe: &str, leaf: &str, count: u64) -> Run {
    let run = Run::of(&["trace", probe, "--", &program("probed"), &count.to_string()]);
    assert_exact(&run, leaf, count);
    run
}

#[track_caller]
fn assert_exact(run: &Run, leaf: &str, count: u64) {
    assert_eq!(run.stdout(), format!("{}\n", 2 * count));
    assert_eq!(run.stacks.total(), count, "{}", run.stacks);
    let often = run
        .stacks
        .with("often")
        .judge_chain(&format!("{MAIN};often;{leaf}"))
        .0;
    let seldom = run
        .stacks
        .with("seldom")
        .judge_chain(&on_thread(&format!("seldom;{leaf}")))
        .0;
    assert_eq!(
        (often.total(), seldom.total()),
        (count - count / 4, count / 4)
    );
}

fn uprobe(function: &str) -> String {
    format!("uprobe:{}:{function}", program("probed"))
}

#[test]
fn a_hundred_thousand_hits_are_counted_exactly() {
    assert_hits(&uprobe("target"), "reach;target", 100_000);
}

#[test]
fn so_they_are_in_a_child_whose_program_is_new() {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("fresh").display().to_string();
    fs::copy(program("probed"), &copy).unwrap();
    let script = format!("{copy} 100000; true");
    let run = Run::of(&[
        "trace",
        &format!("uprobe:{copy}:target"),
        "--",
        "sh",
        "-c",
        &script,
    ]);
    assert_exact(&run, "reach;target", 100_000);
}

#[test]
fn one_hit_in_a_process_of_a_millisecond_is_whole() {
    let run = assert_hits(&uprobe("target"), "reach;target", 1);
    assert!(run.stderr().contains("1  target < reach < often < main"));
}

#[test]
fn a_running_program_is_probed_though_its_file_was_replaced() {
    let workdir = Workdir::with(&["probed"]);
    // The shell's `read` builtin calls libc's function of that name.
    let mut running = workdir.start(
        "cp /lib/$(uname -m)-linux-gnu/libc.so.6 .
         LD_LIBRARY_PATH=$PWD exec sh -c 'echo ready; read cue; read last'",
    );
    workdir.run("mv probed libc.so.6");
    let words = ["trace", "uprobe:libc:read", "-p", &running.pid()];
    let recording = Background::until(RECORDING, &words);
    write!(running.0.stdin.take().unwrap(), "\nab\n").unwrap();
    assert_eq!(recording.finish().stacks.total(), 3);
}

#[test]
fn a_usdt_probe_is_switched_on_and_counted() {
    assert_hits(
        &format!("usdt:{}:shop:sale", program("probed")),
        "reach",
        200,
    );
}

#[test]
fn one_system_calls_tracepoint_is_counted() {
    let run = assert_hits(
        "tracepoint:syscalls:sys_enter_getppid",
        "reach;getppid",
        200,
    );
    assert_eq!(run.stacks.in_system_calls().total(), 200);
    assert!(!run.stacks.to_string().contains("bpf_"), "{}", run.stacks);
}

#[test]
fn another_tracepoint_is_counted() {
    let run = Run::of(&[
        "trace",
        "tracepoint:sched:sched_process_fork",
        "--",
        &program("probed"),
    ]);
    assert_eq!(
        run.stacks.with("main").with("kernel_clone_[k]").total(),
        1,
        "{}",
        run.stacks
    );
    assert_eq!(run.stacks.total(), 1);
}

#[test]
fn a_kernel_function_is_counted_or_refused_with_the_cause() {
    let probe = "kprobe:__task_pid_nr_ns";
    if std::path::Path::new("/sys/bus/event_source/devices/kprobe").exists() {
        let words = ["trace", probe, "--", &program("probed"), "200"];
        for path in ["", "fentry"] {
            let mut run = Run::forcing(path, &words);
            // Starting and ending threads call it too.
            run.stacks = run.stacks.with("getppid");
            // The kernel runs an fentry program once at a time on each CPU, and counts the hits that
            // come while a thread is preempted inside it. Those alone may be missing.
            let said = run.stderr();
            let skipped = said.split_once("the kernel skipped ");
            let skipped =
                skipped.map(|(_, rest)| rest.split(' ').next().unwrap().parse::<u64>().unwrap());
            let Some(skipped) = skipped.filter(|_| path == "fentry") else {
                assert_exact(&run, "reach;getppid", 200);
                continue;
            };
            let [often, seldom] = [
                ("often", format!("{MAIN};often")),
                ("seldom", on_thread("seldom")),
            ]
            .map(|(name, chain)| {
                run.stacks
                    .with(name)
                    .judge_chain(&format!("{chain};reach;getppid"))
                    .0
                    .total()
            });
            assert!(often <= 150 && seldom <= 50 && often + seldom == run.stacks.total());
            assert!(often + seldom + skipped >= 200, "{said}");
        }
    } else {
        assert!(refusal(&["trace", probe, "--", "true"], 1).contains("no kprobes"));
    }
}

#[test]
fn tracing_and_recording_at_once_corrupt_nothing() {
    let count = if in_guest() { 8000 } else { 200_000 };
    let folder = tempfile::tempdir().unwrap();
    let (mut tracing, traced) = Run::prepare(&["trace", &uprobe("target"), "--"]);
    tracing
        .arg(env!("CARGO_BIN_EXE_rootward"))
        .args(["record", "-q", "-F", "2999", "-o"]);
    let folded = folder.path().join("samples.folded");
    tracing
        .arg(&folded)
        .args(["--", &program("probed"), &count.to_string()]);
    assert_exact(
        &Run::read(traced, tracing.output().unwrap()),
        "reach;target",
        count,
    );

    let samples = crate::harness::Stacks::parse(&fs::read_to_string(folded).unwrap());
    let (exact, _) = samples
        .with("often")
        .judge_chain(&format!("{MAIN};often;reach"));
    assert!(exact.total() >= 20, "{samples}");
    let rootless = samples.with("reach").filter(|frames| {
        !frames
            .iter()
            .any(|f| f == "often" || f == "seldom" || f.starts_with("[incomplete"))
    });
    assert_eq!(rootless.total(), 0, "{rootless}");
}

#[test]
fn a_misspelt_probe_gets_suggestions() {
    for (probe, hint) in [
        (uprobe("tagret"), "did you mean target"),
        (
            format!("usdt:{}:shop:sael", program("probed")),
            "did you mean shop:sale",
        ),
        (
            "tracepoint:sched:sched_swich".into(),
            "did you mean sched_switch",
        ),
        (
            "tracepoint:syscalls:sys_enter_opnat".into(),
            "did you mean sys_enter_openat",
        ),
        ("kprobe:vfs_raed".into(), "did you mean vfs_read"),
        ("uprobe:/no/such/file:main".into(), "No such file"),
        ("uprobe:/dev/null:main".into(), "no regular file"),
        ("uprobe:/etc/passwd:main".into(), "not a 64-bit ELF"),
        (
            uprobe("tagret*"),
            "no function tagret*; did you mean target",
        ),
        (uprobe("target(int)"), "did you mean target"),
    ] {
        let said = refusal(&["trace", &probe, "--", "true"], 1);
        assert!(said.contains(hint), "{said}");
    }
    let said = "uporbe:a:b"
        .parse::<rootward::Probe>()
        .unwrap_err()
        .to_string();
    assert!(said.contains("did you mean uprobe"), "{said}");
}

#[test]
fn probes_that_would_harm_or_mislead_are_refused() {
    for (function, cause) in [("vector_first", "can corrupt"), ("chosen", "IFUNC")] {
        let said = refusal(&["trace", &uprobe(function), "--", "true"], 1);
        assert!(said.contains(cause), "{said}");
    }
}
