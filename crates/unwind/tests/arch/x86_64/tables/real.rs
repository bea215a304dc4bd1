//! Tables of the system's files, and of programs built in many ways.

use std::path::Path;
use std::process::Command;

use rootward_elf::{ElfAddress, ElfFile, FileOffset};
use rootward_unwind::rule::*;
use rootward_unwind::{Cfi, Table};

use crate::{LIBC, open, reference, support};

fn checked_table(file: &ElfFile, sections: &[&str]) -> Table {
    let cfi = Cfi::read(file);
    let table = cfi.table();
    let covered = sections
        .iter()
        .map(|name| reference::check(file, &cfi, &table, name));
    reference::check_gaps(
        &table,
        covered
            .inspect(|code| assert!(!code.is_empty()))
            .flatten()
            .collect(),
    );
    table
}

/// Finds functions by name, through `nm`.
fn symbols(path: &Path) -> impl Fn(&str) -> FileOffset + use<> {
    let (file, listing) = (open(path), support::run(Command::new("nm").arg(path)));
    move |name| {
        // Go's assembly has the suffix, where a wrapper may have the bare name.
        let find = |name: &str| {
            listing
                .lines()
                .find(|line| line.split(' ').nth(2) == Some(name))
        };
        let line = find(&format!("{name}.abi0"))
            .or_else(|| find(name))
            .expect(name);
        file.offset_of(ElfAddress(u64::from_str_radix(&line[..16], 16).unwrap()))
            .unwrap()
    }
}

fn stripped(path: &Path) -> ElfFile {
    let copy = path.with_extension("stripped");
    support::run(Command::new("strip").arg(path).arg("-o").arg(&copy));
    open(copy)
}

fn assert_planted(table: &Table, entry: FileOffset, kind: u8) {
    let rules = [entry.0 - 1, entry.0, entry.0 + 7].map(|offset| table.lookup(FileOffset(offset)));
    assert_eq!(rules.map(|rule| rule.kind), [kind; 3]);
    assert_eq!(rules.map(|rule| rule.flags), [RULE_IS_PLANTED, 0, 0]);
}

#[test]
fn system_files_equal_their_rows() {
    for path in [
        LIBC,
        "/lib64/ld-linux-x86-64.so.2",
        "/usr/lib/x86_64-linux-gnu/libcrypto.so.3",
        "/usr/lib/x86_64-linux-gnu/libstdc++.so.6",
        "/usr/bin/python3",
    ] {
        let table = checked_table(&open(path), &[".eh_frame"]);
        let declined = table.rows().filter(|row| row.1.kind == RULE_DECLINED);
        assert_eq!(declined.count(), if path == LIBC { 2 } else { 0 }, "{path}");
        let complex = table
            .rows()
            .filter(|row| row.1.kind == RULE_COMPLEX)
            .count();
        assert!(
            complex * 500 < table.rows().count(),
            "{path} has {complex} complex rows"
        );
    }
}

#[test]
fn every_layout_equals_its_rows() {
    let directory = tempfile::tempdir().unwrap();
    let build = |compiler| open(support::compile(directory.path(), compiler, "fiber.c"));
    for compiler in [
        "gcc -O2 -no-pie",
        "gcc -O2 -static-pie",
        "gcc -O0 -fuse-ld=lld",
    ] {
        checked_table(&build(compiler), &[".eh_frame"]);
    }
    let file = build("gcc -O2 -g -gz -fno-asynchronous-unwind-tables");
    checked_table(&file, &[".eh_frame", ".debug_frame"]);
}

#[test]
fn section_headers_are_not_needed() {
    let mut bytes = std::fs::read(LIBC).unwrap();
    bytes[60..64].fill(0);
    let bare = ElfFile::parse(bytes).unwrap();
    assert!(bare.sections().is_empty());
    assert_eq!(Cfi::read(&bare).table(), Cfi::read(&open(LIBC)).table());
}

#[test]
fn trampolines_are_found_in_stripped_files() {
    let directory = tempfile::tempdir().unwrap();
    let program = support::compile(directory.path(), "gcc -O2 -static", "fiber.c");
    let (table, symbol) = (Cfi::read(&stripped(&program)).table(), symbols(&program));
    assert_planted(&table, symbol("__restore_rt"), RULE_SIGNAL);
    assert_planted(&table, symbol("__start_context"), RULE_ROOT);
    for table in [table, Cfi::read(&open(LIBC)).table()] {
        assert_eq!(
            table
                .rows()
                .filter(|row| row.1.flags & RULE_IS_PLANTED != 0)
                .count(),
            2
        );
    }
}

#[test]
fn go_has_its_rules_however_it_is_linked_and_stripped() {
    let directory = tempfile::tempdir().unwrap();
    for compiler in [
        "go build",
        "go build -buildmode=pie",
        "go build -buildmode=pie -ldflags=-linkmode=external",
    ] {
        let program = support::compile(directory.path(), compiler, "goroutines.go");
        let (table, symbol) = (Cfi::read(&stripped(&program)).table(), symbols(&program));
        let rule = |name| table.lookup(symbol(&format!("runtime.{name}")));
        for name in ["goexit", "mstart", "rt0_go"] {
            assert_eq!(rule(name).kind, RULE_ROOT, "{name} by {compiler}");
        }
        for name in ["systemstack", "morestack", "mcall", "asmcgocall"] {
            assert_eq!(
                (rule(name).kind, rule(name).saved[1]),
                (RULE_DECLINED, SAVED_LOST)
            );
        }
        let kind_and_flags = |name| (rule(name).kind, rule(name).flags);
        assert_eq!(kind_and_flags("sigtramp"), (RULE_OFFSET, 0));
        for name in ["asyncPreempt", "sigpanic", "sigpanic0"] {
            assert_eq!(
                kind_and_flags(name),
                (RULE_OFFSET, RULE_INTERRUPTS_CALLER),
                "{name}"
            );
        }
        assert_eq!(
            table.rows().filter(|row| row.1.kind == RULE_SIGNAL).count(),
            2
        );

        // Without its table's name, the file's own `.debug_frame` gives the frame sizes.
        let unmarked = directory.path().join("unmarked");
        let renames = [".gopclntab", ".go.buildinfo", ".note.go.buildid"];
        let renames = renames.map(|name| format!("--rename-section={name}=.x{name}"));
        support::run(
            Command::new("objcopy")
                .args(renames)
                .arg(&program)
                .arg(&unmarked),
        );
        let (by_cfi, moved) = (Cfi::read(&open(&unmarked)).table(), symbols(&unmarked));
        let shift = moved("main.main").0.wrapping_sub(symbol("main.main").0);
        let frames = table
            .rows()
            .filter(|row| row.1.kind == RULE_OFFSET && row.1.saved[0] == SAVED_LOST);
        let compared = frames.inspect(|(offset, rule)| {
            let expected = by_cfi.lookup(FileOffset(offset.0.wrapping_add(shift)));
            assert_eq!(
                rule.cfa_offset, expected.cfa_offset,
                "at {offset:x?} by {compiler}"
            );
        });
        assert!(compared.count() > 3000);
    }
}
