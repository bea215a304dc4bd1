//! The parts of the C library whose CFI misleads: trampolines, which are returned to but never
//! called, the context switch between fibers, and assembly whose CFI omits its pushes. They are
//! recognized by their machine code, so stripped files work too. .NET has such a trampoline too.

use std::ops::Range;

use memchr::memmem;
use rootward_elf::{ElfFile, FileOffset};

use super::section::FrameSection;
use super::span::{CodeMap, Fixed, Origin, Span};

const PT_INTERP: u32 = 3;
/// None of these functions takes more bytes.
const SIZE_LIMIT: u64 = 1024;
const WINDOW_SIZE: u64 = 64 << 10;

type Parts = Vec<(Range<usize>, Fixed)>;
/// The offset of its entry, its rule, and the rule for the byte before.
type Trampoline = (u64, Fixed, Fixed);

/// How one architecture's are recognized.
pub(crate) struct Signatures {
    pub trampoline: fn(code: &[u8]) -> Option<Trampoline>,
    /// Whether the first instruction makes a frame.
    pub starts_by_saving: fn(code: &[u8]) -> bool,
    /// The parts of a function whose CFI is false. It is the first `size` bytes of `onward`.
    pub misleading_parts: fn(onward: &[u8], size: usize) -> Parts,
    /// The same for the code at a program's entry point.
    pub misleading_entry: fn(code: &[u8]) -> Parts,
}

/// Whether the file is glibc or .NET's, or runs without a dynamic loader and so has any C library linked in.
pub(super) fn may_be_in(file: &ElfFile) -> bool {
    let is_interpreted = file.segments().iter().any(|s| s.kind == PT_INTERP);
    let names = file.section(".gnu.version_d").map(|_| file.dynamic_names());
    let has = |name: &[u8]| {
        names
            .as_ref()
            .is_some_and(|it| memmem::find(it, name).is_some())
    };
    let is_run = file.entry().0 != 0;
    is_run && (!is_interpreted || has(b"gnu_get_libc_release\0")) || has(b"g_dacTable\0")
}

/// Finds the misleading parts among `functions`, which are in order of offset.
pub(super) fn find(
    file: &ElfFile,
    signatures: &Signatures,
    eh_frame: &FrameSection,
    functions: &[Span],
) -> Vec<Span> {
    let file_size = file.source().size().unwrap_or(0);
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
        if let Some((skipped, fixed, before)) = (signatures.trampoline)(code) {
            let origin = Origin::Fixed(fixed);
            let trampoline = Span {
                origin,
                ..*function
            }
            .skip(skipped);
            found.extend(trampoline.byte_before(before));
            found.push(trampoline);
        } else if (signatures.starts_by_saving)(code)
            && matches!(function.origin, Origin::EhFrame(entry) if eh_frame.is_blank(entry))
        {
            found.push(Span {
                origin: Origin::Fixed(Fixed::Unstated),
                ..*function
            });
        } else {
            let parts = (signatures.misleading_parts)(onward, code.len()).into_iter();
            found.extend(parts.filter_map(|(part, fixed)| function.part(part, fixed)));
        }
    }
    found
}

/// Finds the misleading parts of the code at a program's entry point, which every program has.
pub(super) fn find_at_entry(file: &ElfFile, signatures: &Signatures, code: &CodeMap) -> Vec<Span> {
    const ENTRY_SIZE: u64 = 80;
    let parts = || {
        let entry = code.span(file.entry().0, ENTRY_SIZE, Origin::Fixed(Fixed::Root))?;
        let bytes = file
            .source()
            .read(FileOffset(entry.offset), entry.size, ENTRY_SIZE)
            .ok()?;
        let parts = (signatures.misleading_entry)(&bytes).into_iter();
        Some(
            parts
                .filter_map(|(part, fixed)| entry.part(part, fixed))
                .collect(),
        )
    };
    parts().unwrap_or_default()
}
