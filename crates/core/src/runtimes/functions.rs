//! Decodes a runtime's functions, to find their parts and the offsets that they use.

use std::ops::Range;

use rootward_elf::flow::{Flow, Instruction as _, Recent};
use rootward_elf::{ElfAddress, ElfFile, FileOffset};
use rootward_symbols::FunctionBounds;
use rootward_unwind::state::CLAIM_LIMIT;

use crate::arch::Instruction;

/// The most bytes in all parts of a function. The largest evaluators have a tenth of that.
const FUNCTION_LIMIT: u64 = 2 << 20;

pub(crate) fn decode(elf: &ElfFile, part: &Range<FileOffset>) -> Option<Vec<Instruction>> {
    let bytes = elf
        .source()
        .read(part.start, part.end.0 - part.start.0, FUNCTION_LIMIT)
        .ok()?;
    Some(decode_bytes(&bytes, elf.address_of(part.start)?.0))
}

/// What is no instruction is passed over.
pub(crate) fn decode_bytes(bytes: &[u8], start: u64) -> Vec<Instruction> {
    let (mut code, mut at) = (Vec::new(), 0);
    while let Some(rest) = bytes.get(at..) {
        let first = code.len();
        code.extend(Instruction::decode_all(rest, start.wrapping_add(at as u64)));
        let end = code[first..]
            .last()
            .map(|last| last.end().wrapping_sub(start));
        at = end.map_or(at, |end| end as usize) + Instruction::SHORTEST;
    }
    code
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
    match instruction.flow(Recent::default()) {
        Flow::Branch(target) | Flow::Jump(target) => Some(target.0),
        _ => None,
    }
}

/// Where a function jumps to as it ends.
pub(crate) fn tail_call(code: &[Instruction]) -> Option<u64> {
    let own = code.first()?.address()..code.last()?.end();
    code.iter().find_map(|it| match it.flow(Recent::default()) {
        Flow::Jump(target) if !own.contains(&target.0) => Some(target.0),
        _ => None,
    })
}

/// `None` if the jump may be a tail call.
fn part_jumped_to(
    elf: &ElfFile,
    instruction: &Instruction,
    bounds: &FunctionBounds,
) -> Option<Range<FileOffset>> {
    let target = jump_target(instruction)?;
    let is_plain = matches!(instruction.flow(Recent::default()), Flow::Jump(_));
    part_at(elf, bounds, target).filter(|_| !is_plain || bounds.span(target).start != target)
}
