//! The walker against `eu-stack`, on real programs stopped at arbitrary moments.

use std::process::Command;
use std::time::Duration;

use nix::sys::ptrace;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use rootward_unwind::{Ending, Frame, Walker};

use crate::arch::cursor;
use crate::running::{Running, wait_until};
use crate::support;
use crate::target::{Files, Target};

const STOPS: u64 = 25;

/// Reads lines such as `#1  0x00007f3c5e04a24a - 1`.
fn by_elfutils(pid: Pid, target: &Target) -> Vec<Frame> {
    let mut command = Command::new("eu-stack");
    command.args(["--quiet", "--activation", "-n0", &format!("--pid={pid}")]);
    let listing = support::run(command.env_remove("DEBUGINFOD_URLS"));
    let frame = |line: &str| {
        let address = u64::from_str_radix(&line.split_once("0x")?.1[..16], 16).unwrap();
        Some(target.frame(address - u64::from(line.contains("- 1"))))
    };
    listing.lines().filter_map(frame).collect()
}

fn assert_agreement(program: &str, arguments: &[&str]) {
    // elfutils cannot walk through the loader's entry, which has no CFI, and is past by now.
    let running = Running::start(program, arguments);
    let pid = running.pid();
    let (mut files, mut walker, mut compared) = (Files::default(), Walker::default(), 0);
    for stop in 0..STOPS {
        kill(pid, Signal::SIGSTOP).unwrap();
        waitpid(pid, Some(WaitPidFlag::WUNTRACED)).unwrap();
        ptrace::seize(pid, ptrace::Options::empty()).unwrap();
        waitpid(pid, None).unwrap();
        let registers = ptrace::getregs(pid).unwrap();
        let mut target = Target::open(pid, &mut files).unwrap();
        let stack = walker.walk(&mut target, cursor(&registers), &[]);
        ptrace::detach(pid, None).unwrap();
        // It stops anew, and its parent is not told a second time.
        wait_until(|| running.status("stat").contains(") T "));

        let describe = |frames: &[Frame]| {
            frames
                .iter()
                .map(|&f| files.describe(f))
                .collect::<Vec<_>>()
        };
        assert_eq!(
            describe(&stack.frames),
            describe(&by_elfutils(pid, &target))
        );
        assert_eq!(stack.ending, Ending::Whole);
        compared += stack.frames.len() as u64;
        kill(pid, Signal::SIGCONT).unwrap();
        std::thread::sleep(Duration::from_millis(2 + stop % 7));
    }
    println!("{program}: {compared} frames agree over {STOPS} stops");
    assert!(compared > 5 * STOPS);
}

#[test]
fn agrees_on_xz() {
    assert_agreement(
        "xz",
        &["-6", "--threads=1", "--stdout", "--force", "/dev/urandom"],
    );
}

#[test]
fn agrees_on_perl() {
    let script = r#"while (1) { my %h = map { rand() => "x$_" =~ s/(\d)/$1+1/ger } 1..999;
                                my @a = sort { $h{$a} cmp $h{$b} } keys %h }"#;
    assert_agreement("perl", &["-e", script]);
}

#[test]
fn agrees_on_python() {
    let script = "import ast, json\nsource = open(ast.__file__).read()\n\
                  while True: json.loads(json.dumps(ast.dump(compile(source, '', 'exec', 1024))))";
    assert_agreement("/usr/bin/python3", &["-c", script]);
}
