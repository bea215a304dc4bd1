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
            "adr x9, 2f",
            "adr x10, 3f",
            "2: b 3f",
            "udf #0",
            "3: svc #0",
            out("x9") from,
            out("x10") to,
            in("x8") libc::SYS_bpf,
            inlateout("x0") i64::from(command) => result,
            in("x1") request.as_mut_ptr(),
            in("x2") size_of_val(request),
            options(nostack),
        );
    }
    ((from, to), result)
}
