//! The parts and the prologue of the evaluation function.

use std::ops::Range;

use rootward_elf::arch::x86_64::iced_x86::{Code, Decoder, FlowControl, Instruction, Register};
use rootward_elf::{ElfAddress, ElfFile, FileOffset};
use rootward_symbols::FunctionBounds;

use crate::runtimes::python::abi::PythonLayout;

pub(crate) fn decode(
    elf: &ElfFile,
    part: &Range<FileOffset>,
    bytes_left: &mut u64,
) -> Option<Vec<Instruction>> {
    let size = part.end.0 - part.start.0;
    *bytes_left = bytes_left.checked_sub(size)?;
    let bytes = elf.source().read(part.start, size, size).ok()?;
    let decoder = Decoder::with_ip(64, &bytes, elf.address_of(part.start)?.0, 0);
    Some(decoder.into_iter().collect())
}

/// The code range that this instruction jumps into, unless the jump may be a tail call. This finds
/// a function's cold parts without symbols, since compilers give each its own FDE.
pub(crate) fn part_jumped_to(
    elf: &ElfFile,
    instruction: &Instruction,
    bounds: &FunctionBounds,
) -> Option<Range<FileOffset>> {
    let target = jump_target(instruction)?;
    let part = bounds.function(target)?;
    let may_be_tail_call =
        target == part.start && instruction.flow_control() == FlowControl::UnconditionalBranch;
    let start = elf.offset_of(ElfAddress(part.start))?;
    let end = FileOffset(start.0.checked_add(part.end - part.start)?);
    (!may_be_tail_call).then_some(start..end)
}

fn jump_target(instruction: &Instruction) -> Option<u64> {
    use FlowControl::{ConditionalBranch, UnconditionalBranch};
    let jumps = matches!(
        instruction.flow_control(),
        ConditionalBranch | UnconditionalBranch
    );
    jumps.then(|| instruction.near_branch_target())
}

/// How many bytes at the evaluation function's entry run only before the call's Python frame is
/// linked in and started.
pub(crate) fn prologue_size(code: &[Instruction], layout: &PythonLayout) -> u32 {
    let from_entry = |address: u64| address.wrapping_sub(layout.evaluator);
    let size = if layout.minor == 10 {
        let starts_frame = |it: &&Instruction| {
            it.code() == Code::Mov_rm8_imm8
                && it.immediate8() == 0
                && it.memory_base() != Register::RSP
                && it.memory_displacement32() == layout.frame_state
        };
        let store = code.iter().take(256).find(starts_frame);
        store.map(|store| from_entry(store.next_ip()))
    } else {
        // From 3.11, a Python-to-Python call jumps back to just after the prologue. So that ends at
        // the lowest jump target, or at the first unconditional jump if that is earlier.
        let targets = code.iter().filter_map(jump_target).map(from_entry);
        let leaves = |it: &&Instruction| it.is_jmp_short_or_near() || it.is_jmp_near_indirect();
        let first_jump = code.iter().find(leaves).map(|jump| from_entry(jump.ip()));
        targets.chain(first_jump).min()
    };
    size.and_then(|size| size.try_into().ok()).unwrap_or(0)
}
