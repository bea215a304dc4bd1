//! Finds the code in which libgcc jumps to an exception's landing pad.
//!
//! That code first overwrites its own saved registers and return address with those of the frame
//! that catches, and only then moves the stack pointer. In between, its CFI gives false callers.

use gimli::{CfaRule, X86_64};
use rootward_elf::arch::x86_64::iced_x86::{Decoder, DecoderOptions, FlowControl};
use rootward_elf::{ElfFile, FileOffset};

use crate::cfi::section::{Context, FrameSection};
use crate::cfi::span::{CodeMap, Fixed, Origin, Span};

/// `DW_CFA_def_cfa rcx, 8`, which ends a `__builtin_eh_return`.
const CFA_IN_RCX: &[u8] = &[0x0c, 2, 8];
/// libgcc has four such functions, of about 1 KiB.
const CANDIDATE_LIMIT: usize = 64;
const SIZE_LIMIT: u64 = 16 << 10;

/// The spans of such code, in which a walk must stop.
pub(crate) fn find(file: &ElfFile, eh_frame: &FrameSection, code: &CodeMap) -> Vec<Span> {
    let mut context = Context::new_in();
    let candidates = eh_frame.entries_holding(CFA_IN_RCX).take(CANDIDATE_LIMIT);
    let handovers = candidates.filter_map(|entry| {
        let mut epilogue = None;
        eh_frame.visit_rows(entry, &mut context, |row| {
            let is_in_rcx = matches!(row.columns.cfa(),
                CfaRule::RegisterAndOffset { register, .. } if *register == X86_64::RCX);
            // These functions save rax, which carries the exception. Ordinary ones do not.
            if is_in_rcx && row.columns.register(X86_64::RAX).is_some() {
                epilogue = Some(row.columns.start_address());
            }
        })?;
        let function = eh_frame.span(entry, code, Origin::Fixed(Fixed::DeadEnd))?;
        handover(file, function, epilogue?)
    });
    handovers.collect()
}

/// The span from the call that overwrites the registers, the second to last, to the final jump.
fn handover(file: &ElfFile, function: Span, epilogue: u64) -> Option<Span> {
    let code = file
        .source()
        .read(FileOffset(function.offset), function.size, SIZE_LIMIT)
        .ok()?;
    let mut calls = [None; 2];
    for instruction in Decoder::with_ip(64, &code, function.address, DecoderOptions::NONE) {
        match instruction.flow_control() {
            FlowControl::Call => calls = [calls[1], Some(instruction.ip())],
            FlowControl::IndirectBranch | FlowControl::Return if instruction.ip() >= epilogue => {
                let size = instruction.next_ip() - function.address;
                return Some(Span { size, ..function }.skip(calls[0]? - function.address));
            }
            _ => {}
        }
    }
    None
}
