//! Whatever the bytes, deriving ends, and its results keep the promises that `Rules` checks.

use proptest::prelude::*;
use rootward_elf::{ElfFile, FileOffset};
use rootward_unwind::rule::*;
use tempfile::tempdir;

use crate::support::compile;
use crate::{Rules, seeded};

const HEADERS_SIZE: u64 = 120;

/// A file whose one segment holds `code`, and claims `size` bytes.
fn file(code: &[u8], address: u64, size: u64) -> ElfFile {
    let header = [
        0x01_0102_464c_457f,
        0,
        0x1_003e_0002,
        address,
        64,
        0,
        0x38_0040 << 32,
        1,
    ];
    let segment = [5 << 32 | 1, HEADERS_SIZE, address, 0, size, size, 1];
    let words = header.into_iter().chain(segment).flat_map(u64::to_le_bytes);
    ElfFile::parse(words.chain(code.iter().copied()).collect::<Vec<_>>()).unwrap()
}

fn derive_at(elf: ElfFile, offsets: impl IntoIterator<Item = u64>) {
    let mut rules = Rules::hiding_cfi(elf);
    for offset in offsets {
        for (_, rule) in &rules.around(FileOffset(offset)).unwrap().rows {
            assert_ne!(rule.kind, RULE_UNKNOWN);
            assert_eq!(rule.flags & RULE_IS_DERIVED == 0, rule.kind == RULE_SIGNAL);
            assert!(rule.cfa_register < 16 && rule.other_register < 16);
        }
    }
}

/// Random bytes seldom touch the stack or jump anywhere near, so most pieces are made to.
fn piece() -> impl Strategy<Value = Vec<u8>> {
    let whole: Vec<&[u8]> = vec![
        b"\x55",
        b"\x5d",
        b"\x53",
        b"\x5b",
        b"\x5c",
        b"\xc3",
        b"\xc9",
        b"\x90",
        b"\x48\x89\xe5",
        b"\x48\x89\xc4",
        b"\x48\x83\xe4\xe0",
        b"\xff\xe0",
        b"\x0f\x05",
        b"\xb0\x0f\x0f\x05",
        b"\xb0\x38\x0f\x05",
        b"\x31\xed",
        b"\x48\x63\x04\x88\x48\x01\xd0\xff\xe0",
    ];
    let with_word: Vec<&[u8]> = vec![
        b"\xe8",
        b"\xe9",
        b"\x0f\x84",
        b"\x0f\x87",
        b"\x3d",
        b"\x48\x81\xec",
        b"\x48\x81\xc4",
        b"\x48\x8d\x05",
        b"\x48\x8d\xa5",
        b"\x48\x8b\xa4\x24",
        b"\x48\x89\xac\x24",
        b"\xff\x24\xc5",
        b"\xff\x25",
    ];
    let word = prop_oneof![8 => -40..40_i32, 1 => Just(i32::MIN), 1 => Just(i32::MAX)];
    prop_oneof![
        4 => prop::sample::select(whole).prop_map(<[u8]>::to_vec),
        4 => (prop::sample::select(with_word), word).prop_map(|(start, word): (_, i32)| [start, &word.to_le_bytes()].concat()),
        1 => prop::collection::vec(any::<u8>(), 1..8),
    ]
}

fn extreme() -> impl Strategy<Value = u64> {
    prop_oneof![
        0..2000_u64,
        u64::MAX - 2000..u64::MAX,
        (1_u64 << 62) - 500..1 << 62,
        any::<u64>().prop_map(|n| n >> 1)
    ]
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn any_code_at_any_address(
        pieces in prop::collection::vec(piece(), 1..200),
        address in extreme(),
        size in prop::option::weighted(0.05, extreme()),
        offset in extreme(),
    ) {
        let code = pieces.concat();
        derive_at(file(&code, address, size.unwrap_or(code.len() as u64)), [0, HEADERS_SIZE, offset]);
    }
}

#[test]
fn a_damaged_program() {
    let directory = tempdir().unwrap();
    let program = std::fs::read(compile(
        directory.path(),
        "gcc -O2 -fno-math-errno",
        "frame_shapes.c",
    ))
    .unwrap();
    let place = prop_oneof![0..0x400_usize, 0..program.len()];
    proptest!(seeded(300), |(damage in prop::collection::vec((place, any::<u8>()), 1..200))| {
        let mut bytes = program.clone();
        for (place, byte) in damage.into_iter().filter(|&(place, _)| place >= 64) {
            bytes[place] = byte;
        }
        derive_at(ElfFile::parse(bytes).unwrap(), [0, 0x1000, 0x1400, 0x2000]);
    });
}

/// Each would take minutes if the work were quadratic.
#[test]
fn long_repetitions() {
    for pattern in [
        &b"\x90"[..],
        b"\x50",
        b"\x00",
        b"\xff\xe0",
        b"\x50\x74\xfd",
        b"\x50\x74\x01",
        b"\xe8\x01\0\0\0\xc3",
        b"\xe8\x05\0\0\0",
        b"\xe9\0\0\x01\0",
        b"\x48\x8d\x05\x02\0\0\0\xff\xe0",
    ] {
        let code = pattern.repeat(200_000 / pattern.len());
        derive_at(file(&code, 0x1000, code.len() as u64), [70_000]);
    }
}
