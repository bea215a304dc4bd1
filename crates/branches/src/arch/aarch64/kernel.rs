//! The kernel's own code: where it lies, and how it is traced.

use rootward_elf::ElfAddress;
use rootward_elf::arch::aarch64::{Instruction, Opcode};
use rootward_elf::flow::Instruction as _;

/// The address of `_stext` in vmlinux, from Linux 6.5 on. Lines are shown only where the names in
/// vmlinux agree with those of the running kernel.
pub(crate) const TEXT_ADDRESS: ElfAddress = ElfAddress(0xffff_8000_8001_0000);
const NOP: u32 = 0xd503_201f;
/// `mov x9, x30`
const KEEPS_LINK: u32 = 0xaa1e_03e9;

/// Turns a function's opening call of a tracer's trampoline back into the no-op that ftrace
/// replaced. It follows a copy of the link register, which a landing pad may precede.
pub(crate) fn hide_ftrace_call(function: &mut [Instruction], _is_trampoline: impl Fn(u64) -> bool) {
    let copy = function.iter().take(2).position(|it| it.word == KEEPS_LINK);
    if let Some(call) = copy.and_then(|index| function.get_mut(index + 1))
        && call.opcode == Opcode::BL
        && let Some(nop) = Instruction::decode(&NOP.to_le_bytes(), call.address())
    {
        *call = nop;
    }
}
