//! The instructions of Go's runtime/asm_amd64.s that give its offsets away.

use rootward_elf::ElfAddress;
use rootward_elf::arch::x86_64::iced_x86::{Code, Instruction};

use crate::runtimes::go::abi::{GO_CGOCALL, GO_NANOTIME, GO_NOW};

/// The assembly function that asks the vDSO for the time of day.
pub(crate) const TELLS_TIME: &str = "time.now";
/// The function whose code shows where a thread keeps its goroutine.
pub(crate) const LOADS_G: &str = "runtime.systemstack";

/// `mov r12, rsp`
const SAVES_STACK_POINTER: &[u8] = &[0x49, 0x89, 0xe4];
/// `and rsp, -16; mov [rsp + BYTE], rdi`
const SAVES_GOROUTINE: &[u8] = &[0x48, 0x83, 0xe4, 0xf0, 0x48, 0x89, 0x7c, 0x24];
/// `cmp rax, [rbx + WORD]`
const COMPARES_CURRENT: &[u8] = &[0x48, 0x3b, 0x83];

/// The offset of `curg` in `m`, from the code of `systemstack`.
pub(crate) fn current_in_m(code: &[u8]) -> Option<u64> {
    signed_word(code, after(code, COMPARES_CURRENT)?)
}

/// A function's mark, or `None` if its code is not as expected.
pub(crate) fn mark(function: usize, code: &[u8]) -> Option<usize> {
    match function {
        GO_CGOCALL => Some((*code.get(after(code, SAVES_GOROUTINE)?)?).into()),
        GO_NANOTIME | GO_NOW => after(code, SAVES_STACK_POINTER),
        _ => Some(0),
    }
}

/// The offset of `goid` in `g`, from the code of `casgstatus`. It comes eight bytes after the status.
pub(crate) fn id_in_g(code: &[Instruction]) -> Option<u64> {
    let change = code.iter().find(|it| it.code() == Code::Cmpxchg_rm32_r32)?;
    Some(change.memory_displacement64().wrapping_add(8)).filter(|it| (128..256).contains(it))
}

/// The offset of `labels` in `g`, from the code of `runtime_setProfLabel`.
pub(crate) fn labels_in_g(code: &[Instruction]) -> Option<u64> {
    let offsets = code.iter().filter(|it| it.code() == Code::Mov_rm64_r64);
    offsets
        .map(Instruction::memory_displacement64)
        .find(|it| (256..1024).contains(it))
}

/// The index just past the first occurrence of `bytes`.
fn after(code: &[u8], bytes: &[u8]) -> Option<usize> {
    Some(code.windows(bytes.len()).position(|run| run == bytes)? + bytes.len())
}

fn signed_word(code: &[u8], at: usize) -> Option<u64> {
    Some(i64::from(i32::from_le_bytes(*code.get(at..)?.first_chunk()?)) as u64)
}

/// How far below its return address a function's prologue takes the stack pointer.
pub(crate) fn frame_size(code: &[u8]) -> u16 {
    match *code {
        // push rbp; mov rbp, rsp; sub rsp, SIZE
        [0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xec, size, ..] => 8 + u16::from(size & 0x7f),
        [0x55, ..] => 8,
        [0x48, 0x83, 0xec, size, ..] => size.into(),
        _ => 0,
    }
}

/// Where `systemstack` loads the current goroutine, `g`, from. Returns either (its offset from the
/// thread pointer, 0) or (0, the address of a word that holds that offset).
pub(crate) fn place_of_g(code: &[u8], start: ElfAddress) -> Option<(u64, u64)> {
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
