//! Events other than the plain clock.

use std::io::Write;
use std::os::fd::AsFd;
use std::process::Command;

use rootward::{Recorder, Target};

use crate::harness::{Background, MAIN, RECORDING, Run, Running, program, refusal};
use crate::own_programs::{entries, folded, load};

fn record_counted(options: &[&str]) -> Run {
    Run::of(&[&["record"], options, &["--", &program("counted")]].concat())
}

/// The weight of the stacks under a function of `counted`, which must all be exact.
fn weight(run: &Run, function: &str) -> u64 {
    let (exact, all) = run.stacks.judge_chain(&format!("{MAIN};{function}"));
    assert_eq!(exact.total(), all.total(), "{all}");
    exact.total()
}

#[test]
fn samples_weigh_their_periods() {
    for (period, slack) in [(1, 8), (50, 150)] {
        let run = record_counted(&["-e", "page-faults:u", "-c", &period.to_string()]);
        for (function, faults) in [("fault_3000", 3000), ("fault_1000", 1000)] {
            assert!(
                weight(&run, function).abs_diff(faults) <= slack,
                "{}",
                run.stacks
            );
        }
        assert_eq!(run.profile().weight_unit(), ("page-faults", "count"));
        assert_eq!(run.by_count().total() * period, run.stacks.total());
        assert_eq!(
            run.figure("/sampling/occurrences"),
            run.stacks.total() as f64
        );
        assert!(run.figure("/sampling/unsampled_share") < 0.02);
    }
}

#[test]
fn what_no_sample_stands_for_is_reported() {
    // No process lasts for a whole period.
    let words = ["record", "-e", "faults", "-c", "500", "--"];
    let script = "for round in $(seq 100); do /bin/true; done";
    let run = Run::of(&[&words[..], &["taskset", "1", "sh", "-c", script]].concat());
    assert!(run.figure("/sampling/unsampled_share") > 0.1);
    assert!(run.stderr().contains("no sample stands for"));
}

#[test]
fn a_watchpoint_and_the_scheduler_give_their_stacks() {
    let writes = record_counted(&["-e", "mem:0x7770000/8:w:upp"]);
    assert_eq!(
        (weight(&writes, "write_70"), writes.stacks.total()),
        (70, 70)
    );
    let switches = record_counted(&["-e", "cs", "-c", "1"]);
    assert!((20..60).contains(&weight(&switches, "sleep_20")));
}

#[test]
fn a_running_process_has_all_its_threads_sampled() {
    let mut counted = Running::ready(Command::new(program("counted")).arg("cue"));
    let words = ["record", "-e", "faults", "-c", "1", "-p", &counted.pid()];
    let recording = Background::until(RECORDING, &words);
    writeln!(counted.0.stdin.as_mut().unwrap()).unwrap();
    let stacks = recording.finish().stacks;
    stacks.assert_chain("*;*;on_cue;fault_1000");
    assert!(
        stacks.with("fault_1000").total().abs_diff(1000) <= 8,
        "{stacks}"
    );
}

#[test]
fn kernel_frames_of_a_precise_event_have_no_markers() {
    let words = ["record", "-e", "cpu-clock:kpp", "-F", "499", "--"];
    let run = Run::of(&[&words[..], &[&program("kernel-work"), "open", "/"]].concat());
    assert_eq!(run.summary["event"], "cpu-clock:kpp at 499 Hz");
    let stacks = run.stacks.with("reopen");
    stacks.assert_chain(&format!("{MAIN};reopen"));
    let is_named = |frame: &String| !frame.ends_with("_[k]") || !frame.contains("0x");
    let sound = stacks.filter(|frames| frames.iter().all(is_named));
    let sound = sound.filter(|frames| frames[frames.len() - 1].ends_with("_[k]"));
    assert_eq!(sound.total(), stacks.total(), "{stacks}");
    assert!(stacks.share(&stacks.in_system_calls()) > 0.5, "{stacks}");
}

#[test]
fn ones_own_program_gets_the_same_stacks() {
    let recorder = Recorder::new().cache_dir(None).event("cpu-clock:pp");
    let target = Target::Command(Command::new(program("chain")));
    let mut keys = recorder.stack_keys(target).unwrap();
    let object = load(&keys, &program("samples.o"));
    keys.sample_with(object.progs().next().unwrap().as_fd())
        .unwrap();
    keys.wait(None).unwrap();
    let (profile, summary) = keys.profile("periods", "count", entries(&object, "weights"));
    folded(&profile).assert_chain("_start;...;main;outer;middle;inner");
    assert_eq!(summary.sampling.unwrap().event, "cpu-clock:pp");
}

#[test]
fn what_cannot_be_sampled_is_refused_before_the_command_runs() {
    let cases: [(&[&str], &str); 4] = [
        (&["-e", "page-fault"], "did you mean page-faults?"),
        (&["-e", "mem:0x1001/8:w"], "aligned bytes"),
        (&["-e", "cpu-clock", "-c", "5"], "at least 10000"),
        (&["-e", "cpu-clock", "--branches"], "need a hardware event"),
    ];
    for (options, cause) in cases {
        let said = refusal(&[&["record"], options, &["--", "touch", "ran"]].concat(), 1);
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn a_frequency_of_zero_is_refused_with_the_true_range() {
    let limit = std::fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate").unwrap();
    let said = refusal(&["record", "-F", "0", "--", "true"], 1);
    let most = limit.trim().parse::<u32>().unwrap().min(100_000);
    assert!(said.contains(&format!("from 1 to {most} Hz")), "{said}");
}

/// QEMU emulates Arm's PMU well enough for the kernel's own driver.
#[test]
#[cfg(target_arch = "aarch64")]
fn cycles_are_sampled_by_each_spelling() {
    let devices = std::fs::read_dir("/sys/bus/event_source/devices").unwrap();
    let mut names = devices.map(|it| it.unwrap().file_name().into_string().unwrap());
    let pmu = names.find(|it| it.starts_with("armv")).unwrap();
    for (engine, event) in [
        ("bpf", "cycles:P".into()),
        ("bpf", format!("{pmu}/cpu_cycles/")),
        ("perf", format!("{pmu}/event=0x11/u")),
    ] {
        let options = ["record", "--engine", engine, "-e", &event, "-F", "299"];
        let run = Run::of(&[&options[..], &["--", &program("chain"), "2"]].concat());
        run.by_count()
            .assert_chain(&format!("{MAIN};outer;middle;inner"));
        assert!(run.stacks.total() > 1000 * run.by_count().total());
    }
    let said = refusal(&["record", "-e", "cycles", "--branches", "--", "true"], 1);
    assert!(said.contains("Linux 6.17"), "{said}");
}
