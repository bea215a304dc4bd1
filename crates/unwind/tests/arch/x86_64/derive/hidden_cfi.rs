//! Derived rules against the compiler's own, at every instruction that objdump finds.

use std::process::Command;

use rootward_elf::{ElfAddress, FileOffset};
use rootward_unwind::Cfi;
use rootward_unwind::rule::*;

use crate::support::run;
use crate::{RSP, Rules, open};

/// Each instruction but the no-ops, whose CFI means nothing where they only fill space.
fn instructions(path: &str) -> Vec<ElfAddress> {
    let listing = run(Command::new("objdump").args(["-d", "--no-show-raw-insn", path]));
    let lines = listing.lines().filter_map(|line| line.split_once(":\t"));
    lines
        .filter(|(_, text)| !text.contains("nop") && !text.ends_with("%ax,%ax"))
        .map(|(address, _)| ElfAddress(u64::from_str_radix(address.trim(), 16).unwrap()))
        .collect()
}

/// How far the CFA lies above rsp, if the rule says so.
fn depth(rule: &Rule, offset: FileOffset) -> Option<i32> {
    let late_in_plt = rule.kind == RULE_PLT && (offset.0 & 15) as i16 >= rule.cfa_addend;
    (matches!(rule.kind, RULE_OFFSET | RULE_PLT) && rule.cfa_register == RSP)
        .then_some(rule.cfa_offset + 8 * i32::from(late_in_plt))
}

/// Whether the derived rule means what the CFI does. `nearby` is the CFI from here on.
///
/// - The CFA has the same register and offset. One by another register may be right as well, but
///   the CFI cannot show that, so it counts as different.
/// - The return address is in the same place.
/// - Each register is in the same place, or given up as lost. Two places are both right while a
///   register is on its way into or out of its slot, and compilers leave that open. So a slot may
///   stand for "unchanged" if the CFI names that slot within the next few instructions, and
///   "unchanged" for a slot that has been popped.
fn agrees(
    derived: &Rule,
    offset: FileOffset,
    cfi: &Rule,
    nearby: impl Iterator<Item = Rule> + Clone,
) -> bool {
    let frame = |rule: &Rule| match depth(rule, offset) {
        Some(depth) => (RULE_OFFSET, RSP, depth, 0),
        None if matches!(rule.kind, RULE_ROOT | RULE_SIGNAL) => (rule.kind, 0, 0, 0),
        None => (
            rule.kind,
            rule.cfa_register,
            rule.cfa_offset,
            rule.cfa_addend,
        ),
    };
    let way_back = |rule: &Rule| {
        (
            rule.flags & !RULE_IS_DERIVED,
            rule.other_register,
            rule.return_offset,
        )
    };
    let same_place = |index: usize| match (derived.saved[index], cfi.saved[index]) {
        (ours, theirs) if ours == theirs || ours == SAVED_LOST => true,
        (SAVED_UNCHANGED, slot) => {
            let next_depth = nearby.clone().find_map(|rule| depth(&rule, offset));
            next_depth.is_some_and(|depth| i32::from(slot) < -depth)
        }
        (slot, SAVED_UNCHANGED) => nearby.clone().any(|rule| rule.saved[index] == slot),
        _ => false,
    };
    frame(derived) == frame(cfi)
        && (cfi.kind == RULE_ROOT
            || way_back(derived) == way_back(cfi) && (0..SAVED_COUNT).all(same_place))
}

fn compare(path: &str) {
    const NEARBY: usize = 16;
    let mut rules = Rules::hiding_cfi(open(path));
    let cfi = Cfi::read(&rules.elf).table();
    let offsets = instructions(path)
        .into_iter()
        .map(|address| rules.elf.offset_of(address).unwrap());
    let stated: Vec<_> = (offsets.map(|offset| (offset, cfi.lookup(offset))))
        .filter(|(_, rule)| !matches!(rule.kind, RULE_UNKNOWN | RULE_COMPLEX | RULE_DECLINED))
        .collect();
    let (mut declined, mut losing, mut different) = (0, 0, Vec::new());
    for (index, (offset, cfi)) in stated.iter().enumerate() {
        let derived = rules.at(*offset).unwrap();
        let nearby = stated[index..].iter().take(NEARBY).map(|row| row.1);
        if derived.kind == RULE_DECLINED {
            declined += 1;
        } else if !agrees(&derived, *offset, cfi, nearby) {
            different.push((offset, derived, cfi));
        } else if derived.saved.contains(&SAVED_LOST) && !cfi.saved.contains(&SAVED_LOST) {
            losing += 1;
        }
    }
    let percent = |count: usize| 100.0 * count as f64 / stated.len() as f64;
    let [differ, declined, losing] = [different.len(), declined, losing].map(percent);
    println!(
        "{path}: of {} instructions, {differ:.3}% differ, {declined:.3}% are declined, and {losing:.3}% lose a register",
        stated.len()
    );
    assert!(stated.len() > 100_000);
    assert!(differ <= 0.1, "for example {:x?}", &different[..3]);
    assert!(declined <= 1.0 && losing <= 1.0);
}

#[test]
fn libc() {
    compare("/lib/x86_64-linux-gnu/libc.so.6");
}

#[test]
fn python() {
    compare("/usr/bin/python3");
}
