//! Rules derived from machine code, against CFI that was hidden and against running programs.

#![cfg(target_arch = "x86_64")]

mod hidden_cfi;
mod hostile;
#[path = "../../../support/inputs.rs"]
mod inputs;
mod running;
mod shapes;
#[path = "../../../support/mod.rs"]
mod support;

use std::collections::BTreeMap;

use inputs::{open, seeded};
use rootward_elf::{ElfFile, FileOffset};
use rootward_unwind::derive::{Derived, Deriver};
use rootward_unwind::rule::Rule;
use rootward_unwind::{Cfi, Table};

const RBP: u8 = 6;
const RSP: u8 = 7;

/// One file's rules, derived as they are asked for.
struct Rules {
    elf: ElfFile,
    cfi: Table,
    deriver: Deriver,
    by_start: BTreeMap<FileOffset, Derived>,
}

impl Rules {
    fn hiding_cfi(elf: ElfFile) -> Self {
        Self {
            deriver: Deriver::new(&elf),
            elf,
            cfi: Table::from_rows([]).unwrap(),
            by_start: BTreeMap::new(),
        }
    }

    fn in_gaps(elf: ElfFile) -> Self {
        Self {
            cfi: Cfi::read(&elf).table(),
            ..Self::hiding_cfi(elf)
        }
    }

    /// None where the CFI has a rule. Checks what every result promises.
    fn around(&mut self, offset: FileOffset) -> Option<&Derived> {
        let known = self.by_start.range(..=offset).next_back();
        if known.is_none_or(|(_, derived)| !derived.range.contains(&offset)) {
            let derived = self.deriver.rules_around(&self.cfi, offset)?;
            let range = derived.range.clone();
            assert!(range.contains(&offset));
            let gap = self.cfi.gap_around(offset).unwrap();
            assert!(gap.start <= range.start && range.end <= gap.end);
            let earlier = self.by_start.range(..range.end).next_back();
            assert!(earlier.is_none_or(|(_, earlier)| earlier.range.end <= range.start));
            assert_eq!(derived.rows[0].0, range.start);
            assert!(derived.rows.is_sorted_by(|a, b| a.0 < b.0));
            assert!(derived.rows.iter().all(|row| range.contains(&row.0)));
            self.by_start.insert(range.start, derived);
        }
        Some(self.by_start.range(..=offset).next_back()?.1)
    }

    fn at(&mut self, offset: FileOffset) -> Option<Rule> {
        let rows = &self.around(offset)?.rows;
        Some(rows[rows.partition_point(|row| row.0 <= offset) - 1].1)
    }
}
