//! Machines that cannot be recorded on, or not safely. Each is played by a mount or a lost right.

use std::fs;

use crate::harness::{Run, program, wrapped};

/// What rootward says when it refuses to record under a shell command, which ends by running it.
#[track_caller]
fn refusal_under(script: &str) -> String {
    let (command, _folder) = Run::prepare(&["record", "--engine", "bpf", "--", "true"]);
    let output = wrapped(&["unshare", "-m", "sh", "-ec", script, "sh"], &command).output();
    let output = output.unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

/// The same, where a file of the kernel's holds something else.
fn refusal_with(path: &str, bytes: &[u8]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    refusal_under(&format!(
        "mount --bind {} {path}; exec \"$@\"",
        file.path().display()
    ))
}

/// Only a kernel with hardened usercopy is refused, and Debian's have it.
#[test]
fn a_kernel_that_is_known_to_freeze_is_refused_with_the_one_that_mends_it() {
    let btf = fs::read("/sys/kernel/btf/vmlinux").unwrap();
    let has = |name: &[u8]| btf.windows(name.len()).any(|it| it == name);
    let hidden = "echo '#1 SMP Debian 6.1.27-1 (2023-05-08)' >version
                  mount --bind version /proc/sys/kernel/version";
    if has(b"\0__check_object_size\0") {
        let said = refusal_under(&format!("{hidden}; exec \"$@\""));
        assert!(
            said.contains("6.1.27 can freeze") && said.contains("6.1.36"),
            "{said}"
        );
    } else {
        let said = refusal_under(&format!("{hidden}; \"$@\" && exit 1"));
        assert!(said.contains("Recorded"), "{said}");
    }
}

#[test]
fn a_kernel_with_no_maple_tree_is_told_to_be_too_old() {
    let mut btf = fs::read("/sys/kernel/btf/vmlinux").unwrap();
    let name = btf.windows(6).position(|it| it == b"mm_mt\0").unwrap();
    btf[name + 4] = b'x';
    let said = refusal_with("/sys/kernel/btf/vmlinux", &btf);
    assert!(
        said.contains("mm_mt") && said.contains("6.1 or later"),
        "{said}"
    );
}

#[test]
fn root_that_lacks_the_capabilities_is_not_told_to_use_sudo() {
    for (wrapper, cause) in [
        (
            "setpriv --bounding-set -all",
            "without CAP_BPF and CAP_PERFMON",
        ),
        ("unshare -r", "only in a user namespace"),
    ] {
        let said = refusal_under(&format!("exec {wrapper} \"$@\""));
        assert!(said.contains(cause) && !said.contains("sudo"), "{said}");
    }
}

#[test]
fn a_machine_that_is_nearly_out_of_memory_is_left_alone() {
    let said = refusal_with(
        "/proc/meminfo",
        b"MemTotal: 1048576 kB\nMemAvailable: 98304 kB\n",
    );
    assert!(said.contains("only 32 MiB can be spared"), "{said}");
}

#[test]
fn perf_stands_in_where_bpf_is_not_there_or_not_allowed() {
    for (script, cause) in [
        (
            "mount -t tmpfs none /sys/kernel/btf; exec",
            "the kernel has no BTF; BPF would add",
        ),
        ("exec unshare -r", "BPF is not allowed here; root would add"),
    ] {
        let (command, folder) = Run::prepare(&["record", "--", &program("far-down"), "nap"]);
        let script = format!("{script} \"$@\"");
        let output = wrapped(&["unshare", "-m", "sh", "-ec", &script, "sh"], &command).output();
        let run = Run::read(folder, output.unwrap());
        assert!(run.stderr().contains(cause) && run.stacks.with("main").total() > 0);
    }
}
