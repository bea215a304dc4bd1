//! Tables of generated CFI.

use proptest::prelude::*;
use rootward_elf::FileOffset;
use rootward_unwind::rule::*;
use rootward_unwind::{Cfi, Ending};

use crate::image::{Fde, Image, function_start};
use crate::reference::{self, word_at};

/// A LEB128 of five bytes, which reads the same signed or not if it is not negative.
fn number(value: i64) -> Vec<u8> {
    let byte = |index: u32| (value >> (7 * index)) as u8 & 0x7f | u8::from(index < 4) << 7;
    (0..5).map(byte).collect()
}

fn block(prefix: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [prefix, &[body.len() as u8], &body].concat()
}

/// The shapes that real files hold, and near misses of them.
fn cfa_expression(shape: usize, register: u8, offset: i64, addend: i64) -> Vec<u8> {
    let base = [vec![0x70 + register], number(offset)].concat();
    let add = [vec![0x23], number(addend)].concat();
    let rest: &[&[u8]] = match shape {
        0 => &[&[0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22]],
        1 => &[&[0x06]],
        2 => &[&[0x06], &add],
        3 => &[&[0x79, 0, 0x38, 0x1e, 0x22, 0x06], &add],
        4 => &[&add],
        5 => &[&[0x79, 0, 0x34, 0x1e, 0x22, 0x06]],
        6 => &[&[0x80, 0, 0x37, 0x1a, 0x33, 0x2a, 0x33, 0x24, 0x22]],
        7 => &[&[0x94, 4]],
        _ => &[&[0x06, 0x06]],
    };
    block(&[0x0f], &[&base, &rest.concat()])
}

fn instructions() -> impl Strategy<Value = Vec<u8>> {
    let register = || prop::sample::select(vec![3u8, 6, 6, 12, 13, 14, 15, 16, 0, 7, 20]);
    let offset = || prop_oneof![8 => -64..64i64, 1 => -70_000..70_000i64, 1 => Just(1 << 32)];
    let advance = || (0..40u8).prop_map(|delta| vec![0x40 | delta]);
    let change = move || {
        prop_oneof![
            4 => (0..17u8, offset()).prop_map(|(r, o)| [vec![0x12, r], number(o)].concat()),
            4 => (register(), offset()).prop_map(|(r, o)| [vec![0x11, r], number(o)].concat()),
            3 => register().prop_map(|r| vec![0xc0 | r]),
            1 => (register(), 7..9u8).prop_map(|(r, undefined_or_same)| vec![undefined_or_same, r]),
            1 => (register(), 0..16u8).prop_map(|(r, other)| vec![0x09, r, other]),
            1 => (register(), 0..2u8).prop_map(|(r, o)| vec![0x14, r, o]),
            1 => (register(), 6..8u8, offset())
                .prop_map(|(r, base, o)| block(&[0x10, r], &[&[0x70 + base], &number(o)])),
            3 => (0..9usize, 0..17u8, offset(), offset())
                .prop_map(|(shape, r, o, addend)| cfa_expression(shape, r, o, addend.abs())),
        ]
    };
    let remembered =
        (change(), advance()).prop_map(|(c, a)| [vec![0x0a], c, a, vec![0x0b]].concat());
    let instruction = prop_oneof![4 => advance(), 4 => change(), 1 => remembered];
    prop::collection::vec(instruction, 0..24).prop_map(|parts| parts.concat())
}

/// FDEs for six functions, in any order.
pub fn fdes() -> impl Strategy<Value = Vec<Fde>> {
    let size = prop_oneof![0..0x300u32, Just(0x300)];
    let fdes = prop::collection::vec((size, instructions()), 6).prop_map(|parts| {
        let fde = |(function, (size, program))| Fde {
            function,
            size,
            program,
        };
        (0..).zip(parts).map(fde).collect::<Vec<_>>()
    });
    fdes.prop_shuffle()
}

proptest! {
    #![proptest_config(crate::seeded(400))]

    #[test]
    fn a_table_equals_the_rows_of_both_sections(fdes in fdes(), split in 0..=6usize) {
        let file = Image::new(&fdes[..split], &fdes[split..]).parse();
        let cfi = Cfi::read(&file);
        let table = cfi.table();
        let covered = [".eh_frame", ".debug_frame"].map(|name| reference::check(&file, &cfi, &table, name));
        reference::check_gaps(&table, covered.concat());
    }

    #[test]
    fn eh_frame_wins(first in fdes(), second in fdes()) {
        let table = |eh: &[Fde], debug: &[Fde]| Cfi::read(&Image::new(eh, debug).parse()).table();
        let (both, eh, debug) = (table(&first, &second), table(&first, &[]), table(&[], &second));
        for offset in (0..function_start(7).0).map(FileOffset) {
            let winner = if eh.lookup(offset).kind == RULE_UNKNOWN { &debug } else { &eh };
            prop_assert_eq!(both.lookup(offset), winner.lookup(offset));
        }
    }
}

fn cfi_of(program: Vec<u8>) -> Cfi {
    let fde = Fde {
        function: 0,
        size: 1,
        program,
    };
    Cfi::read(&Image::new(&[fde], &[]).parse())
}

#[test]
fn known_shapes_are_reduced_and_near_misses_are_not() {
    let kind = |shape| {
        cfi_of(cfa_expression(shape, 7, 16, 8))
            .table()
            .lookup(function_start(0))
            .kind
    };
    let reduced = [
        RULE_PLT,
        RULE_DEREF,
        RULE_DEREF,
        RULE_DEREF_INDEXED,
        RULE_OFFSET,
    ];
    assert_eq!([0, 1, 2, 3, 4].map(kind), reduced);
    assert_eq!([5, 6, 7, 8].map(kind), [RULE_COMPLEX; 4]);
}

#[test]
fn a_complex_row_is_evaluated_in_full() {
    // CFA = **(rsp + 16), and rbx is in r9.
    let cfi = cfi_of([cfa_expression(8, 7, 16, 0), vec![0x09, 3, 9]].concat());
    let registers: [_; 17] = std::array::from_fn(|number| Some(100 * number as u64));
    let caller = cfi.evaluate(function_start(0), &registers, false, &mut |at| {
        Some(word_at(at))
    });
    let caller = caller.unwrap().registers;
    let cfa = word_at(word_at(716));
    let expected = [
        None,
        Some(900),
        Some(600),
        Some(cfa),
        Some(word_at(cfa - 8)),
    ];
    assert_eq!([0, 3, 6, 7, 16].map(|number| caller[number]), expected);
    assert_eq!(
        cfi.evaluate(function_start(0), &registers, false, &mut |_| None),
        Err(Ending::ComplexRule)
    );
    assert_eq!(
        cfi.evaluate(function_start(1), &registers, false, &mut |at| Some(at)),
        Err(Ending::NoRules)
    );
}

#[test]
fn an_endless_expression_ends() {
    let cfi = cfi_of(block(&[0x0f], &[&[0x2f, 0xfd, 0xff]]));
    assert_eq!(
        cfi.evaluate(function_start(0), &[Some(0); 17], false, &mut |at| Some(at)),
        Err(Ending::ComplexRule)
    );
}
