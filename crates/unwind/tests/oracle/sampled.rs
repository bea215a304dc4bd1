//! Samples in assembly that has no CFI, from programs too long to step through.
//!
//! The truth comes afterwards: the thread is stepped until it has returned to code with CFI. Those
//! returns show the inner callers, and a walk from there, by CFI, the outer ones.

use std::time::Duration;

use nix::sys::ptrace;
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use rootward_unwind::{Ending, Frame, Walker};

use crate::arch::{self, cursor};
use crate::running::Running;
use crate::shadow::Instruction;
use crate::support;
use crate::target::{Files, Target};
use crate::verdict::Verdict;

/// How many samples must fall where there is no CFI.
const SAMPLES: usize = 150;

/// Steps until the current function has returned, and gives the frame that it returned to.
fn finish(pid: Pid, target: &Target) -> Frame {
    let pc = || arch::pc(&ptrace::getregs(pid).unwrap());
    let mut depth = 1;
    while depth > 0 {
        match arch::instruction_at(target, pc()) {
            Instruction::Call => depth += 1,
            Instruction::Return => depth -= 1,
            _ => {}
        }
        ptrace::step(pid, None).unwrap();
        waitpid(pid, None).unwrap();
    }
    target.frame(pc() - 1)
}

fn assert_right_callers(program: &str, arguments: &[&str]) {
    let running = Running::start(program, arguments);
    let (pid, mut files, mut walker) = (running.pid(), Files::default(), Walker::default());
    let mut walk = |target: &mut Target| {
        let registers = ptrace::getregs(pid).unwrap();
        walker.walk(target, cursor(&registers), &[])
    };
    ptrace::seize(pid, ptrace::Options::PTRACE_O_EXITKILL).unwrap();
    let (mut stops, mut right, mut cut) = (0, 0, 0);
    while right + cut < SAMPLES {
        stops += 1;
        assert!(stops < 50 * SAMPLES, "{program} seldom leaves its CFI");
        ptrace::interrupt(pid).unwrap();
        waitpid(pid, None).unwrap();
        let mut target = Target::open(pid, &mut files).unwrap();
        let sample = walk(&mut target);
        let mut truth = vec![target.frame(arch::pc(&ptrace::getregs(pid).unwrap()))];
        while !files.has_cfi(*truth.last().unwrap()) {
            truth.push(finish(pid, &target));
        }
        if truth.len() > 1 {
            let outer = walk(&mut target);
            assert_eq!(outer.ending, Ending::Whole);
            truth.extend(&outer.frames[1..]);
            match Verdict::of(&sample, &truth) {
                Verdict::Right => right += 1,
                Verdict::Cut => cut += 1,
                Verdict::Wrong => panic!("wrong from {}", files.describe(truth[0])),
            }
        }
        ptrace::cont(pid, None).unwrap();
        running.let_run(Duration::from_micros(300));
    }
    println!("{program}: of {stops} samples, those with no CFI are {right} right and {cut} cut");
    assert!(right * 100 >= SAMPLES * 98);
}

#[test]
fn gmp_factorial() {
    let directory = tempfile::tempdir().unwrap();
    let program = support::compile(directory.path(), "gcc -O2 -lgmp", "factorial.c");
    assert_right_callers(program.to_str().unwrap(), &[]);
}

#[test]
fn x264_encoding() {
    let options = "--quiet --no-progress --threads 1 --demuxer raw --input-res 176x144 \
                   --qp 51 --muxer raw -o /dev/null /dev/urandom";
    assert_right_callers("x264", &options.split(' ').collect::<Vec<_>>());
}
