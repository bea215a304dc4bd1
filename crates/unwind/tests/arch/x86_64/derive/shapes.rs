//! Hand-written code whose rules are known by construction, and the gaps in system libraries.

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Index;
use std::process::Command;

use rootward_elf::{ElfAddress, ElfFile, FileOffset, Source};
use rootward_unwind::rule::*;
use tempfile::tempdir;

use crate::support::{compile, run};
use crate::{RSP, Rules, open};

struct Labels(Vec<(String, FileOffset)>);

impl Index<&str> for Labels {
    type Output = FileOffset;

    fn index(&self, name: &str) -> &FileOffset {
        &self.0.iter().find(|label| label.0 == name).unwrap().1
    }
}

/// A program's rules with its CFI hidden, and the places of its symbols.
fn build(compiler: &str, source: &str) -> (Rules, Labels) {
    let directory = tempdir().unwrap();
    let program = compile(directory.path(), compiler, source);
    let rules = Rules::hiding_cfi(open(&program));
    let symbols = run(Command::new("nm").arg("--defined-only").arg(program));
    let labels = symbols.lines().filter_map(|line| {
        let address = ElfAddress(u64::from_str_radix(&line[..16], 16).unwrap());
        Some((line[19..].to_owned(), rules.elf.offset_of(address)?))
    });
    let labels = Labels(labels.collect());
    (rules, labels)
}

fn cfa(rule: Option<Rule>) -> (u8, u8, i32) {
    let rule = rule.unwrap();
    assert_ne!(rule.flags & RULE_IS_DERIVED, 0);
    (rule.kind, rule.cfa_register, rule.cfa_offset)
}

#[test]
fn odd_frames() {
    let (mut rules, labels) = build("gcc -nostdlib -static", "arch/x86_64/odd_frames.s");
    for (label, expected) in [
        ("_start", (RULE_ROOT, 0, 0)),
        ("in_start", (RULE_ROOT, 0, 0)),
        ("in_register", (RULE_OFFSET, 0, 8)),
        ("in_slot", (RULE_DEREF, RSP, 40)),
        ("unnamed_in_slot", (RULE_DEREF, RSP, 8)),
        ("fatal", (RULE_OFFSET, RSP, 16)),
        ("cold_part", (RULE_OFFSET, RSP, 32)),
        ("after_data", (RULE_OFFSET, RSP, 8)),
        ("after_data_body", (RULE_OFFSET, RSP, 16)),
        ("in_unbalanced", (RULE_DECLINED, 0, 0)),
        ("in_pushing_loop", (RULE_DECLINED, 0, 0)),
        ("after_text", (RULE_OFFSET, RSP, 16)),
        ("orphan", (RULE_DECLINED, 0, 0)),
        ("parent", (RULE_OFFSET, RSP, 8)),
        ("child", (RULE_ROOT, 0, 0)),
        ("child_call", (RULE_ROOT, 0, 0)),
    ] {
        assert_eq!(cfa(rules.at(labels[label])), expected, "at {label}");
    }
    let mut saved = |label: &str| rules.at(labels[label]).unwrap().saved;
    assert_eq!(saved("fatal")[0], -16);
    assert_eq!(saved("unnamed_before_push")[2], SAVED_UNCHANGED);
    assert_eq!(saved("unnamed_in_slot")[2], -16);
    assert_eq!(saved("by_pointer_end")[0], SAVED_UNCHANGED);
    assert_eq!(saved("cold_part")[2], -16);
    assert_eq!(saved("without_rbx")[0], SAVED_LOST);
    assert_eq!(saved("orphan")[1], SAVED_LOST);

    let functions = &rules.around(labels["by_pointer"]).unwrap().functions;
    assert!(functions.contains(&(labels["by_pointer"]..labels["cold_part"])));
    assert!(
        !functions
            .iter()
            .any(|function| function.contains(&labels["cold_part"]))
    );
}

#[test]
fn unexplained_code_is_left_by_the_frame_pointer_only_at_a_call() {
    let (mut rules, labels) = build("gcc -nostdlib -static", "arch/x86_64/framed.s");
    for (label, may_step) in [("orphan", false), ("orphan_call", true)] {
        let rule = rules.at(labels[label]).unwrap();
        assert_eq!(
            (rule.kind, rule.saved[1] != SAVED_LOST),
            (RULE_DECLINED, may_step)
        );
    }
}

#[test]
fn musl_threads_and_signals() {
    let (mut rules, labels) = build("musl-gcc -O2 -static", "frame_shapes.c");
    let restorer = labels["__restore_rt"].0;
    let signal = Rule::of_kind(RULE_SIGNAL);
    let flags = RULE_IS_PLANTED;
    assert_eq!(
        rules.at(FileOffset(restorer - 1)),
        Some(Rule { flags, ..signal })
    );
    for offset in restorer..restorer + 9 {
        assert_eq!(rules.at(FileOffset(offset)), Some(signal));
    }

    // The child runs `xor %ebp, %ebp; pop %rdi; call *%r9`, and the parent all that comes before.
    let clone = labels["__clone"];
    let code = rules.elf.source().read(clone, 100, 100).unwrap();
    let child = code
        .windows(6)
        .position(|bytes| bytes == b"\x31\xed\x5f\x41\xff\xd1")
        .unwrap() as u64;
    for distance in 0..child + 6 {
        let expected = if distance < child {
            (RULE_OFFSET, RSP, 8)
        } else {
            (RULE_ROOT, 0, 0)
        };
        assert_eq!(cfa(rules.at(FileOffset(clone.0 + distance))), expected);
    }
}

#[test]
fn functions_in_a_stripped_program_start_where_its_symbols_did() {
    let (_, labels) = build("musl-gcc -O2 -static", "frame_shapes.c");
    let (mut rules, _) = build(
        "musl-gcc -O2 -static -Wl,--retain-symbols-file=/dev/null",
        "frame_shapes.c",
    );
    let starts: BTreeSet<_> = labels.0.into_iter().map(|label| label.1).collect();
    let text = rules.elf.section(".text").unwrap().clone();
    let mut covered = 0;
    for offset in (text.offset.0..text.offset.0 + text.size).map(FileOffset) {
        let functions = &rules.around(offset).unwrap().functions;
        if let Some(function) = functions.iter().find(|function| function.contains(&offset)) {
            assert_eq!(
                Some(&function.start),
                starts.range(..=offset).next_back(),
                "at {offset:x?}"
            );
            covered += 1;
        }
    }
    println!("{covered} of {} bytes are in functions", text.size);
    assert!(covered * 100 >= text.size * 85);
}

#[test]
fn the_loaders_entry_is_outermost() {
    let mut rules = Rules::hiding_cfi(open("/lib64/ld-linux-x86-64.so.2"));
    let entry = rules.elf.offset_of(rules.elf.entry()).unwrap();
    let code = rules.elf.source().read(entry, 200, 200).unwrap();
    let jump_to_program = code
        .windows(3)
        .position(|bytes| bytes == b"\x41\xff\xe4")
        .unwrap();
    for offset in entry.0..=entry.0 + jump_to_program as u64 {
        assert_eq!(rules.at(FileOffset(offset)).unwrap().kind, RULE_ROOT);
    }
}

#[test]
fn glibc_ends_its_cfi_before_it_clones() {
    let mut rules = Rules::in_gaps(open("/lib/x86_64-linux-gnu/libc.so.6"));
    let text = rules.elf.section(".text").unwrap().clone();
    let code = rules.elf.section_bytes(&text, u64::MAX).unwrap();
    // `syscall; test %rax, %rax; jl error; je child; ret`
    let is_clone =
        |bytes: &[u8]| matches!(bytes, [0x0f, 5, 0x48, 0x85, 0xc0, 0x7c, _, 0x74, 1, 0xc3]);
    let clones: Vec<_> = (code.windows(10).zip(text.offset.0..))
        .filter(|(bytes, _)| is_clone(bytes))
        .collect();
    assert_eq!(clones.len(), 2, "clone and clone3");
    for offset in clones.into_iter().flat_map(|(_, start)| start..start + 10) {
        assert_eq!(cfa(rules.at(FileOffset(offset))), (RULE_OFFSET, RSP, 8));
    }
}

#[test]
fn the_vdsos_functions_all_have_rules() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let line = maps.lines().find(|line| line.ends_with("[vdso]")).unwrap();
    let mut bounds = line
        .split(['-', ' '])
        .map(|number| u64::from_str_radix(number, 16));
    let (start, end) = (
        bounds.next().unwrap().unwrap(),
        bounds.next().unwrap().unwrap(),
    );
    let mut bytes = vec![0; (end - start) as usize];
    let memory = Source::from(File::open("/proc/self/mem").unwrap());
    memory.read_into(FileOffset(start), &mut bytes).unwrap();
    let mut rules = Rules::hiding_cfi(ElfFile::parse(bytes).unwrap());
    let text = rules.elf.section(".text").unwrap().offset;
    let functions = rules.around(text).unwrap().functions.clone();
    assert!(functions.len() >= 4);
    for function in &functions {
        assert_eq!(cfa(rules.at(function.start)), (RULE_OFFSET, RSP, 8));
    }
    // The rest is `int3` after returns, and the traps that retpolines set for speculation.
    let offsets: Vec<_> = functions
        .iter()
        .flat_map(|function| function.start.0..function.end.0)
        .collect();
    let has_rule = |&&offset: &&u64| cfa(rules.at(FileOffset(offset))).0 == RULE_OFFSET;
    assert!(offsets.iter().filter(has_rule).count() * 100 >= offsets.len() * 95);
}
