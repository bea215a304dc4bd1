//! The walker's decoder of generated code, against yaxpeax-arm on this program's own code.

#![allow(unsafe_code)]

use std::fs::File;

use rootward_elf::ElfFile;
use rootward_elf::arch::aarch64::{FP, Instruction, LINK, SP};
use rootward_elf::flow::{Flow, Instruction as _, Recent};

unsafe extern "C" {
    safe fn rw_decode(code: u64) -> u64;
}

/// The kinds of instructions.h.
enum Kind {
    Untold,
    Passes,
    Calls,
    Jumps,
    JumpsIndirectly,
    Returns,
    SavesLink,
    LoadsLink,
    SetsFrame,
    LeavesFrame,
}

/// Its kind, its amount, and where it keeps the link register.
fn expected(it: &Instruction) -> (Kind, i64, i32) {
    let access = it.access().filter(|access| access.base == SP);
    let link = access.filter(|access| access.size == 8).and_then(|access| {
        let element = access.registers.iter().position(|it| *it == Some(LINK))?;
        Some(access.offset + 8 * element as i32)
    });
    let (kind, amount) = match (it.flow(Recent::default()), it.sum(), access) {
        (Flow::Call(..), ..) => (Kind::Calls, 0),
        (Flow::Jump(to), ..) => (Kind::Jumps, to.0.wrapping_sub(it.address()) as i32),
        (Flow::IndirectJump, ..) => (Kind::JumpsIndirectly, it.register(0).unwrap().into()),
        (Flow::Return, ..) if it.register(0).is_some_and(|it| it != LINK) => (Kind::Untold, 0),
        (Flow::Return, ..) => (Kind::Returns, 0),
        (Flow::Trap, ..) => (Kind::Untold, 0),
        (_, Some((SP, SP, amount)), _) => (Kind::Passes, amount),
        (_, Some((FP, SP, amount)), _) => (Kind::SetsFrame, amount),
        (_, Some((SP, FP, amount)), _) => (Kind::LeavesFrame, amount),
        (.., Some(access)) if link.is_none() => (Kind::Passes, access.moves_base),
        (.., Some(access)) if access.is_load => (Kind::LoadsLink, access.moves_base),
        (.., Some(access)) => (Kind::SavesLink, access.moves_base),
        _ if it.written() >> SP != 0 => (Kind::Untold, 0),
        _ => (Kind::Passes, 0),
    };
    (kind, amount.into(), link.unwrap_or(0))
}

#[test]
fn kinds_and_stack_moves_are_those_of_a_full_decoder() {
    let elf = ElfFile::parse(File::open(std::env::current_exe().unwrap()).unwrap()).unwrap();
    let code = elf
        .section_bytes(elf.section(".text").unwrap(), 1 << 30)
        .unwrap();
    let all = Vec::from_iter(
        code.chunks(4)
            .filter_map(|it| Instruction::decode(it, 1 << 32)),
    );
    for instruction in &all {
        let (decoded, (kind, amount, link)) =
            (rw_decode(instruction.word.into()), expected(instruction));
        let found = (decoded as u8, decoded as i64 >> 32, decoded as i32 >> 9);
        assert_eq!(found, (kind as u8, amount, link), "{instruction:x?}");
    }
    assert!(all.len() > 100_000);
}
