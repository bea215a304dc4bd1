//! `record` and `top` for a user with no capability, from perf's own samples.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::harness::{
    MAIN, NOBODY, Run, Running, Stacks, Workdir, as_nobody, in_guest, record_unprivileged, refusal,
    wrapped,
};

#[test]
fn xz_is_whole_and_the_user_is_told_what_root_would_add() {
    let inputs: &[&str] = if in_guest() {
        &["/usr/bin/xz"; 15]
    } else {
        &[crate::harness::LIBC; 3]
    };
    let run = record_unprivileged(&[&["/usr/bin/xz", "-6", "--stdout"], inputs].concat());
    run.stacks.assert_whole(0.99);
    run.assert_identified();
    let said = run.stderr();
    assert!(said.starts_with("rootward: using perf's samples, as BPF needs root; root would add "));
    assert!(
        run.model()
            .samples
            .iter()
            .all(|it| !it.times.all.is_empty())
    );
}

#[test]
fn gxx_is_whole() {
    let source = "#include <regex>\nbool f(char *s) { return std::regex_match(s, std::regex(s)); }";
    let script = format!("echo '{source}' | g++ -O1 -x c++ -c -");
    record_unprivileged(&["sh", "-c", &script])
        .stacks
        .assert_whole(0.99);
}

#[test]
fn code_with_no_cfi_is_whole() {
    // Larger numbers outgrow perf's copy, and an emulator reads the rest too slowly.
    let last_factor = if in_guest() { "4000" } else { "100000" };
    let script = "$0 gmp $1; $0 gmp $1; $0 gmp $1";
    let stacks = record_unprivileged(&["sh", "-c", script, "@assembly", last_factor]).stacks;
    stacks.assert_whole(0.99);
    let callers = stacks.with("__gmpz_fac_ui");
    callers.assert_chain(&format!("{MAIN};repeat;factorial;__gmpz_fac_ui"));
}

#[test]
fn a_thousand_short_processes_are_whole() {
    // A process is sampled only once it has run for a period, so a guest's have some work to do.
    let (rate, options) = match in_guest() {
        true => ("199", "-0c /bin/sh >/dev/null"),
        false => ("4999", "-9 -V"),
    };
    let script =
        format!("i=0; while [ $i -lt 1000 ]; do /usr/bin/xz {options}; i=$((i + 1)); done");
    let run = Run::unprivileged(&["record", "-F", rate, "--", "sh", "-c", &script]);
    assert!(run.stacks.total() >= 100, "{}", run.stacks);
    run.stacks.assert_whole(0.99);
    run.assert_identified();
    assert_eq!(run.model().processes.len(), 1001);
}

#[test]
fn a_stack_is_exact_beyond_perfs_copy() {
    let stacks = record_unprivileged(&["@far-down"]).stacks;
    for root in ["one_way", "other_way"] {
        // The copy's own bytes would fit the other root as well. A thread that runs on unseen, as
        // the manual says that it can, is what keeps this from all.
        let all = stacks.with(&format!("{root}_leaf"));
        let chain = format!(";main;{root};{}{root}_leaf", "descend;".repeat(100));
        let exact =
            all.filter(|frames| frames[1] == "_start" && frames.join(";").ends_with(&chain));
        assert!(all.total() > 200 && all.share(&exact) >= 0.98, "{all}");
    }
}

#[test]
fn thinning_shifts_no_weight_between_cheap_and_costly_stacks() {
    // At 999 Hz a fast machine captures every sample within its budget.
    let run = Run::unprivileged(&["record", "-F", "2999", "--", "@near-and-far"]);
    let share = run.stacks.share(&run.stacks.with("deep"));
    assert!(run.figure("/sampling/passed_over") > 100.0);
    assert!((0.44..0.56).contains(&share), "{share}");
}

#[test]
fn wall_time_in_the_kernel_goes_to_no_function_of_the_programs() {
    let running =
        Run::unprivileged(&["record", "--wall", "@near-and-far", "kernel"]).weighed_by("running");
    let in_kernel = running.with("[in the kernel, or between samples]");
    assert!(
        in_kernel.total() > running.with("work").total() / 2,
        "{running}"
    );
}

#[test]
fn a_process_that_may_not_be_read_and_an_event_of_the_kernels_are_explained() {
    let script =
        "import ctypes; ctypes.CDLL(None).prctl(4, 0); import zlib; sum(i for i in range(10**7))";
    let run = Run::unprivileged(&["record", "--", "/usr/bin/python3", "-c", script]);
    assert!(
        run.stderr().contains("memory may not be read"),
        "{}",
        run.stacks
    );

    let (mut command, _folder) = as_nobody(&["record", "-e", "context-switches", "--", "true"]);
    let said = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(said.contains("only root may sample"), "{said}");
}

fn seconds_under(stacks: &Stacks, function: &str) -> f64 {
    stacks.with(function).total() as f64 / 1e6
}

#[test]
fn waits_have_their_stacks_and_their_lengths() {
    let run = Run::unprivileged(&["record", "--wall", "-F", "199", "--", "@far-down", "nap"]);
    let (blocked, truth) = (
        run.weighed_by("blocked"),
        run.stdout().trim().parse::<f64>().unwrap(),
    );
    let found = seconds_under(&blocked, "nap");
    assert!(
        (0.9 * truth..=truth).contains(&found),
        "{found} of {truth}: {blocked}"
    );
    blocked.with("nap").assert_chain(&format!("{MAIN};nap"));
    assert!(seconds_under(&run.weighed_by("running"), "descend") > 0.1);
}

#[test]
fn the_users_own_process_is_attached_to_and_anothers_is_refused() {
    let workdir = Workdir::with(&["far-down"]);
    fs::set_permissions(workdir.path(""), Permissions::from_mode(0o755)).unwrap();
    let mut command = Command::new(workdir.path("far-down"));
    command.arg("wait");
    let (own, roots) = (
        Running::ready(&mut wrapped(&NOBODY, &command)),
        Running::ready(&mut command),
    );
    let run = Run::unprivileged(&["record", "--off-cpu", "-d", "500ms", "-p", &own.pid()]);
    assert!(
        seconds_under(&run.weighed_by("blocked"), "pause") > 0.45,
        "{}",
        run.stacks
    );

    let (mut refused, _folder) = as_nobody(&["record", "-p", &roots.pid()]);
    let said = String::from_utf8(refused.output().unwrap().stderr).unwrap();
    assert!(
        said.contains("another user's") && said.contains("sudo"),
        "{said}"
    );
}

#[test]
fn a_process_is_seen_to_end_without_a_pidfd() {
    let mut target = Command::new("sleep").arg("1").spawn().unwrap();
    let words = [
        "record",
        "--engine",
        "perf",
        "-d",
        "60s",
        "-p",
        &target.id().to_string(),
    ];
    assert!(Run::forcing("no-pidfd", &words).figure("/seconds") < 50.0);
    target.wait().unwrap();
}

#[test]
fn root_gets_the_kernels_frames_and_other_events() {
    let words = "record --engine perf -- dd if=/dev/zero of=/dev/null bs=1M count=3000";
    let run = Run::of(&Vec::from_iter(words.split(' ')));
    run.stacks.assert_whole(0.99);
    assert!(
        run.stacks.share(&run.stacks.with("vfs_read_[k]")) > 0.5,
        "{}",
        run.stacks
    );
    assert!(!run.stderr().contains("using perf's"));

    let words = "record -e page-faults -c 100 -- dd if=/dev/zero of=/dev/null bs=1M count=1";
    let faults = Run::unprivileged(&Vec::from_iter(words.split(' '))).stacks;
    assert_eq!(faults.total() % 100, 0);
}

#[test]
fn an_old_kernel_gets_perf_even_for_root() {
    let run = Run::of(&[
        "record",
        "-F",
        "199",
        "--",
        &crate::harness::program("shares-1"),
        "0.3",
        "0",
    ]);
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let is_old = release.starts_with("4.") || release.starts_with("5.");
    assert_eq!(run.summary["engine"], if is_old { "perf" } else { "bpf" });
    assert_eq!(run.stderr().contains("BPF needs Linux 6.1"), is_old);
    assert!(run.stacks.with("main").total() > 10, "{}", run.stacks);
}

#[test]
fn top_works_too() {
    let (prepared, folder) = as_nobody(&["record", "@far-down"]);
    let mut top = Command::new(NOBODY[0]);
    top.args(&NOBODY[1..]).current_dir(&folder);
    top.envs(prepared.get_envs().filter_map(|it| Some((it.0, it.1?))));
    let output = top
        .args(["./rootward", "top", "--", "./far-down"])
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && printed.contains("one_way_leaf"),
        "{output:?}"
    );
    assert!(output.stderr.starts_with(b"rootward: using perf's samples"));
}

#[test]
fn what_needs_bpf_is_refused_with_the_reason() {
    for (words, need) in [
        ("record --heap -- true", "recording a heap"),
        ("record --wakers -- true", "finding wakers"),
        ("record -a", "recording the whole machine"),
        ("trace kprobe:vfs_read -- true", "tracing"),
    ] {
        let (mut command, _folder) = as_nobody(&Vec::from_iter(words.split(' ')));
        let said = String::from_utf8(command.output().unwrap().stderr).unwrap();
        assert!(
            said.contains(&format!("{need} needs BPF")) && said.contains("sudo"),
            "{said}"
        );
    }
    let said = refusal(&["record", "--engine", "perf", "--wakers", "--", "true"], 1);
    assert!(said.contains("leave out `--engine perf`"), "{said}");
}
