//! Runs a program and all that it starts one instruction at a time, each thread with its shadow.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::process::{Command, Stdio};

use nix::errno::Errno;
use nix::libc::{self, user_regs_struct};
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::arch::{self, Emulator};
use super::shadow::{Instruction, Shadow};
use super::target::{Files, Target};

/// What to run.
#[derive(Default)]
pub struct Run {
    pub command: Vec<OsString>,
    /// The program is killed after this many instructions.
    pub step_limit: Option<u64>,
    /// Sends SIGURG after this many instructions, again and again. Most programs ignore it.
    pub interrupt_every: Option<u64>,
}

/// A thread that is about to run an instruction.
pub struct Moment<'a> {
    pub thread: Pid,
    pub registers: &'a user_regs_struct,
    /// The instruction that led here, and its address.
    pub previous: Instruction,
    pub previous_pc: u64,
    pub shadow: &'a Shadow,
    pub target: &'a mut Target,
}

struct Thread {
    registers: user_regs_struct,
    next: Instruction,
    shadow: Shadow,
    /// With the count of system calls at which its mappings were read.
    target: Option<(Target, u64)>,
    was_signalled: bool,
    emulator: Emulator,
}

impl Thread {
    fn new(registers: user_regs_struct, shadow: Shadow) -> Self {
        Self {
            registers,
            next: Instruction::Other,
            shadow,
            target: None,
            was_signalled: false,
            emulator: Emulator::default(),
        }
    }
}

struct Stepper<'a> {
    run: &'a Run,
    files: &'a mut Files,
    observe: &'a mut dyn FnMut(Moment<'_>),
    threads: HashMap<Pid, Thread>,
    /// New threads that stopped before their parent told of them.
    unclaimed: HashSet<Pid>,
    steps: u64,
    syscalls: u64,
}

/// Calls `observe` before every instruction, from the program's first. Fails if the program does.
pub fn step_through(run: &Run, files: &mut Files, observe: &mut dyn FnMut(Moment<'_>)) {
    let first = start(&run.command);
    let mut stepper = Stepper {
        run,
        files,
        observe,
        threads: HashMap::new(),
        unclaimed: HashSet::new(),
        steps: 0,
        syscalls: 0,
    };
    stepper.restart(first);
    // Other tests' children are theirs to wait for.
    let flags = WaitPidFlag::__WALL | WaitPidFlag::__WNOTHREAD;
    loop {
        let status = match waitpid(None, Some(flags)) {
            Err(Errno::ECHILD) => return,
            status => status.expect("the stepper cannot follow real-time signals"),
        };
        let thread = status.pid().unwrap();
        let is_over = run.step_limit.is_some_and(|limit| stepper.steps >= limit);
        match status {
            WaitStatus::Exited(..) | WaitStatus::Signaled(..) => {
                let is_well = is_over || thread != first || status == WaitStatus::Exited(first, 0);
                assert!(is_well, "{:?} ended with {status:?}", run.command);
                stepper.threads.remove(&thread);
            }
            _ if is_over => {
                for &thread in stepper
                    .threads
                    .keys()
                    .chain(&stepper.unclaimed)
                    .chain([&thread])
                {
                    let _ = kill(thread, Signal::SIGKILL);
                }
            }
            _ if !stepper.threads.contains_key(&thread) => _ = stepper.unclaimed.insert(thread),
            WaitStatus::PtraceEvent(_, _, libc::PTRACE_EVENT_EXEC) => stepper.restart(thread),
            WaitStatus::PtraceEvent(_, _, libc::PTRACE_EVENT_STOP) => resume(thread, None),
            WaitStatus::PtraceEvent(..) => stepper.adopt_child_of(thread),
            WaitStatus::Stopped(_, signal) => _ = stepper.stopped(thread, signal),
            _ => panic!("unexpected {status:?}"),
        }
    }
}

/// Gives the process, stopped in its `execve`.
fn start(command: &[OsString]) -> Pid {
    #[expect(clippy::zombie_processes, reason = "the stepper waits for it")]
    let child = Command::new("/bin/sh")
        .args(["-c", r#"kill -STOP $$; exec "$@""#, "sh"])
        .args(command)
        // A short environment keeps the loader's work short.
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let pid = Pid::from_raw(child.id() as i32);
    waitpid(pid, Some(WaitPidFlag::WUNTRACED)).unwrap();
    let options = Options::PTRACE_O_EXITKILL
        | Options::PTRACE_O_TRACEEXEC
        | Options::PTRACE_O_TRACECLONE
        | Options::PTRACE_O_TRACEFORK
        | Options::PTRACE_O_TRACEVFORK;
    ptrace::seize(pid, options).expect("these tests need leave to ptrace their children");
    kill(pid, Signal::SIGCONT).unwrap();
    loop {
        match waitpid(pid, None).unwrap() {
            WaitStatus::PtraceEvent(_, _, libc::PTRACE_EVENT_EXEC) => return pid,
            WaitStatus::Exited(..) => panic!("cannot run {command:?}; run scripts/setup"),
            _ => ptrace::cont(pid, None).unwrap(),
        }
    }
}

/// This fails only for a thread that another's exit has killed.
fn resume(thread: Pid, signal: Option<Signal>) {
    let _ = ptrace::step(thread, signal);
}

impl Stepper<'_> {
    fn restart(&mut self, thread: Pid) {
        let registers = ptrace::getregs(thread).unwrap();
        self.threads
            .insert(thread, Thread::new(registers, Shadow::default()));
        resume(thread, None);
    }

    fn adopt_child_of(&mut self, parent: Pid) {
        let Ok(child) = ptrace::getevent(parent).map(|id| Pid::from_raw(id as i32)) else {
            return;
        };
        if !self.unclaimed.remove(&child) {
            waitpid(child, Some(WaitPidFlag::__WALL)).unwrap();
        }
        if let Ok(registers) = ptrace::getregs(child) {
            // A child on a stack of its own has no callers.
            let parent = &self.threads[&parent];
            let inherited = (arch::sp(&registers) == arch::sp(&parent.registers))
                .then(|| parent.shadow.clone());
            self.threads
                .insert(child, Thread::new(registers, inherited.unwrap_or_default()));
            self.stopped(child, Signal::SIGTRAP);
        }
        resume(parent, None);
    }

    /// Gives `None` if the thread has been killed meanwhile.
    fn stopped(&mut self, id: Pid, signal: Signal) -> Option<()> {
        let thread = self.threads.get_mut(&id)?;
        let mut registers = ptrace::getregs(id).ok()?;
        self.syscalls += u64::from(thread.next == Instruction::Syscall);
        if thread
            .target
            .as_ref()
            .is_none_or(|target| target.1 != self.syscalls)
        {
            thread.target = Some((Target::open(id, self.files)?, self.syscalls));
        }
        let target = &mut thread.target.as_mut()?.0;

        // The stop at a handler's first instruction has this code, and a step's has another.
        let is_trap = signal == Signal::SIGTRAP;
        if thread.was_signalled && is_trap && ptrace::getsiginfo(id).ok()?.si_code == libc::SIGTRAP
        {
            arch::enter_handler(&mut thread.shadow, target, &thread.registers, &registers);
        } else {
            arch::follow(
                &mut thread.shadow,
                target,
                thread.next,
                &thread.registers,
                &registers,
            );
        }
        if is_trap {
            self.steps += 1;
            (self.observe)(Moment {
                thread: id,
                registers: &registers,
                previous: thread.next,
                previous_pc: arch::pc(&thread.registers),
                shadow: &thread.shadow,
                target,
            });
        }
        if is_trap {
            thread.emulator.run(id, target, &mut registers);
        }
        thread.next = arch::instruction_at(target, arch::pc(&registers));
        thread.registers = registers;

        let is_due = self
            .run
            .interrupt_every
            .is_some_and(|period| self.steps.is_multiple_of(period));
        let signal = if is_trap {
            is_due.then_some(Signal::SIGURG)
        } else {
            Some(signal)
        };
        thread.was_signalled = signal.is_some();
        resume(id, signal);
        Some(())
    }
}
