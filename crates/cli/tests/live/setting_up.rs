//! Machines that lack something: rootward works, or gives one message with the cause and the fix.

use std::process::Command;

use crate::harness::{Run, program, wrapped};

/// Puts the command in a mount namespace of its own, after a script has changed that.
fn confine(command: &mut Command, script: &str) {
    let script = format!("{script}\n exec \"$@\"");
    *command = wrapped(&["unshare", "-m", "sh", "-ec", &script, "sh"], command);
}

fn works(script: &str) -> Run {
    let twin = program("twin-a");
    let words = [
        "record",
        "--",
        &twin,
        "0.1",
        &program("kernel-work"),
        "open",
        "/",
    ];
    let run = Run::with(&words, |command| confine(command, script));
    run.stacks
        .assert_chain("_start;...;main;enter;a_outer;a_inner");
    run
}

fn is_refused(script: &str) -> String {
    let (mut command, folder) = Run::prepare(&["record", "--engine", "bpf", "--", "touch", "ran"]);
    confine(&mut command, script);
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(
        !output.status.success() && said.lines().count() == 1,
        "{said}"
    );
    for name in ["ran", "out.pb.gz"] {
        assert!(!folder.path().join(name).exists());
    }
    said
}

fn without(capabilities: &str) -> String {
    format!(r#"set -- setpriv --inh-caps=-all --bounding-set={capabilities} "$@""#)
}

fn hiding(folders: &str) -> String {
    format!("for each in {folders}; do [ ! -d $each ] || mount -t tmpfs none $each; done")
}

#[test]
fn no_privilege_says_to_use_sudo() {
    let nobody = "--reuid=65534 --inh-caps=+dac_override --ambient-caps=+dac_override";
    let said = is_refused(&format!(r#"set -- setpriv {nobody} "$@""#));
    assert!(
        said.contains("needs root") && said.contains("sudo"),
        "{said}"
    );
}

#[test]
fn no_btf_says_what_the_kernel_needs() {
    let said = is_refused(&hiding("/sys/kernel/btf"));
    assert!(said.contains("CONFIG_DEBUG_INFO_BTF"), "{said}");
}

#[test]
fn no_proc_says_to_mount_it() {
    let said = is_refused(&hiding("/proc"));
    assert!(said.contains("mount -t proc"), "{said}");
}

#[test]
fn it_works_with_little_locked_memory_and_only_the_two_capabilities() {
    // The other two let it reach the test's files, whoever owns them.
    let least = without("-all,+bpf,+perfmon,+dac_override,+dac_read_search");
    works(&format!("ulimit -l 64; {least}"));
}

#[test]
fn it_works_without_tracefs_or_a_pmu() {
    let script = hiding("/sys/kernel/tracing /sys/kernel/debug /sys/bus/event_source");
    works(&script).assert_identified();
}

#[test]
fn it_works_without_a_list_of_modules() {
    let script = "[ ! -e /proc/modules ] || mount --bind /dev/null /proc/modules";
    let run = works(&format!("{script}; {}", hiding("/sys/module")));
    assert!(run.stacks.in_system_calls().total() > 0);
}

#[test]
fn hidden_kernel_symbols_cost_only_kernel_names() {
    let zeroed = "sed 's/^[0-9a-f]*/0000000000000000/; 5000q' /proc/kallsyms >zeroed
        mount --bind zeroed /proc/kallsyms";
    let absent = "mount -t proc -o subset=pid proc /proc";
    for (script, fix) in [
        (zeroed, "kptr_restrict"),
        (absent, "cannot read /proc/kallsyms"),
    ] {
        let run = works(script);
        assert_eq!(run.stderr().matches(fix).count(), 1);
        let frames = run.frames(|frame| frame.kind == rootward::FrameKind::Kernel);
        assert!(!frames.is_empty());
        assert!(
            frames
                .iter()
                .all(|frame| frame.name.starts_with("[kernel]")),
            "{frames:?}"
        );
    }
}
