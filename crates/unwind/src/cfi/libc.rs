//! The parts of the C library whose CFI misleads: trampolines, which are returned to but never
//! called, the context switch between fibers, and assembly whose CFI omits its pushes. They are
//! recognized by their machine code, so stripped files work too.

use memchr::memmem;
use rootward_elf::{ElfFile, FileOffset};

use super::section::FrameSection;
use super::span::{Fixed, Origin, Span};
use crate::arch::libc::{SWITCH_END, SWITCH_START, starts_by_saving, trampoline};

const PT_INTERP: u32 = 3;
/// None of these functions takes more bytes.
const SIZE_LIMIT: u64 = 1024;
const WINDOW_SIZE: u64 = 64 << 10;

/// Whether the file runs without a dynamic loader, so that any C library is linked into it.
pub(super) fn is_self_contained(file: &ElfFile) -> bool {
    file.entry().0 != 0 && !file.segments().iter().any(|s| s.kind == PT_INTERP)
}

/// Finds the misleading parts among `functions`, which are in order of offset.
pub(super) fn find(file: &ElfFile, eh_frame: &FrameSection, functions: &[Span]) -> Vec<Span> {
    let file_size = file.source().size().unwrap_or(0);
    let switch_start = memmem::Finder::new(SWITCH_START);
    let (mut window_start, mut window) = (0, Vec::new());
    let mut found = Vec::new();
    for function in functions {
        let has_fde = matches!(function.origin, Origin::EhFrame(_) | Origin::DebugFrame(_));
        if !has_fde || function.size > SIZE_LIMIT {
            continue;
        }
        let reach = file_size.min(function.offset + SIZE_LIMIT);
        if reach > window_start + window.len() as u64 {
            window_start = function.offset;
            let size = WINDOW_SIZE.min(file_size.saturating_sub(window_start));
            let Ok(bytes) = file
                .source()
                .read(FileOffset(window_start), size, WINDOW_SIZE)
            else {
                break;
            };
            window = bytes;
        }
        let within = |offset: u64| offset.saturating_sub(window_start) as usize;
        let onward = window
            .get(within(function.offset)..within(reach))
            .unwrap_or_default();
        let code = onward.get(..function.size as usize).unwrap_or_default();
        if let Some((skipped, fixed, before)) = trampoline(code) {
            let origin = Origin::Fixed(fixed);
            let trampoline = Span {
                origin,
                ..*function
            }
            .skip(skipped);
            found.extend(trampoline.byte_before(before));
            found.push(trampoline);
        } else if starts_by_saving(code)
            && matches!(function.origin, Origin::EhFrame(entry) if eh_frame.is_blank(entry))
        {
            found.push(Span {
                origin: Origin::Fixed(Fixed::Unstated),
                ..*function
            });
        } else if let Some(start) = switch_start.find(code)
            && let Some(length) = memmem::find(&onward[start..], SWITCH_END)
        {
            // The end may lie in the next FDE.
            let size = (start + length + SWITCH_END.len()) as u64;
            let origin = Origin::Fixed(Fixed::DeadEnd);
            let fits = function.address.checked_add(size).is_some();
            found.extend(fits.then(|| {
                Span {
                    size,
                    origin,
                    ..*function
                }
                .skip(start as u64)
            }));
        }
    }
    found
}
