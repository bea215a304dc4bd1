//! x86-64.

use nix::libc::{SYS_rt_sigreturn, user_regs_struct};
use nix::unistd::Pid;
use rootward_unwind::state::Cursor;

use super::super::shadow::{Instruction, Shadow};
use super::super::target::Target;

pub fn pc(registers: &user_regs_struct) -> u64 {
    registers.rip
}

pub fn sp(registers: &user_regs_struct) -> u64 {
    registers.rsp
}

pub fn cursor(r: &user_regs_struct) -> Cursor {
    Cursor::at_instruction([
        r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12,
        r.r13, r.r14, r.r15, r.rip,
    ])
}

pub fn instruction_at(target: &Target, pc: u64) -> Instruction {
    let code = target.word(pc).unwrap_or(0).to_le_bytes();
    let is_prefix =
        |byte: &u8| matches!(byte, 0x2e | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf2 | 0xf3);
    match code[code.iter().take_while(|byte| is_prefix(byte)).count()..] {
        [0xe8, ..] => Instruction::Call,
        [0xff, operand, ..] if operand & 0x38 == 0x10 => Instruction::Call,
        [0xff, operand, ..] if operand & 0x38 == 0x20 => Instruction::IndirectJump,
        [0xc2 | 0xc3, ..] => Instruction::Return,
        [0x0f, 0x05, ..] => Instruction::Syscall,
        _ => Instruction::Other,
    }
}

/// Follows an instruction from one state to the next. If a signal came first, it did not run.
pub fn follow(
    shadow: &mut Shadow,
    target: &Target,
    instruction: Instruction,
    before: &user_regs_struct,
    after: &user_regs_struct,
) {
    let top_word = || target.word(after.rsp).unwrap();
    let has_left_frame = shadow
        .stack_pointers()
        .next()
        .is_some_and(|it| after.rsp >= it);
    let returns = instruction == Instruction::Return && after.rsp > before.rsp;
    let leaves =
        instruction == Instruction::IndirectJump && after.rip != before.rip && has_left_frame;
    match instruction {
        Instruction::Call if after.rsp == before.rsp - 8 => {
            shadow.push(top_word() - 1, top_word(), before.rsp)
        }
        _ if (returns || leaves) && shadow.resume(after.rip, after.rsp) => {}
        _ if leaves || (returns && shadow.stack_pointers().any(|it| it == after.rsp)) => {
            shadow.land(after.rsp)
        }
        // A fiber starts, as if called from a trampoline.
        _ if returns => shadow.start_fiber(top_word(), after.rsp + 8),
        Instruction::Syscall
            if before.rax == SYS_rt_sigreturn as u64 && after.rsp != before.rsp =>
        {
            shadow.pop()
        }
        _ => {}
    }
}

/// The kernel has started a handler, as if a trampoline had called it.
pub fn enter_handler(
    shadow: &mut Shadow,
    target: &Target,
    before: &user_regs_struct,
    after: &user_regs_struct,
) {
    // To restart a system call, the kernel backs up over its two bytes.
    let resumes_at = target.word(after.rsp + 176).unwrap();
    assert!([before.rip, before.rip - 2].contains(&resumes_at));
    shadow.interrupt(resumes_at, before.rsp);
    let trampoline = target.word(after.rsp).unwrap();
    shadow.push(trampoline, trampoline, after.rsp + 8);
}

/// Every instruction can be stepped.
#[derive(Default)]
pub struct Emulator {}

impl Emulator {
    pub fn run(&mut self, _thread: Pid, _target: &Target, _registers: &mut user_regs_struct) {}
}
