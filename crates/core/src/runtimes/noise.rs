//! Runs every runtime's steps in user space over memory that is noise, with reads that fail.

use std::sync::{Arc, LazyLock};

use rootward_elf::{ElfFile, FileOffset};
use rootward_unwind::state::{
    Cursor, Descriptor, FRAME_CAPACITY, REGISTER_COUNT, REGISTER_PC, REGISTER_SP,
};
use rootward_unwind::{Cfi, Code, CodeFile, Ending, FileId, FileRules, Process, Steps, Walker};
use zerocopy::IntoBytes;

use super::built_in::BUILT_IN;

/// Where the vDSO, which stands for each runtime's file, and generated code lie.
const FILE: u64 = 0x5000_0000;
const GENERATED: u64 = 0x6000_0000;
const STACK: u64 = 0x7000_0000;
/// Every address holds one of the noise's words, in turn.
const WORDS: usize = 512;

static VDSO: LazyLock<ElfFile> = LazyLock::new(|| rootward_symbols::own_vdso().expect("a vDSO"));

struct Noise {
    words: Vec<u64>,
    rules: Arc<FileRules>,
    descriptor: Descriptor,
    steps: Steps,
    /// One read in this many fails.
    reads_between_faults: u32,
    reads: u32,
}

/// Walks from a few places with each runtime. The bytes give its constants, registers and memory.
/// Returns how many of the walks ended in a step.
pub fn walk_noise(bytes: &[u8]) -> usize {
    let Some((&[faults, start], rest)) = bytes.split_first_chunk() else {
        return 0;
    };
    let code = VDSO.section(".text").expect("the vDSO's code");
    let in_code = |number: u64| code.offset.0 + number % code.size;
    // Mostly addresses, since any other word would end a walk.
    let word = |&[kind, _, low, high]: &[u8; 4]| {
        let number = u64::from(u16::from_le_bytes([low, high]));
        match kind % 8 {
            0 => FILE + in_code(number) / 8 * 8,
            1 => GENERATED + number,
            2..5 => STACK + 8 * (number % WORDS as u64),
            5 => number % 64,
            6 => 0,
            _ => !number,
        }
    };
    let noise = rest.as_chunks().0.iter().map(word).chain([STACK]);
    let words = Vec::from_iter(noise.cycle().take(WORDS));
    let mut descriptor = Descriptor::of_file(&VDSO);
    descriptor.claim(0..u64::MAX);
    // Constants are mostly small offsets.
    let constants = descriptor.constants.as_mut_bytes().as_chunks_mut::<4>().0;
    for (constant, byte) in constants.iter_mut().zip(rest.iter().rev()) {
        *constant = u32::from(if byte & 1 == 0 { 0 } else { byte & 0xf8 }).to_ne_bytes();
    }
    // Some of the first are addresses.
    let addresses = words.iter().rev().zip(rest).take(20);
    for (constant, (word, byte)) in descriptor.constants.iter_mut().zip(addresses) {
        *constant = if byte & start & 3 == 0 {
            *constant
        } else {
            *word
        };
    }
    descriptor.constant_count = descriptor.constants.len() as u32;

    let (mut walker, mut in_steps) = (Walker::default(), 0);
    for (number, (_, steps)) in BUILT_IN
        .iter()
        .filter_map(|it| Some((it.number, it.steps?)))
    {
        descriptor.runtime = number;
        let rules = FileRules::new(VDSO.clone(), Cfi::read(&VDSO).table());
        let mut noise = Noise {
            words: words.clone(),
            rules: Arc::new(rules.with_descriptor(Some(descriptor))),
            descriptor,
            steps,
            reads_between_faults: 1 + u32::from(faults).pow(2),
            reads: 0,
        };
        for pc in [FILE + in_code(16 * u64::from(start)), GENERATED] {
            let mut registers: [u64; REGISTER_COUNT] = std::array::from_fn(|index| words[index]);
            (registers[REGISTER_PC], registers[REGISTER_SP]) = (pc, STACK);
            let mut cursor = Cursor::at_instruction(registers);
            cursor.thread_pointer = words[REGISTER_COUNT];
            let stack = walker.walk(&mut noise, cursor, &[]);
            assert!(stack.frames.len() <= FRAME_CAPACITY && stack.ending != Ending::Stepped);
            in_steps += usize::from(stack.is_in_runtime);
        }
    }
    in_steps
}

impl Process for Noise {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Ending> {
        self.reads += 1;
        if self.reads.is_multiple_of(self.reads_between_faults) {
            return Err(Ending::PageAbsent);
        }
        let bytes = self.words.as_bytes();
        let from = bytes.iter().cycle().skip(address as usize % bytes.len());
        into.iter_mut().zip(from).for_each(|(to, from)| *to = *from);
        Ok(())
    }

    fn code_at(&mut self, address: u64) -> Result<Code, Ending> {
        let file = CodeFile {
            id: FileId(self.descriptor.runtime),
            offset: FileOffset(0),
            rules: Some(self.rules.clone()),
        };
        let mappings = [(FILE, Some(file)), (GENERATED, None)].map(|(start, file)| Code {
            range: start..start + 0x1_0000,
            claims: Vec::from_iter(file.is_none().then_some(self.descriptor)),
            file,
        });
        let found = mappings.into_iter().find(|it| it.range.contains(&address));
        found.ok_or(Ending::OutsideCode)
    }

    fn steps_of(&self, _runtime: u32) -> Option<Steps> {
        Some(self.steps)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::strategy::ValueTree;
    use proptest::test_runner::TestRunner;

    #[test]
    fn steps_end_on_any_memory_and_any_fault() {
        let (mut runner, bytes) = (
            TestRunner::deterministic(),
            prop::collection::vec(any::<u8>(), 2050),
        );
        let inputs = (0..200).map(|_| bytes.new_tree(&mut runner).unwrap().current());
        let in_steps: usize = inputs.map(|bytes| super::walk_noise(&bytes)).sum();
        assert!(in_steps > 20, "only {in_steps} walks ended in a step");
    }
}
