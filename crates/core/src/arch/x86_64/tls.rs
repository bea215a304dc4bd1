//! Thread-local storage, whose static blocks lie below the thread pointer.

use object::elf::{self, RelocationType};
use rootward_elf::Segment;

/// Fills a GOT slot with a variable's distance from the thread pointer.
pub(crate) const OFFSET_RELOCATION: RelocationType = elf::R_X86_64_TPOFF64;
/// Fills a GOT slot with a file's index in each thread's table of blocks.
pub(crate) const MODULE_RELOCATION: RelocationType = elf::R_X86_64_DTPMOD64;
/// Fills two GOT slots with a function that finds a variable, and its argument.
pub(crate) const DESCRIPTOR_RELOCATION: RelocationType = elf::R_X86_64_TLSDESC;

/// How far from the thread pointer an executable's block starts, given its `PT_TLS` segment.
pub(crate) fn executable_block(segment: &Segment) -> Option<i64> {
    let start = segment.address.0;
    let end = start.checked_add(segment.memory_size)?;
    let end = end.checked_next_multiple_of(segment.align.max(1))?;
    Some(start.wrapping_sub(end).cast_signed())
}

/// The thread pointer, given the address of a thread's list of robust mutexes, and a way to fill
/// words from memory. It is the address of glibc's `tcbhead_t`, which lies before that list, and
/// whose first and third words point to itself.
pub(crate) fn thread_pointer(
    list: u64,
    read: impl Fn(u64, &mut [u64]) -> Option<()>,
) -> Option<u64> {
    let mut words = [0; 128];
    let start = list.checked_sub(size_of_val(&words) as u64)?;
    read(start, &mut words)?;
    let mut places = words.windows(3).zip((0..).map(|index| start + 8 * index));
    places.find_map(|(head, at)| (head[0] == at && head[2] == at).then_some(at))
}
