//! The agent's folder, its rights, its end and its refusals.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use super::stage::{Stage, stacks_of};
use crate::harness::{Cgroup, MAIN, Running, Stacks, Workdir, program, rootward, wrapped};

const UNIT: &str = include_str!("../../../../../deploy/rootward.service");

#[test]
fn the_folder_keeps_its_newest_within_the_limit_and_report_merges_them() {
    let stage = Stage::new();
    fs::create_dir(stage.path("out")).unwrap();
    fs::write(stage.path("out/notes.txt"), [0; 100_000]).unwrap();
    let target = Running::ready(Command::new(program("chain")).arg("100"));
    let words = "--dir out --dir-limit 12KiB --interval 250ms -F 499 --metrics 0 -p";
    let agent = stage.start(stage.command(words).arg(target.pid()));
    let second = stage.command(words).arg(target.pid()).output().unwrap();
    assert!(String::from_utf8_lossy(&second.stderr).contains("it is in use"));
    fs::rename(stage.path("out/notes.txt"), stage.path("notes.txt")).unwrap();
    crate::harness::wait_until("the folder's removal", || {
        fs::remove_dir_all(stage.path("out")).is_ok()
    });
    agent.run_for(2);
    fs::rename(stage.path("notes.txt"), stage.path("out/notes.txt")).unwrap();
    let first = stage.files("out").remove(0);
    agent.run_for(4);
    assert!(agent.metric("rootward_whole_stack_ratio") > 0.9);
    assert!(agent.metric("process_resident_memory_bytes") > 1e6);
    agent.terminate();

    let sizes = stage
        .files("out")
        .into_iter()
        .map(|path| path.metadata().unwrap().len());
    assert!(sizes.sum::<u64>() <= 12288 && stage.files("out").len() >= 2);
    assert!(!first.exists() && stage.path("out/notes.txt").exists());
    let mut report = rootward();
    report
        .args(["report", "out", "--since", "1h", "-o", "-"])
        .current_dir(&stage.0);
    let merged = Stacks::parse(&String::from_utf8(report.output().unwrap().stdout).unwrap());
    assert_eq!(merged.total(), stacks_of(&stage.profiles("out")).total());
    merged.assert_chain(&format!("{MAIN};outer;middle;inner"));
}

/// It is another user than its target's, whose program is deleted and was never readable to it.
#[test]
fn the_units_capabilities_are_enough() {
    let (stage, workdir) = (Stage::new(), Workdir::with(&["chain"]));
    let cgroup = Cgroup::new("least");
    fs::copy(env!("CARGO_BIN_EXE_rootward"), workdir.path("rootward")).unwrap();
    fs::set_permissions(&stage.0, fs::Permissions::from_mode(0o777)).unwrap();
    let script = format!(
        "chmod 700 chain; echo 0 >{}/cgroup.procs; exec ./chain 100",
        cgroup.0.display()
    );
    let target = workdir.start(&script);
    fs::remove_file(workdir.path("chain")).unwrap();

    // The second line is only for kernels that are so set.
    let paranoia = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    let is_strict = paranoia.trim().parse::<i32>().unwrap() > 2;
    let lines = UNIT.lines();
    let lines = lines.filter_map(|line| line.strip_prefix("AmbientCapabilities="));
    let granted = String::from_iter(lines.take(1 + usize::from(is_strict))).to_lowercase();
    let granted = granted.replace("cap_", ",+").replace(' ', "");
    let mut agent = Command::new(workdir.path("rootward"));
    agent
        .args("agent --interval 500ms -F 199 --metrics 0 --cgroup".split(' '))
        .arg(&cgroup.0);
    let rights =
        ["--inh-caps", "--ambient-caps", "--bounding-set"].map(|it| format!("{it}=-all{granted}"));
    let mut words = vec![
        "/usr/bin/setpriv",
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
        "--no-new-privs",
    ];
    words.extend(rights.iter().map(String::as_str));
    let agent = stage.start(wrapped(&words, agent.current_dir(&stage.0)).env_clear());
    let mut reader = workdir.start(&format!(
        "echo 0 >{}/cgroup.procs; echo; exec busybox dd if=/dev/zero of=/dev/null",
        cgroup.0.display()
    ));
    crate::harness::wait_until("samples", || agent.metric("rootward_events_total") > 300.0);
    reader.0.kill().unwrap();
    agent.terminate();
    drop((target, reader));

    let stacks = stacks_of(&stage.profiles("rootward-profiles"));
    stacks.assert_chain(&format!("{MAIN};outer;middle;inner"));
    assert!(stacks.in_system_calls().total() > 0, "{stacks}");
}

/// With either, systemd refuses `openat2`, and frames silently lose their names.
#[test]
fn the_unit_lets_files_be_opened_within_a_targets_root() {
    assert!(!UNIT.contains("\nDynamicUser=") && !UNIT.contains("\nRestrictSUIDSGID="));
}

#[test]
fn it_ends_with_its_command_its_time_or_its_cgroup() {
    let stage = Stage::new();
    let agent = stage.start(stage.command("--dir one -- sh -c").arg("exit 7"));
    assert_eq!(agent.end(None).0.code(), Some(7));
    assert_eq!(stage.files("one").len(), 1);

    let cgroup = Cgroup::new("removed");
    let agent = stage.start(stage.command("--dir two -d 300ms --cgroup").arg(&cgroup.0));
    assert!(agent.end(None).0.success());
    assert_eq!(stage.files("two").len(), 1);

    let agent = stage.start(stage.command("--cgroup").arg(&cgroup.0));
    drop(cgroup);
    let (status, said) = agent.end(None);
    assert!(!status.success() && said.contains("the cgroup was removed"));
}

#[test]
fn what_would_fail_later_is_refused_at_the_start() {
    let stage = Stage::new();
    let receiver = stage.receiver(&[]);
    let otlp = format!("--otlp http://127.0.0.1:{}", receiver.port);
    fs::write(stage.path("file"), "secret").unwrap();
    symlink(stage.0.path(), stage.path("link")).unwrap();
    fs::create_dir(stage.path("open")).unwrap();
    fs::set_permissions(stage.path("open"), fs::Permissions::from_mode(0o777)).unwrap();
    for (words, (option, value), cause) in [
        ("--otlp", ("ENDPOINT", ""), "give --otlp a URL"),
        (
            &otlp.replace("http://", ""),
            ("", ""),
            "must be a URL such as",
        ),
        (&otlp, ("PROTOCOL", "grpc"), "only http/protobuf"),
        (&otlp, ("HEADERS", "secret"), "must read KEY=VALUE"),
        (&otlp, ("HEADERS", "a=secret%0A"), "that no header may"),
        (&otlp, ("TIMEOUT", "10s"), "milliseconds"),
        (&otlp, ("CERTIFICATE", "file"), "no PEM certificate"),
        (&otlp, ("CLIENT_KEY", "file"), "set both"),
        (
            &format!("{otlp} --spool open"),
            ("", ""),
            "others can write",
        ),
        (
            &format!("--metrics {}", receiver.port),
            ("", ""),
            "cannot serve metrics",
        ),
        ("--dir file", ("", ""), "cannot use the folder file"),
        ("--dir link/", ("", ""), "symbolic link"),
        ("--spool waiting", ("", ""), "--otlp"),
        ("--dir-limit 10", ("", ""), "4KiB or more"),
        ("--interval 2h", ("", ""), "from 250ms to 1h"),
    ] {
        let mut command = stage.command(&format!("{words} -- touch ran"));
        let output = command
            .env(format!("OTEL_EXPORTER_OTLP_{option}"), value)
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            said.contains(cause) && !said.contains("secret"),
            "{words}: {said}"
        );
        assert!(!output.status.success() && !stage.path("ran").exists());
    }
}
