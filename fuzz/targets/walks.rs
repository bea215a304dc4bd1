//! Rules from machine code, the walker's C, and branch paths. An input is an ELF file, whose last
//! bytes also give the registers and the stack.

#![no_main]

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use rootward_elf::flow::direct_calls;
use rootward_elf::{ElfAddress, ElfFile, FileOffset};
use rootward_fuzz::{mutate_in_place, places, write};
use rootward_unwind::state::{
    Cursor, EXACT_FRAMES, FRAME_CAPACITY, REGISTER_COUNT, REGISTER_PC, REGISTER_SP,
};
use rootward_unwind::{Cfi, Code, CodeFile, Ending, FileId, FileRules, Process, Walker};

const TAIL_WORDS: usize = 256;
const FILE: u64 = 0x5000_0000;
const GENERATED: u64 = 0x6000_0000;
const STACK: u64 = 0x7000_0000;

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    mutate_in_place(data, size, most, seed)
});

fuzz_target!(|bytes: &[u8]| {
    let (Ok(elf), Some(start)) = (
        ElfFile::parse(bytes.to_vec()),
        bytes.len().checked_sub(4 * TAIL_WORDS),
    ) else {
        return;
    };
    let (&[way, depth, period, _], tail) = bytes[start..].split_first_chunk().unwrap();
    let tail = tail.as_chunks().0;
    if way % 4 == 0 {
        static PATH: LazyLock<PathBuf> = LazyLock::new(|| write("program", ""));
        direct_calls(&elf, elf.entry()..ElfAddress(u64::MAX));
        rootward::fuzzing::branch_paths(&elf, &PATH, "run", tail);
        return;
    }
    let starts = places(&elf, 16);
    let words = words(&elf, &starts, tail, way % 4 == 1);
    let (registers, stack) = words.split_first_chunk::<REGISTER_COUNT>().unwrap();
    let stack = &stack[..stack.len() >> (period % 8)];
    let table = Cfi::read(&elf).table();
    let mut process = Target {
        rules: Arc::new(FileRules::new(elf, table)),
        file: bytes,
        stack: stack.iter().flat_map(|word| word.to_ne_bytes()).collect(),
        stack_size: 2048 << (depth % 8),
    };
    let mut walker = Walker::default();
    for pc in starts.iter().flat_map(|at| [FILE + at.0, GENERATED + at.0]) {
        let mut registers = *registers;
        (registers[REGISTER_PC], registers[REGISTER_SP]) = (pc, STACK);
        let stack = walker.walk(&mut process, Cursor::at_instruction(registers), &[]);
        assert!(stack.frames.len() <= FRAME_CAPACITY && stack.ending != Ending::Stepped);
        if stack.frames.len() > EXACT_FRAMES {
            break;
        }
    }
});

/// Mostly return addresses and places on the stack, since any other word would end a walk.
fn words(elf: &ElfFile, starts: &[FileOffset], tail: &[[u8; 4]], only_returns: bool) -> Vec<u64> {
    let returns = returns(elf, starts);
    let word = |&[kind, _, low, high]: &[u8; 4]| {
        let number = u64::from(u16::from_le_bytes([low, high]));
        let offset = returns[number as usize % returns.len()];
        match kind % if only_returns { 7 } else { 16 } {
            0..7 => FILE + offset,
            7 => GENERATED + offset,
            8..13 => STACK + 8 * (number % TAIL_WORDS as u64),
            13 => FILE + number,
            14 => number,
            _ => !number,
        }
    };
    tail.iter().map(word).collect()
}

/// The offsets after a file's calls, or 0 if it has none.
fn returns(elf: &ElfFile, starts: &[FileOffset]) -> Vec<u64> {
    let starts = starts
        .iter()
        .step_by(4)
        .filter_map(|&at| elf.address_of(at));
    let calls = |at: ElfAddress| direct_calls(elf, at..ElfAddress(at.0.saturating_add(64)));
    let ends = starts
        .flat_map(calls)
        .filter_map(|(end, _)| elf.offset_of(end));
    let returns = Vec::from_iter(ends.map(|end| end.0 + 1));
    if returns.is_empty() { vec![0] } else { returns }
}

/// It has the file mapped twice: as itself, and as generated code.
struct Target<'a> {
    rules: Arc<FileRules>,
    file: &'a [u8],
    /// It repeats, as in a recursion, until `stack_size`.
    stack: Vec<u8>,
    stack_size: u64,
}

impl Process for Target<'_> {
    fn read(&mut self, address: u64, mut into: &mut [u8]) -> Result<(), Ending> {
        let (bytes, start) = match address.wrapping_sub(STACK) {
            start if start < self.stack_size => (&self.stack[..], start),
            _ if self.code_at(address).is_ok() => (self.file, address % (GENERATED - FILE)),
            _ => return Err(Ending::PageAbsent),
        };
        let mut rest = &bytes[start as usize % bytes.len()..];
        while let Some(part) = into.split_off_mut(..rest.len()) {
            part.copy_from_slice(rest);
            rest = bytes;
        }
        into.copy_from_slice(&rest[..into.len()]);
        Ok(())
    }

    fn code_at(&mut self, address: u64) -> Result<Code, Ending> {
        let file = CodeFile {
            id: FileId(1),
            offset: FileOffset(0),
            rules: Some(self.rules.clone()),
        };
        let mappings = [(FILE, Some(file)), (GENERATED, None)].map(|(start, file)| Code {
            range: start..start + self.file.len() as u64,
            file,
            claims: Vec::new(),
        });
        let found = mappings.into_iter().find(|it| it.range.contains(&address));
        found.ok_or(Ending::OutsideCode)
    }
}
