//! Stacks whose pages are not in memory when the event comes.

use std::process::Command;
use std::sync::LazyLock;

use crate::harness::{Background, Run, Running, Stacks, in_guest, program, rootward, wait_until};

const ABSENT: &str = "[incomplete: stack page not in memory]";

/// Whether this kernel can finish a walk that began in a hook that may not sleep.
static DEFERS: LazyLock<bool> = LazyLock::new(|| {
    let said = rootward().arg("doctor").output().unwrap().stdout;
    !String::from_utf8(said).unwrap().contains("uprobes only")
});

fn chain(work: &str) -> String {
    format!("*;enter;{}{work}", "descend;".repeat(30))
}

fn evicted(options: &[&str], words: &[&str]) -> Run {
    Run::of(&[options, &["--", &program("evicted")], words].concat())
}

#[track_caller]
fn assert_cut(stacks: &Stacks, work: &str) {
    let (_, all) = stacks.judge_chain(&chain(work));
    assert!(all.share(&all.with(ABSENT)) > 0.8, "{all}");
}

/// Exact where the kernel allows, and else cut with the reason.
#[track_caller]
fn assert_finished(stacks: &Stacks, work: &str) {
    match *DEFERS {
        true => stacks.assert_chain(&chain(work)),
        false => assert_cut(stacks, work),
    }
}

#[test]
fn samples_are_whole_on_a_memfd_stack() {
    let run = evicted(&["record", "-v"], &["memfd", "compute"]);
    assert_finished(&run.stacks, "compute");
    assert!(run.stderr().contains("Paging in"));
    assert_eq!(
        run.figure("/finished/deferred") > run.figure("/events") / 2.0,
        *DEFERS
    );
}

#[test]
fn samples_are_whole_on_a_stack_that_must_be_read_from_disk() {
    assert_finished(
        &evicted(&["record"], &["file", "compute"]).stacks,
        "compute",
    );
}

#[test]
fn with_paging_in_off_they_are_cut() {
    for backing in ["memfd", "file"] {
        let run = evicted(&["record", "--no-page-in"], &[backing, "compute", "200"]);
        assert_cut(&run.stacks, "compute");
        assert_eq!(run.summary["paging_in"], "off");
    }
}

/// The sleeper's and the waker's stacks, each wake-up counting once.
fn wake_ups(options: &[&str], backing: &str, count: &str) -> (Stacks, Stacks) {
    let options = [&["record", "--wakers", "--min-wait", "0"], options].concat();
    let waits = evicted(&options, &[backing, "waker", count]).by_count();
    waits
        .with("sleeper")
        .with("read")
        .with("waker")
        .with("write")
        .sides()
}

#[test]
fn both_sides_of_a_wake_up_are_whole() {
    for backing in ["memfd", "file"] {
        let (sleepers, wakers) = wake_ups(&[], backing, if in_guest() { "200" } else { "700" });
        assert_finished(&sleepers, "sleeper");
        assert_finished(&wakers, "waker");
    }
}

#[test]
fn with_paging_in_off_both_sides_are_cut() {
    let (sleepers, wakers) = wake_ups(&["--no-page-in"], "memfd", "100");
    assert_cut(&sleepers, "sleeper");
    assert_cut(&wakers, "waker");
}

#[test]
fn a_uprobe_pages_in_on_every_kernel() {
    let probe = format!("uprobe:{}:probed", program("evicted"));
    let run = evicted(&["trace", &probe], &["memfd", "hit", "100"]);
    assert_eq!(run.stacks.judge_chain(&chain("hit;probed")).0.total(), 100);
    // User space reads the stack of a walk that is slow to resume, and that can bring its pages in
    // for the next hit.
    assert!(run.figure("/finished/deferred") >= 95.0);
    assert_cut(
        &evicted(&["trace", &probe, "--no-page-in"], &["memfd", "hit", "20"]).stacks,
        "hit;probed",
    );
}

#[test]
fn returning_through_evicted_frames_gives_right_or_cut_stacks() {
    // The first returns before user space takes over, and the second after.
    for length in ["2000", "60000"] {
        let stacks = evicted(&["record"], &["memfd", "rush", length]).stacks;
        let (exact, all) = stacks.judge_chain(&chain("rush"));
        assert!(all.total() > 50, "{stacks}");
        assert_eq!(
            exact.total() + all.with(ABSENT).total(),
            all.total(),
            "{all}"
        );
        eprintln!("{} of {} are whole", exact.total(), all.total());
    }
}

#[test]
fn a_thread_that_sleeps_throughout_on_evicted_pages_is_whole() {
    for (option, whole) in [("--no-page-in", 0.0), ("--off-cpu", 1.0)] {
        let target = Running::ready(Command::new(program("evicted")).args(["memfd", "doze"]));
        let run = Run::of(&[
            "record",
            "--wakers",
            option,
            "-d",
            "0.2",
            "-p",
            &target.pid(),
        ]);
        let (exact, all) = run.stacks.judge_chain(&chain("doze"));
        assert_eq!(all.share(&exact), whole, "{all}");
    }
}

#[test]
fn memory_under_userfaultfd_is_left_alone() {
    assert_cut(
        &evicted(&["record"], &["memfd", "stonewall", "200"]).stacks,
        "stonewall;compute",
    );
}

#[test]
fn the_hook_at_syscall_exit_is_attached_only_on_demand() {
    let has_hook = |pid: u32| {
        let descriptors = std::fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
        let texts =
            descriptors.filter_map(|entry| std::fs::read_to_string(entry.ok()?.path()).ok());
        Vec::from_iter(texts)
            .concat()
            .contains("tp_name:\tsys_exit")
    };
    let script = format!(
        "echo begun >&2; read a; {} memfd compute 300; echo ended >&2; read a",
        program("evicted")
    );
    let mut recording = Background::until("begun", &["record", "--", "sh", "-c", &script]);
    let pid = recording.child.id();
    assert!(!has_hook(pid));
    std::io::Write::write_all(recording.child.stdin.as_mut().unwrap(), b"\n").unwrap();
    let recording = recording.after("ended");
    let was_attached = has_hook(pid);
    wait_until("the hook to go", || !has_hook(pid));
    assert_eq!(
        was_attached,
        recording.interrupt().summary["paging_in"] == "syscall exit"
    );
}
