//! The machine code by which the C library's misleading parts are known.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::{self, Finder};
use rootward_elf::arch::x86_64::ENDBR64;

use crate::cfi::libc::Signatures;
use crate::cfi::span::Fixed;

pub(super) const SIGNATURES: Signatures = Signatures {
    trampoline,
    starts_by_saving,
    misleading_parts,
    misleading_entry,
};

const NOP: &[u8] = &[0x90];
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
/// Pushes of rax, rbp, rbx and r15 to r12: .NET's `OnHijackTripThread`. To stop a thread, its
/// collector puts this in the place of a return address, and keeps the true one off the stack.
const HIJACK: &[u8] = b"\x50\x55\x53\x41\x57\x41\x56\x41\x55\x41\x54";

fn trampoline(code: &[u8]) -> Option<(u64, Fixed, Fixed)> {
    if code.starts_with(HIJACK) {
        return Some((0, Fixed::DeadEnd, Fixed::BeforeDeadEnd));
    }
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
fn starts_by_saving(code: &[u8]) -> bool {
    matches!(
        without(code, ENDBR64),
        [0x53 | 0x55, ..] | [0x41, 0x54..=0x57, ..]
    )
}

/// The part of a function that changes to another stack. The function is the first `size` bytes of
/// `onward`, and that part may end in the next FDE.
fn misleading_parts(onward: &[u8], size: usize) -> Vec<(Range<usize>, Fixed)> {
    static START: LazyLock<Finder> = LazyLock::new(|| Finder::new(SWITCH_START));
    let switch = START.find(&onward[..size]).and_then(|start| {
        Some(start..start + memmem::find(&onward[start..], SWITCH_END)? + SWITCH_END.len())
    });
    Vec::from_iter(switch.map(|part| (part, Fixed::DeadEnd)))
}

/// The CFI of `_start` is true.
fn misleading_entry(_code: &[u8]) -> Vec<(Range<usize>, Fixed)> {
    Vec::new()
}

fn without<'a>(code: &'a [u8], prefix: &[u8]) -> &'a [u8] {
    code.strip_prefix(prefix).unwrap_or(code)
}
