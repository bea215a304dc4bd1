//! Holds a table equal to the rows that gimli gives when it is used plainly.

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice, LittleEndian, Register,
    RegisterRule, UnwindContext, UnwindSection, UnwindTableRow,
};
use rootward_elf::{ElfAddress, ElfFile, FileOffset};
use rootward_unwind::rule::*;
use rootward_unwind::{Cfi, Table};

const PUSH_RBX: u8 = 0x53;
const PRESERVED: [usize; SAVED_COUNT] = [3, 6, 12, 13, 14, 15];

/// Checks every row of a section, and gives the code that its FDEs cover.
pub fn check(file: &ElfFile, cfi: &Cfi, table: &Table, name: &str) -> Vec<(u64, u64)> {
    let section = file.section(name).unwrap();
    let bytes = file.section_bytes(section, u64::MAX).unwrap();
    let bases = BaseAddresses::default().set_eh_frame(section.address.0);
    match name {
        ".eh_frame" => check_rows(file, cfi, table, EhFrame::new(&bytes, LittleEndian), &bases),
        _ => check_rows(
            file,
            cfi,
            table,
            DebugFrame::new(&bytes, LittleEndian),
            &bases,
        ),
    }
}

/// Checks that the table has rules for nothing but `covered` and the planted bytes.
pub fn check_gaps(table: &Table, mut covered: Vec<(u64, u64)>) {
    covered.sort_unstable();
    let mut start = 0;
    for (next, end) in covered.into_iter().chain([(u64::MAX, u64::MAX)]) {
        let is_planted =
            table.lookup(FileOffset(next.saturating_sub(1))).flags & RULE_IS_PLANTED != 0;
        let next = next - u64::from(is_planted);
        if start < next {
            assert_eq!(
                table.gap_around(FileOffset(start)),
                Some(FileOffset(start)..FileOffset(next))
            );
        }
        start = end;
    }
}

fn check_rows<'a, S: UnwindSection<EndianSlice<'a, LittleEndian>>>(
    file: &ElfFile,
    cfi: &Cfi,
    table: &Table,
    section: S,
    bases: &BaseAddresses,
) -> Vec<(u64, u64)> {
    let mut context = UnwindContext::new();
    let mut covered = Vec::new();
    for entry in section.entries(bases) {
        let CieOrFde::Fde(fde) = entry.unwrap() else {
            continue;
        };
        let fde = fde.parse(S::cie_from_offset).unwrap();
        let start = file.offset_of(ElfAddress(fde.initial_address())).unwrap().0;
        // An FDE that is silent on its first push is left out. The oracle tests that code.
        let first_byte = file.source().read(FileOffset(start), 1, 1).unwrap()[0];
        if first_byte == PUSH_RBX
            && table.lookup(FileOffset(start)).kind == RULE_UNKNOWN
            && (fde.instructions(&section, bases))
                .all(|step| step == Ok(gimli::CallFrameInstruction::Nop))
        {
            continue;
        }
        covered.extend((fde.len() > 0).then_some((start, start + fde.len())));
        let mut rows = fde.rows(&section, bases, &mut context).unwrap();
        let mut steps = 0;
        while let Some(row) = rows.next_row().unwrap() {
            let end = row.end_address().min(fde.end_address());
            if row.start_address() >= end {
                continue;
            }
            for address in [row.start_address(), end - 1] {
                let offset = FileOffset(start + address - fde.initial_address());
                let rule = table.lookup(offset);
                if is_corrected(table, FileOffset(start), rule) {
                    continue;
                }
                check_columns(rule, row, offset);
                // A full step runs the whole FDE, so long ones get a few.
                if !matches!(rule.kind, RULE_ROOT | RULE_COMPLEX)
                    && (steps < 12 || rule.kind != RULE_OFFSET)
                {
                    steps += 1;
                    check_step(cfi, rule, row, offset);
                }
            }
        }
    }
    covered
}

/// Whether the code, not the CFI, gave the rule. The oracle tests those.
fn is_corrected(table: &Table, function: FileOffset, rule: Rule) -> bool {
    let before = table.lookup(FileOffset(function.0 - 1));
    let is_fiber_entry = rule.kind == RULE_ROOT && before.flags & RULE_IS_PLANTED != 0;
    matches!(rule.kind, RULE_SIGNAL | RULE_DECLINED)
        || rule.flags & RULE_IS_PLANTED != 0
        || is_fiber_entry
}

/// Where a row has no expression, its rule can be written down at once.
fn check_columns(rule: Rule, row: &UnwindTableRow<usize>, offset: FileOffset) {
    let plain = || {
        let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else {
            return None;
        };
        let Some(RegisterRule::Offset(return_offset)) = row.register(Register(16)) else {
            return None;
        };
        let mut saved = [SAVED_UNCHANGED; SAVED_COUNT];
        for (slot, number) in saved.iter_mut().zip(PRESERVED) {
            match row.register(Register(number as u16)) {
                None | Some(RegisterRule::SameValue) => {}
                Some(RegisterRule::Undefined) => *slot = SAVED_LOST,
                Some(RegisterRule::Offset(offset)) => *slot = offset.try_into().ok()?,
                Some(_) => return None,
            }
        }
        (row.register(Register(7)).is_none() && register.0 < 16).then_some(Rule {
            cfa_register: register.0 as u8,
            cfa_offset: offset.try_into().ok()?,
            return_offset: return_offset.try_into().ok()?,
            saved,
            ..Rule::of_kind(RULE_OFFSET)
        })
    };
    let is_root = row.register(Register(16)) == Some(RegisterRule::Undefined);
    assert_eq!(rule.kind == RULE_ROOT, is_root, "at {offset:x?}");
    assert_ne!(rule.kind, RULE_UNKNOWN, "at {offset:x?}");
    if let Some(expected) = plain() {
        assert_eq!(rule, expected, "at {offset:x?}");
    }
}

/// Memory in which every word tells its address.
pub fn word_at(address: u64) -> u64 {
    address.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29) >> 20
}

/// The rule, read as its documentation says, leads where gimli's evaluator does.
fn check_step(cfi: &Cfi, rule: Rule, row: &UnwindTableRow<usize>, offset: FileOffset) {
    let registers: [u64; 17] = std::array::from_fn(|number| word_at(offset.0 * 17 + number as u64));
    let plus = |base: u64, offset: i16| base.wrapping_add_signed(offset.into());
    let other = registers[usize::from(rule.other_register)];
    let base =
        registers[usize::from(rule.cfa_register)].wrapping_add_signed(rule.cfa_offset.into());
    let cfa = match rule.kind {
        RULE_OFFSET => base,
        RULE_DEREF => plus(word_at(base), rule.cfa_addend),
        RULE_DEREF_INDEXED => plus(word_at(base + 8 * other), rule.cfa_addend),
        RULE_PLT => base + 8 * u64::from(registers[16] & 15 >= rule.cfa_addend as u64),
        kind => panic!("kind {kind} at {offset:x?}"),
    };
    let caller = cfi.evaluate(offset, &registers.map(Some), false, &mut |at| {
        Some(word_at(at))
    });
    let caller = caller.unwrap_or_else(|_| panic!("no step at {offset:x?} for {rule:?}"));
    let caller = caller.registers;
    let pc = match rule.flags & RULE_RETURNS_BY_REGISTER {
        0 => word_at(plus(cfa, rule.return_offset)),
        _ => other,
    };
    assert_eq!(
        (caller[7], caller[16]),
        (Some(cfa), Some(pc)),
        "at {offset:x?}"
    );
    let saved_base = match rule.flags & RULE_SAVES_FROM_FRAME_POINTER {
        0 => cfa,
        _ => registers[6],
    };
    for (saved, number) in rule.saved.into_iter().zip(PRESERVED) {
        // At the edges of a realigned frame, the CFI is not believed.
        let column = row.register(Register(number as u16));
        if rule.kind == RULE_OFFSET && matches!(column, Some(RegisterRule::Expression(_))) {
            assert!(saved >= SAVED_LOST, "at {offset:x?}");
            continue;
        }
        let value = match saved {
            SAVED_UNCHANGED => Some(registers[number]),
            SAVED_LOST => None,
            _ => Some(word_at(plus(saved_base, saved))),
        };
        assert_eq!(caller[number], value, "register {number} at {offset:x?}");
    }
}
