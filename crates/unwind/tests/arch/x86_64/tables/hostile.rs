//! Damaged and hostile files.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;
use rootward_elf::{ElfFile, FileOffset};
use rootward_unwind::rule::{RULE_OFFSET, RULE_UNKNOWN};
use rootward_unwind::{Cfi, Table};

use crate::generated::fdes;
use crate::image::{Fde, Image, function_start};
use crate::support;

type Damage = (Index, Vec<u8>);

fn damage() -> impl Strategy<Value = Damage> {
    let extremes = [
        0,
        1,
        1 << 31,
        u32::MAX.into(),
        1 << 63,
        u64::MAX - 7,
        u64::MAX,
    ];
    let word =
        prop::sample::select(extremes.to_vec()).prop_map(|word: u64| word.to_le_bytes().to_vec());
    (
        any::<Index>(),
        prop_oneof![prop::collection::vec(any::<u8>(), 1..4), word],
    )
}

fn inflict(bytes: &mut [u8], (place, patch): &Damage) {
    let place = place.index(bytes.len());
    bytes[place..]
        .iter_mut()
        .zip(patch)
        .for_each(|(byte, new)| *byte = *new);
}

/// Does all that a recording would, and checks that no rule lies outside the file.
fn examine(bytes: Vec<u8>) -> Table {
    let size = bytes.len() as u64;
    let Ok(file) = ElfFile::parse(bytes) else {
        return Table::default();
    };
    file.identity().unwrap();
    let cfi = Cfi::read(&file);
    let table = cfi.table();
    assert_eq!(table.gap_around(FileOffset(size)).unwrap().end.0, u64::MAX);
    for (offset, _) in table.rows().take(200) {
        let _ = cfi.evaluate(offset, &[Some(u64::MAX - 3); 33], true, &mut |at| Some(!at));
    }
    table
}

/// A file's bytes, and the parts of them that rules depend on.
type Program = (Vec<u8>, Vec<std::ops::Range<usize>>);

static PROGRAMS: LazyLock<Vec<Program>> = LazyLock::new(|| {
    let directory = tempfile::tempdir().unwrap();
    let builds = [
        ("gcc -O2 -static", "fiber.c"),
        ("gcc -O2 -g -gz -fno-asynchronous-unwind-tables", "fiber.c"),
        ("go build -ldflags=-w", "goroutines.go"),
    ];
    let program = |(compiler, source)| {
        let path = support::compile(directory.path(), compiler, source);
        let (file, bytes) = (crate::open(&path), std::fs::read(&path).unwrap());
        let section_headers = u64::from_le_bytes(*bytes[40..].first_chunk().unwrap()) as usize;
        let mut parts = vec![
            0..64,
            64..400,
            section_headers..section_headers + 64 * file.sections().len(),
        ];
        for name in [".eh_frame", ".eh_frame_hdr", ".debug_frame", ".gopclntab"] {
            if let Some(section) = file.section(name) {
                let start = section.offset.0 as usize;
                parts.extend([start..start + section.size as usize, start..start + 72]);
            }
        }
        (bytes, parts)
    };
    builds.map(program).into()
});

proptest! {
    #![proptest_config(crate::seeded(600))]

    #[test]
    fn damage_to_real_programs_is_survived(
        program in any::<Index>(),
        damages in prop::collection::vec((any::<Index>(), damage()), 1..12),
    ) {
        let (bytes, parts) = program.get(&PROGRAMS);
        let mut bytes = bytes.clone();
        for (part, damage) in &damages {
            inflict(&mut bytes[part.get(parts).clone()], damage);
        }
        examine(bytes);
    }

    #[test]
    fn damage_to_generated_files_is_survived(
        fdes in fdes(),
        in_headers in prop::collection::vec(damage(), 0..3),
        in_sections in prop::collection::vec(damage(), 0..8),
    ) {
        let mut bytes = Image::new(&fdes[..3], &fdes[3..]).bytes;
        in_headers.iter().for_each(|damage| inflict(&mut bytes[..176], damage));
        let sections = function_start(6).0 as usize;
        in_sections.iter().for_each(|damage| inflict(&mut bytes[sections..], damage));
        examine(bytes);
    }

    #[test]
    fn a_malformed_fde_costs_only_itself(fdes in fdes(), victim in 0..6usize, damage in damage()) {
        let Image { mut bytes, entries } = Image::new(&fdes, &[]);
        let sound = examine(bytes.clone());
        let entry = entries[victim].clone();
        inflict(&mut bytes[entry.clone()], &damage);
        // With another address it is a sound FDE of other code, and nothing can tell.
        let address = entry.start + 8..entry.start + 12;
        bytes[address.clone()].copy_from_slice(&Image::new(&fdes, &[]).bytes[address]);
        let damaged = examine(bytes);
        for fde in fdes.iter().filter(|fde| fde.function != fdes[victim].function) {
            for within in 0..fde.size.into() {
                let offset = FileOffset(function_start(fde.function).0 + within);
                prop_assert_eq!(damaged.lookup(offset), sound.lookup(offset));
            }
        }
    }
}

#[test]
fn an_fde_past_a_limit_is_left_out() {
    let too_long = vec![0; 2 << 20];
    let too_nested = vec![0x0a; 1000];
    let too_many_registers = (0..120).flat_map(|register| [0x05, register, 1]).collect();
    for program in [too_long, too_nested, too_many_registers] {
        let fde = |function, program| Fde {
            function,
            size: 9,
            program,
        };
        let table = examine(Image::new(&[fde(0, program), fde(1, Vec::new())], &[]).bytes);
        let kinds = [0, 1].map(|function| table.lookup(function_start(function)).kind);
        assert_eq!(kinds, [RULE_UNKNOWN, RULE_OFFSET]);
    }
}
