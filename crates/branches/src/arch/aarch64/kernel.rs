//! The kernel's own code: where it lies, and how it is traced.

use rootward_elf::ElfAddress;
use rootward_elf::arch::aarch64::{Instruction, Opcode};
use rootward_elf::flow::Instruction as _;

/// The address of `_stext` in vmlinux, from Linux 6.5 on. Lines are shown only where the names in
/// vmlinux agree with those of the running kernel.
pub(crate) const TEXT_ADDRESS: ElfAddress = ElfAddress(0xffff_8000_8001_0000);
/// `mov x9, x30`
const KEEPS_LINK: u32 = 0xaa1e_03e9;

/// Hides the instruction that ftrace patches, which may be a call and can bear no kprobe, behind the
/// copy of the link register that precedes it. A landing pad may come before both.
pub(crate) fn hide_ftrace_call(function: &mut [Instruction], _is_trampoline: impl Fn(u64) -> bool) {
    let copy = function.iter().take(2).position(|it| it.word == KEEPS_LINK);
    if let Some(patched) = copy.and_then(|index| function.get_mut(index + 1))
        && (patched.opcode == Opcode::BL || patched.is_nop())
        && let Some(copy) = Instruction::decode(&KEEPS_LINK.to_le_bytes(), patched.address())
    {
        *patched = copy;
    }
}
