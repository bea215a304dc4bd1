//! Where a uprobe may go, and what it would harm.

use rootward_elf::arch::x86_64::iced_x86::{
    Decoder, DecoderOptions, EncodingKind, Instruction, Mnemonic, Register,
};

/// What uprobes and debuggers put into text: `int3`.
pub(crate) const BREAKPOINT: [u8; 1] = [0xcc];
/// The instructions of [`is_misread`], as part of a message.
pub(crate) const MISREAD: &str = "an AVX (VEX or EVEX)";

/// Whether uprobes may take it for another instruction. They go by the opcode and ignore a VEX or
/// EVEX prefix, and so emulate some of those as jumps (see `branch_setup_xol_ops()`).
pub(crate) fn is_misread(instruction: &Instruction) -> bool {
    instruction.encoding() != EncodingKind::Legacy
}

/// Besides what `is_misread` finds, uprobes mistake `xchg r8, rax` for a no-op, and refuse lock
/// and most segment prefixes (see `is_prefix_bad()`). They single-step with the trap flag set, so
/// instructions that would expose it are left out too.
pub fn is_safe_to_probe(instruction: &Instruction) -> bool {
    use Mnemonic::{Int, Popfq, Pushfq, Syscall, Xchg};
    use Register::{CS, DS, ES, SS};
    !matches!(
        instruction.mnemonic(),
        Int | Popfq | Pushfq | Syscall | Xchg
    ) && !is_misread(instruction)
        && !instruction.has_lock_prefix()
        && !matches!(instruction.segment_prefix(), CS | DS | ES | SS)
}

/// The address just past a Go function's stack check, which each call passes once. The entry runs
/// again after the stack grows or the goroutine is preempted (see `stacksplit()` in Go's
/// cmd/internal/obj/x86).
pub(crate) fn after_go_stack_check(opening: &[u8], address: u64) -> Option<u64> {
    let is_check = |it: &Instruction| {
        it.mnemonic() == Mnemonic::Cmp
            && it.memory_base() == Register::R14
            && matches!(it.op0_register(), Register::RSP | Register::R12)
    };
    let decoder = Decoder::with_ip(64, opening, address, DecoderOptions::NONE);
    let mut first = decoder.into_iter().take(8);
    first.find(is_check)?;
    let jump = first.next().filter(|it| it.mnemonic() == Mnemonic::Jbe)?;
    Some(jump.next_ip())
}
