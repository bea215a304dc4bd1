//! The walker's decoder of generated code, against iced-x86 on this program's own code.

#![allow(unsafe_code)]

use std::fs::File;

use rootward_elf::ElfFile;
use rootward_elf::arch::x86_64::iced_x86::{Decoder, FlowControl, Register};

unsafe extern "C" {
    safe fn rw_decode(code: u64) -> u64;
}

/// The first kinds of instructions.h.
const PASSES: u8 = 1;
const PUSHES_OR_POPS: u8 = 2;

#[test]
fn lengths_and_stack_moves_are_those_of_a_full_decoder() {
    let elf = ElfFile::parse(File::open("/proc/self/exe").unwrap()).unwrap();
    let code = elf
        .section_bytes(elf.section(".text").unwrap(), 1 << 30)
        .unwrap();
    let (mut all, mut known) = (0, 0);
    for wanted in Decoder::new(64, &code[..code.len() - 32], 0) {
        let decode = |at: usize| rw_decode(u64::from_le_bytes(*code[at..].first_chunk().unwrap()));
        let (mut at, end) = (wanted.ip() as usize, wanted.next_ip() as usize);
        // A prefix may count as an instruction of its own.
        while decode(at) == 0x101 && at + 1 < end {
            at += 1;
        }
        let (kind, length, amount) = (
            decode(at) as u8,
            (decode(at) >> 8) as u8,
            decode(at) as i64 >> 32,
        );
        all += usize::from(wanted.flow_control() != FlowControl::Interrupt);
        known += usize::from(kind != 0);
        if length == 0 || wanted.is_invalid() {
            continue;
        }
        let bytes = &code[wanted.ip() as usize..end];
        assert_eq!(at + usize::from(length), end, "{bytes:02x?}");
        if kind == PUSHES_OR_POPS || (kind == PASSES && wanted.op0_register() != Register::RSP) {
            assert_eq!(
                amount,
                i64::from(wanted.stack_pointer_increment()),
                "{bytes:02x?}"
            );
        }
    }
    assert!(all > 100_000 && known * 100 > all * 98, "{known} of {all}");
}
