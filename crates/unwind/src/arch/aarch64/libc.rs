//! The machine code by which the C library's misleading parts are known.

use std::ops::Range;

use rootward_elf::arch::aarch64::{Instruction, LINK, Opcode, SP};
use rootward_elf::flow::Instruction as _;

use crate::cfi::libc::Signatures;
use crate::cfi::span::Fixed;

pub(super) const SIGNATURES: Signatures = Signatures {
    trampoline,
    starts_by_saving,
    misleading_parts,
    misleading_entry,
};

/// `mov x8, #SYS_rt_sigreturn; svc #0`
const SIGRETURN: [u32; 2] = [0xd280_1168, 0xd400_0001];
/// `mov x0, x19`, and then a `cbnz x0` or `cbz x0`: `__startcontext` asks for the linked context.
const LOAD_LINK: u32 = 0xaa13_03e0;
const TESTS_LINK: (u32, u32) = (0xfe00_001f, 0xb400_0000);
/// What starts to load another frame's registers: `ldp x18, x19, [x0, #328]` in `setcontext`,
/// and `ldp x19, x20, [x0]` and `ldp x21, x22, [x0, #16]` in `longjmp`.
const SWITCH_STARTS: [&[u32]; 2] = [&[0xa954_cc12], &[0xa940_5013, 0xa941_5815]];
/// `ldur x0, [x16, #-8]` and `blr x16`, which the resolver for `LD_AUDIT` has. Its CFI never
/// shows what the PLT pushed.
const AUDITING_RESOLVER: [u32; 2] = [0xf85f_8200, 0xd63f_0200];
/// `mov x22, x30; mov x0, x21`: `swapcontext` keeps its return address there over a call.
const SWAPS: [u32; 2] = [0xaa1e_03f6, 0xaa15_03e0];
/// `mov x8, #SYS_clone` or `#SYS_clone3`, and `svc #0; cmp x0, #0`: a thread's child runs on into
/// the branch to its own code. `vfork` tests for an error there instead.
const CLONES: [[u32; 3]; 2] = [
    [0xd280_1b88, 0xd400_0001, 0xf100_001f],
    [0xd280_3668, 0xd400_0001, 0xf100_001f],
];
/// `mov x29, #0; mov x30, #0`
const CLEARS_RECORD: [u32; 2] = [0xd280_001d, 0xd280_001e];

/// A function's first instructions, after any landing pad.
fn opening(code: &[u8]) -> impl Iterator<Item = Instruction> {
    Instruction::decode_all(code, 0).skip_while(Instruction::is_hint)
}

fn trampoline(code: &[u8]) -> Option<(u64, Fixed, Fixed)> {
    let mut opening = opening(code);
    let (first, second) = (opening.next()?, opening.next()?);
    if [first.word, second.word] == SIGRETURN {
        return Some((first.address(), Fixed::Signal, Fixed::BeforeSignal));
    }
    let is_start = first.word == LOAD_LINK && second.word & TESTS_LINK.0 == TESTS_LINK.1;
    (is_start && code.len() <= 32).then_some((0, Fixed::Root, Fixed::BeforeRoot))
}

fn starts_by_saving(code: &[u8]) -> bool {
    (opening(code).next()).is_some_and(|first| first.written() >> SP != 0)
}

fn misleading_parts(onward: &[u8], size: usize) -> Vec<(Range<usize>, Fixed)> {
    let words = words(&onward[..size]);
    let find = |wanted: &[u32]| words.windows(wanted.len()).position(|it| it == wanted);
    if AUDITING_RESOLVER.iter().all(|word| words.contains(word)) {
        return vec![(0..size, Fixed::DeadEnd)];
    }
    if find(&SWAPS).is_some() {
        return vec![(0..size, Fixed::Unstated)];
    }
    if let Some(at) = CLONES.iter().find_map(|it| find(it)) {
        return vec![(4 * at + 8..size.min(4 * at + 16), Fixed::Cloned)];
    }
    let Some(start) = SWITCH_STARTS.iter().find_map(|it| find(it)) else {
        return Vec::new();
    };
    // The link register and then the stack pointer are the last to be loaded. All is then as if the
    // other frame had called.
    let code = Vec::from_iter(Instruction::decode_all(
        &onward[4 * start..size],
        4 * start as u64,
    ));
    let after_load_of = |register: u8| {
        let load = code.iter().find(|it| it.written() >> register & 1 != 0);
        load.map_or(size, |it| it.end() as usize)
    };
    let arrived = after_load_of(SP);
    let left = after_load_of(LINK).min(arrived);
    vec![
        (4 * start..left, Fixed::Overwriting),
        (left..arrived, Fixed::DeadEnd),
        (arrived..size, Fixed::Frameless),
    ]
}

/// glibc's `_start` is called outermost only from its second instruction on. And its FDE also
/// covers `__wrap_main`, which is called.
fn misleading_entry(code: &[u8]) -> Vec<(Range<usize>, Fixed)> {
    let code = Vec::from_iter(Instruction::decode_all(code, 0));
    let [pad, first, second, ..] = &code[..] else {
        return Vec::new();
    };
    if !pad.is_hint() || [first.word, second.word] != CLEARS_RECORD {
        return Vec::new();
    }
    let wrapper = code.windows(4).position(|it| {
        it[..2].iter().all(|it| it.opcode == Opcode::BL)
            && it[2].is_hint()
            && it[3].opcode == Opcode::B
    });
    let wrapper = wrapper.map(|at| (4 * at + 8..4 * at + 16, Fixed::Frameless));
    [(0..4, Fixed::Root)].into_iter().chain(wrapper).collect()
}

fn words(code: &[u8]) -> Vec<u32> {
    Vec::from_iter(
        code.as_chunks()
            .0
            .iter()
            .map(|&word| u32::from_le_bytes(word)),
    )
}
