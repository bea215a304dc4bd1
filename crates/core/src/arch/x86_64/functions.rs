//! Decodes a runtime's functions, to find their parts and the offsets that they use.

use std::ops::Range;

use rootward_elf::arch::x86_64::iced_x86::{Decoder, FlowControl, Instruction};
use rootward_elf::{ElfAddress, ElfFile, FileOffset};
use rootward_symbols::FunctionBounds;
use rootward_unwind::state::CLAIM_LIMIT;

/// The most bytes in all parts of a function. The largest evaluators have a tenth of that.
const FUNCTION_LIMIT: u64 = 2 << 20;

pub(crate) fn decode(elf: &ElfFile, part: &Range<FileOffset>) -> Option<Vec<Instruction>> {
    let bytes = elf
        .source()
        .read(part.start, part.end.0 - part.start.0, FUNCTION_LIMIT)
        .ok()?;
    let decoder = Decoder::with_ip(64, &bytes, elf.address_of(part.start)?.0, 0);
    Some(decoder.into_iter().collect())
}

/// Decodes a function's parts, and adds those that they jump into. That finds its cold parts
/// without symbols, since compilers give each its own FDE.
pub(crate) fn decode_parts(
    elf: &ElfFile,
    parts: &mut Vec<Range<FileOffset>>,
) -> Option<Vec<Instruction>> {
    let (mut code, mut next, mut bytes_left) = (Vec::new(), 0, FUNCTION_LIMIT);
    let bounds = FunctionBounds::read([elf].into_iter());
    while let Some(part) = parts.get(next).filter(|_| next < CLAIM_LIMIT) {
        let first = code.len();
        bytes_left = bytes_left.checked_sub(part.end.0 - part.start.0)?;
        code.extend(decode(elf, part)?);
        for instruction in &code[first..] {
            let part = part_jumped_to(elf, instruction, &bounds);
            let is_new = |new: &Range<_>| parts.iter().all(|old| !old.contains(&new.start));
            let part = part.filter(|new| parts.len() < CLAIM_LIMIT && is_new(new));
            parts.extend(part);
        }
        next += 1;
    }
    Some(code)
}

/// The file's bytes that the FDE at this address covers.
pub(crate) fn part_at(
    elf: &ElfFile,
    bounds: &FunctionBounds,
    address: u64,
) -> Option<Range<FileOffset>> {
    let part = bounds.function(address)?;
    let start = elf.offset_of(ElfAddress(part.start))?;
    Some(start..FileOffset(start.0.checked_add(part.end - part.start)?))
}

pub(crate) fn jump_target(instruction: &Instruction) -> Option<u64> {
    use FlowControl::{ConditionalBranch, UnconditionalBranch};
    let jumps = matches!(
        instruction.flow_control(),
        ConditionalBranch | UnconditionalBranch
    );
    jumps.then(|| instruction.near_branch_target())
}

/// `None` if the jump may be a tail call.
fn part_jumped_to(
    elf: &ElfFile,
    instruction: &Instruction,
    bounds: &FunctionBounds,
) -> Option<Range<FileOffset>> {
    let target = jump_target(instruction)?;
    let is_plain = instruction.flow_control() == FlowControl::UnconditionalBranch;
    part_at(elf, bounds, target).filter(|_| !is_plain || bounds.span(target).start != target)
}
