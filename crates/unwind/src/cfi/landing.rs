//! Finds the code in which libgcc jumps to an exception's landing pad.
//!
//! That code first overwrites its own saved registers and return address with those of the frame
//! that catches, and only then moves the stack pointer. In between, its CFI gives false callers.

use rootward_elf::arch::NativeInstruction;
use rootward_elf::flow::Instruction;
use rootward_elf::{ElfFile, FileOffset};

use super::section::{Context, FrameSection};
use super::span::{CodeMap, Fixed, Origin, Span};
use crate::arch::landing::{MARK, handover, leads_to_landing};

/// The mark also occurs by chance.
const CANDIDATE_LIMIT: usize = 4096;
/// libgcc has four such functions, of about 1 KiB.
const LANDING_LIMIT: usize = 64;
const SIZE_LIMIT: u64 = 16 << 10;

/// The spans of such code, in which a walk must stop.
pub(crate) fn find(file: &ElfFile, eh_frame: &FrameSection, code: &CodeMap) -> Vec<Span> {
    let mut context = Context::new_in();
    let candidates = eh_frame.entries_holding(MARK);
    let landings = candidates.take(CANDIDATE_LIMIT).filter_map(|entry| {
        let mut epilogue = None;
        eh_frame.visit_rows(entry, &mut context, |row| {
            if leads_to_landing(&row) {
                epilogue = Some(row.columns.start_address());
            }
        })?;
        epilogue.zip(eh_frame.span(entry, code, Origin::Fixed(Fixed::DeadEnd)))
    });
    (landings.take(LANDING_LIMIT))
        .flat_map(|(epilogue, function)| handover_in(file, function, epilogue))
        .collect()
}

/// The spans from the call that overwrites the registers to the final jump.
fn handover_in(file: &ElfFile, function: Span, epilogue: u64) -> Vec<Span> {
    let code = file
        .source()
        .read(FileOffset(function.offset), function.size, SIZE_LIMIT);
    let code = Vec::from_iter(NativeInstruction::decode_all(
        &code.unwrap_or_default(),
        function.address,
    ));
    let within = |address: u64| (address - function.address) as usize;
    let parts = handover(&code, epilogue).into_iter();
    parts
        .filter_map(|it| function.part(within(it.start)..within(it.end), Fixed::DeadEnd))
        .collect()
}
