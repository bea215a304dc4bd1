//! Derived rules applied to the frames of running programs, against a shadow stack.

use std::path::Path;
use std::process::Command;

use rootward_elf::FileOffset;
use rootward_unwind::rule::*;
use tempfile::{TempDir, tempdir};
use zerocopy::FromBytes;

use crate::support::{compile, run};
use crate::{RBP, RSP, Rules, open};

const RED_ZONE: u64 = 128;
const PRESERVED: [usize; SAVED_COUNT] = [3, 6, 12, 13, 14, 15];

/// As `frame_recorder.c` writes it.
#[repr(C)]
#[derive(Debug, FromBytes)]
struct Record {
    offset: u64,
    registers: [u64; 16],
    cfa: u64,
    return_address: u64,
    preserved: [u64; SAVED_COUNT],
    size: u64,
}

impl Record {
    /// Whether the rule finds the caller's stack, pc and every register that it claims to.
    fn confirms(&self, rule: &Rule, frame: &[u8]) -> Option<bool> {
        if rule.kind == RULE_ROOT || self.cfa == 0 {
            return Some(rule.kind == RULE_ROOT && self.cfa == 0);
        }
        let register = |number: u8| self.registers[usize::from(number)];
        let word = |base: u64, offset: i64| {
            let at = base
                .wrapping_add_signed(offset)
                .checked_sub(register(RSP) - RED_ZONE)?;
            Some(u64::from_le_bytes(
                *frame.get(at as usize..)?.first_chunk()?,
            ))
        };
        let (base, offset) = (register(rule.cfa_register), rule.cfa_offset.into());
        let cfa = match rule.kind {
            RULE_OFFSET => base.wrapping_add_signed(offset),
            RULE_DEREF => word(base, offset)?.wrapping_add_signed(rule.cfa_addend.into()),
            _ => return None,
        };
        let return_address = match rule.flags & RULE_RETURNS_BY_REGISTER {
            0 => word(cfa, rule.return_offset.into())?,
            _ => register(rule.other_register),
        };
        let base = match rule.flags & RULE_SAVES_FROM_FRAME_POINTER {
            0 => cfa,
            _ => register(RBP),
        };
        let is_restored = |index: usize| match rule.saved[index] {
            SAVED_LOST => true,
            SAVED_UNCHANGED => self.registers[PRESERVED[index]] == self.preserved[index],
            slot => word(base, slot.into()) == Some(self.preserved[index]),
        };
        Some(
            (cfa, return_address) == (self.cfa, self.return_address)
                && (0..SAVED_COUNT).all(is_restored),
        )
    }
}

/// Checks each instruction of `file` that the command runs and `rules` derives for. No rule may be
/// wrong, at least `least` must be right, and at most 1% declined.
fn check(
    directory: &TempDir,
    mode: &str,
    file: &str,
    mut rules: Rules,
    command: &[&str],
    least: usize,
) {
    let recorder = compile(directory.path(), "gcc -O2", "arch/x86_64/frame_recorder.c");
    let output = directory.path().join("records");
    run(Command::new(recorder)
        .args([mode, file])
        .arg(&output)
        .args(command));
    let bytes = std::fs::read(output).unwrap();
    let (mut rest, mut right, mut declined, mut wrong) = (&bytes[..], 0, Vec::new(), Vec::new());
    while let Ok((record, after)) = Record::read_from_prefix(rest) {
        let frame;
        (frame, rest) = after.split_at(record.size as usize);
        match rules.at(FileOffset(record.offset)) {
            None => {}
            Some(rule) if rule.kind == RULE_DECLINED => declined.push(record.offset),
            Some(rule) if record.confirms(&rule, frame) == Some(true) => right += 1,
            Some(rule) => wrong.push((record.offset, rule)),
        }
    }
    println!(
        "{file}: {right} right, {} wrong, declined at {declined:x?}",
        wrong.len()
    );
    assert!(wrong.is_empty(), "{:x?}", &wrong[..wrong.len().min(10)]);
    assert!(right >= least && declined.len() * 100 <= right);
}

fn check_own_code(compiler: &str, least: usize) {
    let directory = tempdir().unwrap();
    let program = compile(directory.path(), compiler, "frame_shapes.c");
    let (rules, program) = (Rules::hiding_cfi(open(&program)), program.to_str().unwrap());
    check(&directory, "all", program, rules, &[program], least);
}

fn library(name: &str) -> Rules {
    Rules::in_gaps(open(Path::new("/usr/lib/x86_64-linux-gnu").join(name)))
}

#[test]
fn static_musl() {
    check_own_code("musl-gcc -O2 -s -static -fstack-clash-protection", 5000);
}

#[test]
fn gcc_with_cold_parts_and_probes() {
    check_own_code(
        "gcc -O2 -s -fno-math-errno -fstack-clash-protection -fcf-protection",
        300,
    );
}

#[test]
fn clang_and_the_plt_of_lld() {
    check_own_code(
        "clang -Os -s -fno-math-errno -fstack-clash-protection -fuse-ld=lld",
        300,
    );
}

#[test]
fn gmp_assembly() {
    let directory = tempdir().unwrap();
    let program = compile(directory.path(), "gcc -O2 -lgmp", "gmp_kernels.c");
    let command = [program.to_str().unwrap()];
    check(
        &directory,
        "all",
        "libgmp.so",
        library("libgmp.so.10"),
        &command,
        1500,
    );
}

#[test]
fn x264_assembly() {
    let directory = tempdir().unwrap();
    // The input is endless, so that every burst is taken however busy the machine is.
    let command = "x264 --quiet --no-progress --threads 1 --preset slow --qp 51 --demuxer raw \
                   --input-res 176x144 --muxer raw -o /dev/null /dev/urandom";
    let command: Vec<_> = command.split(' ').collect();
    check(
        &directory,
        "bursts",
        "libx264.so",
        library("libx264.so.164"),
        &command,
        2000,
    );
}
