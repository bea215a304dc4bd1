//! The reading of GHC's code, on generated procedures and on noise.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rootward_elf::flow::stg::{InfoTable, StgCode};
use rootward_elf::{ElfAddress, ElfFile};

const HEADERS: usize = 128;
const EM_X86_64: u16 = 62;
const THUNK: u64 = 15;
const RET_SMALL: u64 = 30;
/// `jmp *0(%rbp)`
const RETURN: [u8; 3] = [0xff, 0x65, 0];

/// Makes the first bytes the headers of a file that is one executable segment, at address 0.
fn file_of(mut bytes: Vec<u8>) -> ElfFile {
    let size = bytes.len() as u64;
    bytes[..6].copy_from_slice(b"\x7fELF\x02\x01");
    bytes[18..20].copy_from_slice(&EM_X86_64.to_le_bytes());
    for (at, word) in [(32, 64), (56, 1), (64, 5 << 32 | 1), (96, size)] {
        bytes[at..at + 8].copy_from_slice(&u64::to_le_bytes(word));
    }
    ElfFile::parse(bytes).unwrap()
}

fn add_table(bytes: &mut Vec<u8>, layout: u64, kind: u64) -> ElfAddress {
    bytes.resize(bytes.len().next_multiple_of(8), 0x90);
    bytes.extend([layout, kind].into_iter().flat_map(u64::to_le_bytes));
    ElfAddress(bytes.len() as u64)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    /// Each block is an entry or a return point, then additions to rbp, then a return. What a return
    /// point pops beyond its frame came as results.
    #[test]
    fn each_instruction_has_its_procedure_and_its_depth(
        blocks in prop::collection::vec(
            (prop::option::of(0..58_i64), prop::collection::vec(-15..15_i8, 0..5)),
            1..8,
        ),
    ) {
        let (mut bytes, mut expected) = (vec![0; HEADERS], Vec::new());
        let mut entry = None;
        for (payload, rises) in blocks {
            let mut depth = 0;
            match payload.filter(|_| entry.is_some()) {
                Some(words) => {
                    add_table(&mut bytes, words as u64, RET_SMALL);
                    depth = (words + 1).max(rises.iter().copied().map(i64::from).sum());
                }
                None => entry = Some(add_table(&mut bytes, 1, THUNK)),
            }
            for rise in rises {
                expected.push((bytes.len(), entry, depth));
                bytes.extend([0x48, 0x83, 0xc5, (rise * 8) as u8]);
                depth -= i64::from(rise);
            }
            expected.push((bytes.len(), entry, depth));
            bytes.extend(RETURN);
        }
        let elf = file_of(bytes);
        for (address, entry, depth) in expected {
            let position = StgCode::new(&elf).position(ElfAddress(address as u64), false).unwrap();
            prop_assert_eq!(Some(position.procedure.entry), entry);
            prop_assert_eq!(position.procedure.table, Some(InfoTable::Thunk));
            prop_assert_eq!(position.own_words, Some(depth));
        }
    }

    #[test]
    fn noise_gives_no_procedure_that_starts_after_its_code(
        words in prop::collection::vec(prop_oneof![0..70_u64, any::<u64>()], 1..64),
        address in 0..700_u64,
        is_runtime: bool,
    ) {
        let mut bytes = vec![0; HEADERS];
        bytes.extend(words.into_iter().flat_map(u64::to_le_bytes));
        let (elf, address) = (file_of(bytes), ElfAddress(address));
        let mut code = StgCode::new(&elf);
        let running = code.position(address, is_runtime).map(|position| position.procedure);
        for procedure in running.into_iter().chain(code.owner(address)) {
            prop_assert!(procedure.entry <= address);
        }
    }
}
