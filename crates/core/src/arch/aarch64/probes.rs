//! Where a uprobe may go, and what it would harm.

use rootward_elf::arch::aarch64::{Instruction, Opcode};
use rootward_elf::flow::Instruction as _;

/// What uprobes put into text: `brk #5`.
pub(crate) const BREAKPOINT: [u8; 4] = 0xd420_00a0_u32.to_le_bytes();
/// The instructions of [`is_misread`], as part of a message.
pub(crate) const MISREAD: &str = "an exclusive, authenticating, literal or system";
/// The condition "unsigned lower or same".
const NOT_HIGHER: u8 = 9;
/// The register of the goroutine.
const GOROUTINE: u8 = 28;

/// Whether uprobes can neither step nor emulate it (see `arm_probe_decode_insn()`), or do it wrong:
/// before Linux 6.12 they read a literal as the kernel would, and they take any hint that they do
/// not know, such as a check of the return address, for a danger.
pub(crate) fn is_misread(instruction: &Instruction) -> bool {
    use Opcode::*;
    match instruction.opcode {
        LDR | LDRSW | PRFM => instruction.target().is_some(),
        LDXR | LDXRB | LDXRH | LDXP | LDAXR | LDAXRB | LDAXRH | LDAXP => true,
        STXR | STXRB | STXRH | STXP | STLXR | STLXRB | STLXRH | STLXP => true,
        // These share the exclusives' class of encodings.
        LDAR | LDARB | LDARH | STLR | STLRB | STLRH | CAS(_) | CASB(_) | CASH(_) | CASP(_) => true,
        BLRAA | BLRAAZ | BLRAB | BLRABZ | BRAA | BRAAZ | BRAB | BRABZ | RETAA | RETAB => true,
        SVC | BRK | HLT | UDF | MSR | BCcc(_) => true,
        _ => instruction.is_hint() && !is_steppable_hint(instruction.word >> 5 & 127),
    }
}

/// As `aarch64_insn_is_steppable_hint()`: `nop`, `xpaclri`, those that sign, and `bti`.
fn is_steppable_hint(number: u32) -> bool {
    matches!(number, 0 | 7 | 8 | 10 | 24..=27 | 32 | 34 | 36 | 38)
}

/// Whether a uprobe may sit on it.
pub fn is_safe_to_probe(instruction: &Instruction) -> bool {
    !is_misread(instruction)
}

/// The address just past a Go function's stack check, which each call passes once. The entry runs
/// again after the stack grows or the goroutine is preempted (see `stacksplit()` in Go's
/// cmd/internal/obj/arm64).
pub(crate) fn after_go_stack_check(opening: &[u8], address: u64) -> Option<u64> {
    let mut first = Instruction::decode_all(opening, address).take(8);
    first.next()?.access().filter(|it| it.base == GOROUTINE)?;
    Some(first.find(|it| it.opcode == Opcode::Bcc(NOT_HIGHER))?.end())
}
