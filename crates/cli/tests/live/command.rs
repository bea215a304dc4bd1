//! How rootward treats its command and its user: streams, statuses, signals, sudo and the terminal.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use rustix::process::Signal;

use crate::harness::{Background, KernelObjects, MAIN, Run, program, wait_until, wrapped};

fn assert_profile_of_chain(run: &Run) {
    run.stacks
        .assert_chain(&format!("{MAIN};outer;middle;inner"));
    let stored: i64 = run.profile().stacks().map(|stack| stack.weight).sum();
    assert_eq!(stored as u64, run.stacks.total());
}

/// A command that has spun, and now waits for its input to end.
fn waiting_command() -> Background {
    let script = "$0 0.1; echo spun >&2; read line; $0 0.1 && echo unharmed >&2";
    Background::until(
        "spun",
        &["record", "--", "sh", "-c", script, &program("chain")],
    )
}

#[test]
fn the_command_keeps_its_streams_and_its_status() {
    let script = "cat; echo complaint >&2; exit 42";
    let mut recording =
        Background::start(Run::prepare(&["record", "-q", "--", "sh", "-c", script]));
    recording
        .child
        .stdin
        .take()
        .unwrap()
        .write_all(b"input\n")
        .unwrap();
    let run = recording.finish();
    assert_eq!(run.output.status.code(), Some(42));
    assert_eq!([run.stdout(), run.stderr()], ["input\n", "complaint\n"]);
}

#[test]
fn the_status_is_kept_where_sigchld_is_ignored() {
    let (command, _folder) = Run::prepare(&["record", "sh", "-c", "exit 42"]);
    let output = wrapped(&["env", "--ignore-signal=CHLD"], &command).output();
    assert_eq!(output.unwrap().status.code(), Some(42));
}

#[test]
fn the_command_inherits_nothing_of_rootwards() {
    // The masks' last seven digits leave out the signals that glibc keeps for itself.
    let script = "ls /proc/self/fd; ulimit -Sn; grep ^Sig[BI] /proc/self/status | cut -c18-";
    let limited = [
        "sh",
        "-c",
        "ulimit -Sn 333; trap '' HUP INT TERM XFSZ; exec \"$@\"",
        "sh",
    ];
    let (command, folder) = Run::prepare(&["record", "--", "sh", "-c", script]);
    let run = Run::read(folder, wrapped(&limited, &command).output().unwrap());
    let bare = wrapped(&limited, Command::new("sh").args(["-c", script])).output();
    assert_eq!(
        run.stdout(),
        String::from_utf8(bare.unwrap().stdout).unwrap()
    );
}

#[test]
fn a_crash_gives_a_whole_profile_and_the_signals_status() {
    let words = ["record", "--", &program("shapes"), "crash"];
    let run = Background::start(Run::prepare(&words)).finish();
    assert_eq!(run.output.status.code(), Some(128 + Signal::SEGV.as_raw()));
    run.stacks
        .assert_chain(&format!("{MAIN};crash;before_crash"));
}

#[test]
fn ctrl_c_gives_a_whole_profile_and_the_commands_status() {
    let run = waiting_command().interrupt();
    assert_eq!(run.output.status.code(), Some(128 + Signal::INT.as_raw()));
    assert_profile_of_chain(&run);
}

#[test]
fn sigterm_and_sighup_give_a_whole_profile_and_leave_the_command() {
    for signal in [Signal::TERM, Signal::HUP] {
        let recording = waiting_command();
        recording.signal(signal);
        let run = recording.finish();
        assert_eq!(run.output.status.code(), Some(128 + signal.as_raw()));
        assert!(run.stderr().contains("The command is still running"));
        assert_profile_of_chain(&run);
    }
}

#[test]
fn sigkill_leaves_the_command_running_and_no_bpf_program() {
    let mut recording = waiting_command();
    let objects = KernelObjects::held_by(recording.child.id());
    let input = recording.child.stdin.take();
    recording.signal(Signal::KILL);
    objects.assert_gone();
    drop(input);
    wait_until("the command", || {
        recording.stream("stderr").contains("unharmed")
    });
}

/// Records `id` as sudo would start it for `nobody`, who is put in group 4242 by a private mount.
fn under_sudo(options: &[&str]) -> Run {
    let identify = ["--", "sh", "-c", "echo $(id -u) $(id -ru) $(id -G) $USER"];
    let (mut command, folder) = Run::prepare(&[&["record"], options, &identify].concat());
    command.envs([
        ("SUDO_UID", "65534"),
        ("SUDO_GID", "65534"),
        ("USER", "root"),
    ]);
    fs::write(folder.path().join("group"), "extra:x:4242:nobody\n").unwrap();
    let script = "mount --bind group /etc/group && exec \"$@\"";
    let output = wrapped(&["unshare", "--mount", "sh", "-c", script, "sh"], &command).output();
    let run = Run::read(folder, output.unwrap());
    for name in ["out.pb.gz", "out.folded", "summary.json"] {
        let file = fs::metadata(run.folder.path().join(name)).unwrap();
        assert_eq!((file.uid(), file.gid()), (65534, 65534), "{name}");
    }
    run
}

#[test]
fn under_sudo_the_user_runs_the_command_and_owns_the_output() {
    assert_eq!(under_sudo(&[]).stdout(), "65534 65534 65534 4242 nobody\n");
    let as_root = under_sudo(&["--as-root"]).stdout();
    assert!(
        as_root.starts_with("0 0 0 ") && as_root.ends_with(" root\n"),
        "{as_root}"
    );
}

#[test]
fn under_sudo_a_command_that_only_root_may_run_names_the_user() {
    let (mut command, folder) = Run::prepare(&["record", "--", "./private"]);
    let private = folder.path().join("private");
    fs::copy(program("chain"), &private).unwrap();
    fs::set_permissions(private, Permissions::from_mode(0o700)).unwrap();
    command.envs([("SUDO_UID", "65534"), ("SUDO_GID", "65534")]);
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(126));
    assert!(String::from_utf8_lossy(&output.stderr).contains("run as user 65534"));
}

#[test]
fn progress_shows_on_a_terminal_alone() {
    let (command, folder) = Run::prepare(&["record", "--", "sleep", "1.4"]);
    let script = "exec script --quiet --return --command \"$*\" /dev/null";
    let mut on_terminal = wrapped(&["sh", "-c", script, "sh"], &command);
    on_terminal.env("TERM", "xterm");
    let piped = Background::start(Run::prepare(&["record", "--", "sleep", "1.4"]));
    let screen = Background::start((on_terminal, folder)).finish().stdout();

    let (before, after) = screen.rsplit_once("\r\x1b[K").expect(&screen);
    assert!(before.contains("rootward: 1 s, "), "{screen:?}");
    assert!(
        after.trim_start().starts_with("Recorded sleep 1.4"),
        "{screen:?}"
    );
    let said = piped.finish().stderr();
    assert!(
        said.trim_start().starts_with("Recorded sleep 1.4"),
        "{said:?}"
    );
}

#[test]
fn the_summary_agrees_with_the_profile_and_the_clock() {
    let run = Run::of(&["record", "-F", "500", "--", &program("chain"), "0.5"]);
    let events = run.stacks.total() as f64;
    assert_eq!(run.figure("/events"), events);
    let ways =
        ["in_bpf", "deferred", "snapshot"].map(|way| run.figure(&format!("/finished/{way}")));
    assert_eq!(ways.iter().sum::<f64>(), events);
    let whole = 1.0 - run.stacks.share(&run.stacks.incomplete());
    assert!((run.figure("/whole_share") - whole).abs() < 1e-9);
    assert!((run.figure("/cpu_seconds") - events / 500.0).abs() < 1e-6);
    for figure in ["/cpu_seconds", "/command_cpu_seconds"] {
        assert!((0.35..0.7).contains(&run.figure(figure)), "{figure}");
    }
    assert!(run.figure("/seconds") >= 0.5);
    assert_eq!(run.summary["event"], "cpu-clock at 500 Hz");
    assert_eq!(run.summary["hottest"][0]["name"], "inner");
    assert_eq!(run.summary["hottest"][0]["file"], "chain");
    assert!(run.stderr().contains(&format!("of {events} are whole")));
    let said = run.stderr();
    let (rows, _) = said.split_once("Function\n").unwrap();
    let rows = rows.replace(&program("chain"), "");
    for internal in ["BPF", "snapshot", "hook", "Ticks", "walk"] {
        assert!(!rows.contains(internal), "{said}");
    }
}
