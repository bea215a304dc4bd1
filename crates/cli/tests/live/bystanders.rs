//! Processes that share a probed file with the target, and are no part of it.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::process::Command;

use rootward_elf::ElfFile;

use crate::harness::{
    Background, Loaded, Ordeal, RECORDING, Run, Running, Workdir, program, rootward,
};

fn crowded() -> Loaded {
    Loaded::start(&[&program("crowded"), "hits", "320"])
}

fn probe() -> String {
    format!("uprobe:{}:probed", program("crowded"))
}

/// Whether the process's code differs from its file's, as it does under a breakpoint.
fn is_patched(process: &Loaded) -> bool {
    let file = fs::read(program("crowded")).unwrap();
    let maps = fs::read_to_string(format!("/proc/{}/maps", process.pid())).unwrap();
    let start = u64::from_str_radix(maps.split('-').next().unwrap(), 16).unwrap();
    let elf = ElfFile::parse(file.clone()).unwrap();
    let text = elf.section(".text").unwrap();
    let mut code = vec![0; text.size as usize];
    let memory = File::open(format!("/proc/{}/mem", process.pid())).unwrap();
    memory
        .read_exact_at(&mut code, start + text.address.0)
        .unwrap();
    !file[text.offset.0 as usize..].starts_with(&code)
}

#[test]
fn only_the_processes_that_were_named_get_breakpoints() {
    let (mut target, older) = (crowded(), crowded());
    let ordeal = Ordeal::begin(&["trace", &probe()], &target);
    assert!(is_patched(&target) && !is_patched(&older) && !is_patched(&crowded()));
    target.work();
    assert_eq!(ordeal.end_with(target).stacks.total(), 320);
}

#[test]
fn only_a_command_and_its_children_get_breakpoints() {
    let (older, each) = (
        crowded(),
        format!("{} hits 320 </dev/null", program("crowded")),
    );
    let script = format!("{each}; echo begun >&2; read cue; (sh -c '{each}; true' &) | cat");
    let mut tracing = Background::until("begun", &["trace", &probe(), "--", "sh", "-c", &script]);
    assert!(!is_patched(&older) && !is_patched(&crowded()));
    writeln!(tracing.child.stdin.as_mut().unwrap()).unwrap();
    assert_eq!(tracing.finish().stacks.total(), 640);
}

/// Threads and processes that end early must not take the others' breakpoints with them.
#[test]
fn no_hit_is_lost_among_many_short_threads_and_processes() {
    let each = format!("{} hits 320 </dev/null", program("crowded"));
    let script = format!("for each in $(seq 20); do ({each} &) | cat; done");
    let run = Run::of(&["trace", &probe(), "--", "taskset", "1", "sh", "-c", &script]);
    assert_eq!(run.stacks.total(), 20 * 320);
}

#[test]
fn branches_leaves_others_alone_too() {
    let (target, other, cache) = (crowded(), crowded(), tempfile::tempdir().unwrap());
    let mut command = rootward();
    let function = format!("{}:hammer", program("crowded"));
    command.args([
        "branches",
        "--from",
        "software",
        &function,
        "-p",
        &target.pid(),
    ]);
    command.env("ROOTWARD_CACHE_DIR", cache.path());
    let _tracing = Background::start((command, cache)).after(RECORDING);
    assert!(is_patched(&target) && !is_patched(&other));
}

#[test]
fn where_probes_cannot_be_confined_every_hit_is_still_counted() {
    let (mut target, other) = (crowded(), crowded());
    let setting = "ROOTWARD_FORCE=$ROOTWARD_FORCE,uprobes-everywhere";
    let ordeal = Ordeal::under(setting, &["trace", &probe()], &target);
    assert!(is_patched(&other));
    target.work();
    assert_eq!(ordeal.end_with(target).stacks.total(), 320);
}

#[test]
fn a_child_that_is_set_user_id_gets_its_probes_back() {
    let workdir = Workdir::with(&["crowded"]);
    let copy = workdir.path("crowded");
    std::os::unix::fs::chown(&copy, Some(65534), None).unwrap();
    fs::set_permissions(&copy, fs::Permissions::from_mode(0o4755)).unwrap();
    let script = format!("sleep 2 | {copy} hits 320; true");
    let run = Run::of(&[
        "trace",
        &format!("uprobe:{copy}:probed"),
        "--",
        "sh",
        "-c",
        &script,
    ]);
    assert_eq!(run.stacks.total(), 320);
    assert!(run.stderr().contains("set-user-ID"));
}

#[test]
fn a_probe_s_definition_goes_though_rootward_and_its_group_are_killed() {
    let list = "mount -t tracefs none /sys/kernel/tracing; cat /sys/kernel/tracing/uprobe_events";
    let defined_by = |pid: u32| {
        let listed = Command::new("unshare")
            .args(["-m", "sh", "-c", list])
            .output();
        String::from_utf8_lossy(&listed.unwrap().stdout).contains(&format!("_{pid}_"))
    };
    let target = Running::ready(Command::new(program("crowded")).args(["hits", "1"]));
    let tracing = Background::until(RECORDING, &["trace", &probe(), "-p", &target.pid()]);
    let pid = tracing.child.id();
    assert!(defined_by(pid));
    tracing.signal_group(rustix::process::Signal::KILL);
    crate::harness::wait_until("the definition to go", || !defined_by(pid));
}
