//! Thread-local storage, whose static blocks lie above the thread pointer.

use object::elf::{self, RelocationType};
use rootward_elf::Segment;

/// Fills a GOT slot with a variable's distance from the thread pointer.
pub(crate) const OFFSET_RELOCATION: RelocationType = elf::R_AARCH64_TLS_TPREL;
/// Fills a GOT slot with a file's index in each thread's table of blocks.
pub(crate) const MODULE_RELOCATION: RelocationType = elf::R_AARCH64_TLS_DTPMOD;
/// Fills two GOT slots with a function that finds a variable, and its argument.
pub(crate) const DESCRIPTOR_RELOCATION: RelocationType = elf::R_AARCH64_TLSDESC;
/// The size of `tcbhead_t`, which the thread pointer points to.
const HEAD_SIZE: u64 = 16;
/// The first TLS block starts less than this far above the thread pointer.
const FIRST_BLOCK_REACH: u64 = 4096;

/// How far from the thread pointer an executable's block starts, given its `PT_TLS` segment.
pub(crate) fn executable_block(segment: &Segment) -> Option<i64> {
    let misalignment = segment.address.0.wrapping_sub(HEAD_SIZE) % segment.align.max(1);
    i64::try_from(HEAD_SIZE.checked_add(misalignment)?).ok()
}

/// The thread pointer, given the address of a thread's list of robust mutexes, and a way to fill
/// words from memory. It lies just past glibc's descriptor, which holds that list. It points to
/// the address of a table whose first TLS block comes right after it.
pub(crate) fn thread_pointer(
    list: u64,
    read: impl Fn(u64, &mut [u64]) -> Option<()>,
) -> Option<u64> {
    let (start, mut after) = (list & !15, [0; 256]);
    // The descriptor may end with its mapping.
    (200..=256)
        .rev()
        .step_by(8)
        .find_map(|count| read(start, &mut after[..count]))?;
    let mut places = (start..).step_by(16).zip(after.into_iter().step_by(2));
    places.find_map(|(at, table)| {
        let mut block = [0];
        read(table.checked_add(16).filter(|_| table != 0)?, &mut block)?;
        (1..=FIRST_BLOCK_REACH)
            .contains(&block[0].wrapping_sub(at))
            .then_some(at)
    })
}
