//! A branch whose addresses are known, for the self-test of the CPU's branch records.

use std::arch::asm;

/// Makes a jump, and then a `bpf` system call with no other branch in between. Returns the jump's
/// source and target, and the call's result.
///
/// # Safety
///
/// With this `bpf_attr`, the command must touch no memory but the `bpf_attr` itself.
pub(crate) unsafe fn jump_then_bpf(command: u32, request: &mut [u32]) -> ((u64, u64), i64) {
    let (from, to, result): (u64, u64, i64);
    // SAFETY: the system call touches only `request`, and the registers that it changes are named.
    unsafe {
        asm!(
            "lea r8, [rip + 2f]",
            "lea r9, [rip + 3f]",
            "2: jmp 3f",
            "ud2",
            "3: syscall",
            out("r8") from,
            out("r9") to,
            inlateout("rax") libc::SYS_bpf => result,
            in("rdi") u64::from(command),
            in("rsi") request.as_mut_ptr(),
            in("rdx") size_of_val(request),
            out("rcx") _,
            out("r11") _,
            options(nostack),
        );
    }
    ((from, to), result)
}
