//! The parts of the C library whose CFI misleads: trampolines, which are returned to but never
//! called, the context switch between fibers, and assembly whose CFI omits its pushes. They are
//! recognized by their machine code, so stripped files work too.

use memchr::memmem;
use rootward_elf::{ElfFile, FileOffset};

use super::section::FrameSection;
use super::span::{Fixed, Origin, Span};

const PT_INTERP: u32 = 3;
/// None of these functions takes more bytes.
const SIZE_LIMIT: u64 = 1024;
const WINDOW_SIZE: u64 = 64 << 10;

const NOP: &[u8] = &[0x90];
const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
/// `mov $SYS_rt_sigreturn, %rax; syscall`, with each width of the move.
const SIGRETURNS: [&[u8]; 2] = [
    &[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05],
    &[0xb8, 15, 0, 0, 0, 0x0f, 0x05],
];
/// `mov %rbx, %rsp`, with which glibc's `__start_context` drops the fiber's arguments.
const DROP_ARGUMENTS: &[u8] = &[0x48, 0x89, 0xdc];
/// `mov (%rsp), %rdi`, and `pop %rdi` in older versions.
const LOAD_LINKS: [&[u8]; 2] = [&[0x48, 0x8b, 0x3c, 0x24], &[0x5f]];
/// `test %rdi, %rdi; je`, with which it then asks whether a context is linked.
const TEST_LINK: &[u8] = &[0x48, 0x85, 0xff, 0x74];
/// `mov 160(%rdx), %rsp; mov 128(%rdx), %rbx`: `setcontext` and `swapcontext` change stacks.
const SWITCH_START: &[u8] = &[
    0x48, 0x8b, 0xa2, 160, 0, 0, 0, 0x48, 0x8b, 0x9a, 128, 0, 0, 0,
];
/// `xor %eax, %eax; ret`: they resume the fiber, or start it.
const SWITCH_END: &[u8] = &[0x31, 0xc0, 0xc3];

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
        } else if starts_with_push(code)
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

/// If `code` is a trampoline: the offset of its entry, its rule, and the rule for the byte before.
fn trampoline(code: &[u8]) -> Option<(u64, Fixed, Fixed)> {
    // An FDE may start a byte early, for unwinders that look up a return address less one.
    for skipped in [0, 1] {
        let body = without(code.get(skipped..)?, ENDBR64);
        if SIGRETURNS.iter().any(|call| body.starts_with(call)) {
            return Some((skipped as u64, Fixed::Signal, Fixed::BeforeSignal));
        }
    }
    let body = without(without(code, NOP), ENDBR64).strip_prefix(DROP_ARGUMENTS)?;
    let body = LOAD_LINKS
        .iter()
        .find_map(|load| body.strip_prefix(*load))?;
    let skipped = code.starts_with(NOP).into();
    body.starts_with(TEST_LINK)
        .then_some((skipped, Fixed::Root, Fixed::BeforeRoot))
}

/// Whether the first instruction saves rbx, rbp or one of r12 to r15.
fn starts_with_push(code: &[u8]) -> bool {
    matches!(
        without(code, ENDBR64),
        [0x53 | 0x55, ..] | [0x41, 0x54..=0x57, ..]
    )
}

fn without<'a>(code: &'a [u8], prefix: &[u8]) -> &'a [u8] {
    code.strip_prefix(prefix).unwrap_or(code)
}
