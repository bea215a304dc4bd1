//! The instructions of Go's runtime/asm_arm64.s that give its offsets away.

use rootward_elf::ElfAddress;
use rootward_elf::arch::aarch64::{Instruction, LINK, Opcode, SP, fixed_addresses};
use rootward_elf::flow::Instruction as _;

use crate::runtimes::go::abi::{GO_CROSSCALL, GO_MORESTACK, GO_NANOTIME, GO_NOW};

/// The assembly function that asks the vDSO for the time of day.
pub(crate) const TELLS_TIME: &str = "runtime.walltime";
/// The function whose code shows where a thread keeps its goroutine.
pub(crate) const LOADS_G: &str = "runtime.load_g";

const G: u8 = 28;
/// `mov x20, sp`
const SAVES_STACK_POINTER: u32 = 0x9100_03f4;
/// `stp x29, x30, [sp, #176]`
const SAVES_CS_RECORD: u32 = 0xa90b_7bfd;
/// The register in which a function hands `morestack` its own return address.
const CALLERS_LINK: u8 = 3;

fn decode(code: &[u8]) -> impl Iterator<Item = Instruction> {
    Instruction::decode_all(code, 0)
}

/// The offset of `curg` in `m`, from the code of `systemstack`. It loads `g.m`, and then
/// `gsignal`, `g0` and `curg`.
pub(crate) fn current_in_m(code: &[u8]) -> Option<u64> {
    let mut loads = decode(code).filter_map(|it| it.access().filter(|it| it.is_load));
    let m = loads.find(|it| it.base == G)?.registers[0]?;
    loads
        .filter(|it| it.base == m)
        .nth(2)?
        .offset
        .try_into()
        .ok()
}

/// A function's mark, or `None` if its code is not as expected.
pub(crate) fn mark(function: usize, code: &[u8]) -> Option<usize> {
    let after = |word| Some(decode(code).find(|it| it.word == word)?.end() as usize);
    match function {
        GO_NANOTIME | GO_NOW => after(SAVES_STACK_POINTER),
        GO_CROSSCALL => after(SAVES_CS_RECORD),
        GO_MORESTACK => {
            let mut stores = decode(code).filter_map(|it| it.access().filter(|it| !it.is_load));
            let store = stores.find(|it| it.base == G && it.registers[0] == Some(CALLERS_LINK))?;
            store.offset.try_into().ok()
        }
        _ => Some(0),
    }
}

/// The offset of `goid` in `g`, from the code of `casgstatus`. It comes eight bytes after the status.
pub(crate) fn id_in_g(code: &[Instruction]) -> Option<u64> {
    let changes = |it: &Instruction| matches!(it.opcode, Opcode::CAS(_) | Opcode::LDAXR);
    let change = code.iter().position(changes)?;
    let place = (code[change].word >> 5 & 31) as u8;
    let mut sums = code[..change].iter().rev().filter_map(Instruction::sum);
    let (_, _, status) = sums.find(|it| it.0 == place)?;
    u64::try_from(status + 8)
        .ok()
        .filter(|it| (128..256).contains(it))
}

/// The offset of `labels` in `g`, from the code of `runtime_setProfLabel`.
pub(crate) fn labels_in_g(code: &[Instruction]) -> Option<u64> {
    let stores = code.iter().filter_map(Instruction::access);
    let offsets = stores.filter(|it| !it.is_load && it.size == 8 && it.base != SP);
    (offsets.filter_map(|it| u64::try_from(it.offset).ok())).find(|it| (256..1024).contains(it))
}

/// How far a function's prologue lowers the stack pointer, with its return address at the bottom.
pub(crate) fn frame_size(code: &[u8]) -> u16 {
    let first = decode(code).next().and_then(|it| it.access());
    let push = first.filter(|it| it.base == SP && it.registers[0] == Some(LINK));
    push.map_or(0, |it| it.moves_base.unsigned_abs() as u16)
}

/// Where a thread that calls C keeps the current goroutine, `g`. Returns either (its offset from
/// the thread pointer, 0) or (0, the address of a word that holds that offset).
pub(crate) fn place_of_g(code: &[u8], start: ElfAddress) -> Option<(u64, u64)> {
    let code = Instruction::decode_all(code, start.0);
    let code = Vec::from_iter(code.skip_while(|it| it.opcode != Opcode::MRS));
    let loaded = fixed_addresses(&code).next().map(|(_, slot)| (0, slot));
    loaded.or_else(|| Some((code.iter().find_map(Instruction::constant)?.1, 0)))
}
