//! The table against a plain list of its rows.

use proptest::prelude::*;
use rootward_elf::FileOffset;
use rootward_unwind::rule::{RULE_OFFSET, RULE_UNKNOWN, Rule};
use rootward_unwind::{Table, TableError};

const UNKNOWN: Rule = Rule::of_kind(RULE_UNKNOWN);

fn numbered(cfa_offset: i32) -> Rule {
    match cfa_offset {
        0 => UNKNOWN,
        _ => Rule {
            cfa_offset,
            ..Rule::of_kind(RULE_OFFSET)
        },
    }
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn answers_as_its_rows_do(
        steps in prop::collection::vec((prop_oneof![0..3u64, Just(4096), 0..20_000u64], 0..4), 0..40),
    ) {
        let mut end = 0;
        let mut rows = Vec::new();
        for (step, rule) in steps {
            end += step;
            rows.push((FileOffset(end), numbered(rule)));
        }
        let table = Table::from_rows(rows.clone()).unwrap();
        let expected = |offset: u64| match rows.iter().rfind(|row| row.0.0 <= offset) {
            Some(row) if offset <= end | 4095 => row.1,
            _ => UNKNOWN,
        };
        let edges: Vec<u64> = (rows.iter().map(|row| row.0.0).chain([0, (end | 4095) + 1]))
            .flat_map(|edge| [edge.saturating_sub(1), edge, edge + 1])
            .collect();
        for &offset in &edges {
            prop_assert_eq!(table.lookup(FileOffset(offset)), expected(offset));
            let gap = table.gap_around(FileOffset(offset));
            prop_assert_eq!(gap.is_some(), expected(offset) == UNKNOWN);
            if let Some(gap) = gap {
                let (start, end) = (gap.start.0, gap.end.0);
                prop_assert!((start..end).contains(&offset));
                prop_assert!(start == 0 || expected(start - 1) != UNKNOWN);
                prop_assert!(end == u64::MAX || expected(end) != UNKNOWN);
                let mut inside = edges.iter().filter(|edge| (start..end).contains(edge));
                prop_assert!(inside.all(|&edge| expected(edge) == UNKNOWN));
            }
        }
        let kept: Vec<_> = table.rows().collect();
        prop_assert!(kept.windows(2).all(|pair| pair[0].0 < pair[1].0 && pair[0].1 != pair[1].1));
        prop_assert!(kept.iter().all(|row| row.1 == expected(row.0.0)));
    }
}

#[test]
fn three_million_rows_fit_in_five_bytes_each() {
    let row = |index: u64| (FileOffset(index * 40), numbered(1 + (index % 2000) as i32));
    let table = Table::from_rows((0..3_000_000).map(row)).unwrap();
    assert!(size_of_val(table.words()) <= 5 * 3_000_000);
    assert!(table.rows().eq((0..3_000_000).map(row)));
    assert_eq!(table.lookup(row(2_999_999).0), row(2_999_999).1);
}

#[test]
fn refuses_what_it_cannot_hold() {
    let at = |offset| (FileOffset(offset), numbered(8));
    assert_eq!(
        Table::from_rows([at(2), at(1)]),
        Err(TableError::OutOfOrder(1))
    );
    assert_eq!(
        Table::from_rows([at(1), at(1 << 40)]),
        Err(TableError::TooFar(1 << 40))
    );
    let distinct = (1..).map(|index| (FileOffset(index), numbered(index as i32)));
    assert_eq!(Table::from_rows(distinct), Err(TableError::TooManyRules));
    let endless = (0..).map(|index| (FileOffset(index), numbered(index as i32 % 2)));
    assert_eq!(Table::from_rows(endless), Err(TableError::TooManyRows));
}
