//! Thread-local storage, whose static blocks lie below the thread pointer.

use object::elf::{self, RelocationType};
use rootward_elf::Segment;

/// Fills a GOT slot with a variable's distance from the thread pointer.
pub(crate) const OFFSET_RELOCATION: RelocationType = elf::R_X86_64_TPOFF64;
/// Fills a GOT slot with a file's index in each thread's table of blocks.
pub(crate) const MODULE_RELOCATION: RelocationType = elf::R_X86_64_DTPMOD64;

/// How far from the thread pointer an executable's block starts, given its `PT_TLS` segment.
pub(crate) fn executable_block(segment: &Segment) -> Option<i64> {
    let start = segment.address.0;
    let end = start.checked_add(segment.memory_size)?;
    let end = end.checked_next_multiple_of(segment.align.max(1))?;
    Some(start.wrapping_sub(end).cast_signed())
}

/// The thread pointer, given the words of a thread's descriptor from `start` on. It is the address
/// of glibc's `tcbhead_t`, whose first and third words point to itself.
pub(crate) fn thread_pointer_among(words: &[u64], start: u64) -> Option<u64> {
    let mut places = words.windows(3).zip((0..).map(|index| start + 8 * index));
    places.find_map(|(head, at)| (head[0] == at && head[2] == at).then_some(at))
}
