//! Finds the Go runtime's stack-switching functions for the BPF code in `runtimes/go.h`. Offsets
//! that differ between Go releases are read from those functions' machine code, so neither a table
//! of versions nor an ELF symbol is needed.

use std::path::Path;

use rootward_elf::{ElfAddress, ElfFile, FileOffset};
use rootward_kernel::abi::{
    GO_CALLBACK, GO_CGOCALL, GO_CROSSCALL, GO_FRAME_SIZE_SHIFT, GO_G_OFFSET, GO_G_OFFSET_AT,
    GO_M_CURRENT, GO_MARK_SHIFT, GO_MCALL, GO_MORESTACK, GO_NANOTIME, GO_NOW, GO_SCHEDULE,
    GO_SYSTEMSTACK,
};
use rootward_unwind::find_go_functions;
use rootward_unwind::state::{Descriptor, RUNTIME_GO};

use super::{Runtime, RuntimeOptions};

const FUNCTIONS: [(&str, usize); 9] = [
    ("runtime.systemstack", GO_SYSTEMSTACK),
    ("runtime.morestack", GO_MORESTACK),
    ("runtime.mcall", GO_MCALL),
    ("runtime.asmcgocall", GO_CGOCALL),
    ("runtime.cgocallback", GO_CALLBACK),
    ("crosscall2", GO_CROSSCALL),
    ("runtime.schedule", GO_SCHEDULE),
    ("runtime.nanotime1", GO_NANOTIME),
    ("time.now", GO_NOW),
];

/// `mov r12, rsp`
const SAVES_STACK_POINTER: &[u8] = &[0x49, 0x89, 0xe4];
/// `and rsp, -16; mov [rsp + BYTE], rdi`
const SAVES_GOROUTINE: &[u8] = &[0x48, 0x83, 0xe4, 0xf0, 0x48, 0x89, 0x7c, 0x24];
/// `cmp rax, [rbx + WORD]`
const COMPARES_CURRENT: &[u8] = &[0x48, 0x3b, 0x83];

struct Go;

pub(super) fn new(_options: &RuntimeOptions) -> Box<dyn Runtime> {
    Box::new(Go)
}

impl Runtime for Go {
    fn number(&self) -> u32 {
        RUNTIME_GO
    }

    fn describe(&self, _path: &Path, elf: &ElfFile) -> Option<Descriptor> {
        let mut descriptor = Descriptor::new(RUNTIME_GO, elf);
        for found in find_go_functions(elf, &FUNCTIONS.map(|(name, _)| name)) {
            let index = FUNCTIONS[found.name].1;
            // Skip ABI wrappers, which have the same name as the assembly function that they call:
            // see makeABIWrapper() in Go's compiler.
            if !found.is_assembly && index != GO_SCHEDULE {
                continue;
            }
            let start = elf.offset_of(found.address)?;
            let code = elf.source().read(start, found.size, u16::MAX.into()).ok()?;
            let constants = &mut descriptor.constants;
            if index == GO_SYSTEMSTACK {
                constants[GO_M_CURRENT] = signed_word(&code, after(&code, COMPARES_CURRENT)?)?;
                (constants[GO_G_OFFSET], constants[GO_G_OFFSET_AT]) =
                    place_of_g(&code, found.address)?;
            }
            let mark = match index {
                GO_CGOCALL => {
                    after(&code, SAVES_GOROUTINE).and_then(|at| Some((*code.get(at)?).into()))
                }
                GO_NANOTIME | GO_NOW => after(&code, SAVES_STACK_POINTER),
                _ => Some(0),
            };
            // A function whose code is not as expected stays unclaimed, so stacks truncate there.
            let Some(mark) = mark else { continue };
            constants[2 * index] = found.address.0;
            constants[2 * index + 1] = found.size
                | frame_size(&code) << GO_FRAME_SIZE_SHIFT
                | (mark as u64) << GO_MARK_SHIFT;
            descriptor.claim(start..FileOffset(start.0 + found.size));
        }
        (descriptor.constants[GO_M_CURRENT] != 0).then_some(descriptor)
    }
}

/// The index just past the first occurrence of `bytes`.
fn after(code: &[u8], bytes: &[u8]) -> Option<usize> {
    Some(code.windows(bytes.len()).position(|run| run == bytes)? + bytes.len())
}

fn signed_word(code: &[u8], at: usize) -> Option<u64> {
    Some(i64::from(i32::from_le_bytes(*code.get(at..)?.first_chunk()?)) as u64)
}

/// How far below its return address a function's prologue takes the stack pointer.
fn frame_size(code: &[u8]) -> u64 {
    match *code {
        // push rbp; mov rbp, rsp; sub rsp, SIZE
        [0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xec, size, ..] => 8 + u64::from(size & 0x7f),
        [0x55, ..] => 8,
        [0x48, 0x83, 0xec, size, ..] => size.into(),
        _ => 0,
    }
}

/// Where `systemstack` loads the current goroutine, `g`, from. Returns either (its offset from the
/// thread pointer, 0) or (0, the address of a word that holds that offset).
fn place_of_g(code: &[u8], start: ElfAddress) -> Option<(u64, u64)> {
    // mov rax, fs:[OFFSET]
    if let Some(at) = after(code, &[0x64, 0x48, 0x8b, 0x04, 0x25]) {
        return Some((signed_word(code, at)?, 0));
    }
    // mov rax, fs:[rcx], after mov rcx, OFFSET or mov rcx, [rip + DISTANCE]
    let load = after(code, &[0x64, 0x48, 0x8b, 0x01])? - 4;
    let operand = signed_word(code, load.checked_sub(4)?)?;
    match code[load.checked_sub(7)?..] {
        [0x48, 0xc7, 0xc1, ..] => Some((operand, 0)),
        [0x48, 0x8b, 0x0d, ..] => {
            Some((0, start.0.wrapping_add(load as u64).wrapping_add(operand)))
        }
        _ => None,
    }
}
