//! A probe counts calls as the source has them, whatever the compiler and the linker did.

use std::path::Path;
use std::process::Command;

use crate::branches::Traced;
use crate::harness::{Run, Running, program, refusal};

fn trace(name: &str, function: &str) -> Run {
    let path = program(name);
    Run::of(&["trace", &format!("uprobe:{path}:{function}"), "--", &path])
}

#[test]
fn a_split_or_cloned_function_has_one_hit_for_each_call() {
    for (function, is_inlined) in [("split", true), ("specialized", false), ("by_cpu", false)] {
        let run = trace("cloned", function);
        assert_eq!(run.stacks.total(), 1000, "{function}");
        assert_eq!(run.stderr().contains("inlined"), is_inlined, "{function}");
    }
}

#[test]
fn a_loop_back_to_the_first_instruction_is_no_call() {
    for (build, function) in [
        ("looping", "tested_last"),
        ("looping", "tested_first"),
        ("looping-O2", "through_cold_part"),
    ] {
        let path = program(build);
        assert_eq!(trace(build, function).stacks.total(), 100, "{function}");
        let probe = format!("uprobe:{path}:{function}");
        let timed = Run::of(&["trace", &probe, "--latency", "--", &path]);
        assert_eq!(timed.by_count().total(), 100, "{function}");
        assert!(
            !timed.stderr().contains("not counted"),
            "{}",
            timed.stderr()
        );
    }
}

#[test]
fn a_loop_back_that_is_under_way_as_probes_come_and_go_is_no_call() {
    let path = program("looping");
    // On our CPU, the target stands still while the probes go in.
    let mut only = rustix::thread::CpuSet::new();
    only.set(rustix::thread::sched_getcpu());
    rustix::thread::sched_setaffinity(None, &only).unwrap();
    let target = Running::ready(Command::new(&path).arg("stay"));
    let probe = format!("uprobe:{path}:tested_last");
    let run = Run::of(&["trace", &probe, "-p", &target.pid(), "-d", "300ms"]);
    assert_eq!(run.stacks.total(), 0, "{}", run.stacks);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_loop_back_through_a_jump_table_is_refused() {
    let path = program("looping-O2");
    let probe = format!("uprobe:{path}:through_table");
    let said = refusal(&["trace", &probe, "--", &path], 1);
    assert!(said.contains("loops back"), "{said}");
}

#[test]
fn so_has_a_destructor_a_coroutine_and_each_overload() {
    for build in ["modern-gcc", "modern-clang"] {
        assert_eq!(trace(build, "shop::Order::~Order").stacks.total(), 100);
        assert_eq!(trace(build, "shop::job").stacks.total(), 50);
        assert_eq!(trace(build, "shop::draw").stacks.total(), 100);
    }
}

#[test]
fn so_has_a_go_function_whatever_its_name_and_though_stripped() {
    let calls = [("part", 1), ("cold", 2), ("coldStart", 3), ("descend", 300)];
    for build in ["named-go", "named-go-stripped"] {
        for (function, count) in calls {
            let run = trace(build, &format!("main.{function}"));
            assert_eq!(run.stacks.total(), count, "{function}");
        }
        let path = program(build);
        refusal(&["trace", &format!("uprobe:{path}:main"), "--", &path], 1);
    }
}

#[test]
fn a_function_that_is_inlined_everywhere_is_said_to_be() {
    for (build, function) in [
        ("cloned", "vanished"),
        ("named-go-stripped", "main.vanished"),
    ] {
        let probe = format!("uprobe:{}:{function}", program(build));
        let said = refusal(&["trace", &probe, "--", "true"], 1);
        assert!(said.contains("inlined at every call"), "{said}");
    }
}

#[test]
fn a_folded_function_is_said_to_share_its_hits() {
    let said = trace("folded", "decode or encode").stderr();
    assert!(said.contains("shares its code with encode"), "{said}");
}

#[test]
fn a_usdt_probe_is_switched_on_where_lld_has_put_its_semaphore() {
    for (build, suffix) in [
        ("guarded", ""),
        ("guarded-fixed", ""),
        ("guarded-user", ".so"),
    ] {
        let path = program(build);
        let probe = format!("usdt:{path}{suffix}:shop:sale");
        let run = Run::of(&["trace", &probe, "--", &path]);
        assert_eq!((run.stacks.total(), &*run.stdout()), (500, "500 2\n"));
    }
}

#[test]
fn every_copy_of_a_kernel_function_is_probed_or_the_cause_is_given() {
    let has_kprobes = Path::new("/sys/bus/event_source/devices/kprobe").exists();
    for (function, hits) in [("load_elf_binary", 1..=2), ("finish_task_switch", 1..=1000)] {
        let words = [
            "trace",
            &format!("kprobe:{function}"),
            "--",
            "sh",
            "-c",
            "sleep 0.1; :",
        ];
        if has_kprobes {
            let total = Run::of(&words).stacks.total();
            assert!(hits.contains(&total), "{total} hits of {function}");
        } else {
            assert!(refusal(&words, 1).contains("kprobe"));
        }
    }
}

#[test]
fn the_calls_of_an_unrolled_loop_are_one_path_and_minus_one_is_no_eperm() {
    let path = program("cloned");
    let traced = Traced::of(
        &format!("{path}:fails"),
        &["--returns", "error", "--", &path],
    );
    let [only] = traced.paths() else {
        panic!("{}", traced.stdout);
    };
    assert_eq!((&only["count"], &only["value"]), (&4.into(), &(-1).into()));
    assert!(!traced.stdout.contains("EPERM"));
}

#[test]
fn errors_of_go_and_rust_are_refused_with_what_to_use() {
    for (build, function, advice) in [
        ("named-go", "main.fails", "--returns nonzero"),
        ("chain-rust", "chain::main", "leave `--returns` out"),
    ] {
        let function = format!("{}:{function}", program(build));
        let said = refusal(
            &["branches", &function, "--returns", "error", "--", "true"],
            1,
        );
        assert!(said.contains(advice), "{said}");
    }
}
