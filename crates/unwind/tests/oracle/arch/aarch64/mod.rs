//! arm64.

use nix::libc::{SYS_rt_sigreturn, user_regs_struct};
use nix::sys::ptrace;
use nix::unistd::Pid;
use rootward_unwind::state::Cursor;

use super::super::shadow::{Instruction, Shadow};
use super::super::target::Target;

/// `ldr x2, [x0, #432]; mov sp, x2`, by which `setcontext` arrives on another stack.
const SWITCHES: u64 = 0x9100_005f_f940_d802;
/// `mov x0, x19; cbnz x0`, by which a fiber's trampoline goes on to the linked context.
const GOES_TO_LINK: (u64, u64) = (0xff00_001f_ffff_ffff, 0xb500_0000_aa13_03e0);

pub fn pc(registers: &user_regs_struct) -> u64 {
    registers.pc
}

pub fn sp(registers: &user_regs_struct) -> u64 {
    registers.sp
}

pub fn cursor(r: &user_regs_struct) -> Cursor {
    Cursor::at_instruction([&r.regs[..], &[r.sp, r.pc]].concat().try_into().unwrap())
}

pub fn instruction_at(target: &Target, pc: u64) -> Instruction {
    match target.word(pc).unwrap_or(0) as u32 {
        word if word >> 26 == 0x25 || word & 0xfeff_f000 == 0xd63f_0000 => Instruction::Call,
        word if word & 0xffff_f000 == 0xd65f_0000 => Instruction::Return,
        word if word & 0xfeff_f000 == 0xd61f_0000 => Instruction::IndirectJump,
        0xd400_0001 => Instruction::Syscall,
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
    let link = after.regs[30];
    let last_two = target.word(before.pc - 4).unwrap_or(0);
    match instruction {
        _ if (after.pc, after.sp) == (before.pc, before.sp) => {}
        Instruction::Call => shadow.push(link - 1, link, before.sp),
        Instruction::Return | Instruction::IndirectJump if shadow.resume(after.pc, after.sp) => {}
        Instruction::Return => shadow.land(after.sp),
        // A fiber goes on inside its `swapcontext`, or starts as if called from a trampoline.
        Instruction::Other if last_two == SWITCHES => match shadow.resume(link, after.sp) {
            true => shadow.push(link - 1, link, after.sp),
            false => shadow.start_fiber(link, after.sp),
        },
        Instruction::Other
            if last_two & GOES_TO_LINK.0 == GOES_TO_LINK.1 && before.pc.wrapping_sub(link) <= 8 =>
        {
            shadow.start_fiber(link, after.sp)
        }
        Instruction::Syscall
            if before.regs[8] == SYS_rt_sigreturn as u64 && after.sp != before.sp =>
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
    // To restart a system call, the kernel backs up over it.
    let resumes_at = target.word(after.sp + 568).unwrap();
    assert!([before.pc, before.pc - 4].contains(&resumes_at));
    shadow.interrupt(resumes_at, before.sp);
    shadow.push(after.regs[30], after.regs[30], after.sp);
}

/// What a thread's last exclusive load has read.
#[derive(Default)]
pub struct Emulator(Option<Vec<u8>>);

impl Emulator {
    /// Each step's trap makes an exclusive store fail, so this does its work, if it is next.
    pub fn run(&mut self, thread: Pid, target: &Target, registers: &mut user_regs_struct) {
        let word = target.word(registers.pc).unwrap_or(0) as u32;
        if word & 0x3fa0_0000 != 0x0800_0000 {
            return;
        }
        let field = |low: u32| (word >> low & 31) as usize;
        let value = |number: usize| registers.regs.get(number).copied();
        let (address, size) = (value(field(5)).unwrap_or(registers.sp), 1 << (word >> 30));
        let mut bytes = target.word(address).unwrap().to_le_bytes();
        if word >> 22 & 1 != 0 {
            self.0 = Some(bytes[..size].into());
        } else if self.0.take().is_some_and(|loaded| loaded == bytes[..size]) {
            bytes[..size].copy_from_slice(&value(field(0)).unwrap_or(0).to_le_bytes()[..size]);
            target.write(address, &bytes[..size]);
            (registers.regs[field(16)], registers.pc) = (0, registers.pc + 4);
            ptrace::setregs(thread, *registers).unwrap();
        }
    }
}
