//! The kernel's own code: where it lies, and how it is traced.

use rootward_elf::ElfAddress;
use rootward_elf::arch::x86_64::ENDBR64;
use rootward_elf::arch::x86_64::iced_x86::{Code, Instruction, OpKind};

/// The address of `_stext` in vmlinux.
pub(crate) const TEXT_ADDRESS: ElfAddress = ElfAddress(0xffff_ffff_8100_0000);

/// Turns a function's opening call of a tracer's trampoline back into the no-op that ftrace
/// replaced. The call comes first, or after an `endbr64`.
pub(crate) fn hide_ftrace_call(function: &mut [Instruction], is_trampoline: impl Fn(u64) -> bool) {
    let start = function.first().map_or(0, Instruction::ip);
    for opening in function.iter_mut().take(2) {
        if opening.is_call_near()
            && [0, ENDBR64.len() as u64].contains(&(opening.ip() - start))
            && is_trampoline(opening.near_branch_target())
        {
            opening.set_code(Code::Nopd);
            opening.set_op0_kind(OpKind::Register);
        }
    }
}
