//! What runtimes, locators and probes look for in an ELF file. Any other input is the
//! memory that runtimes' steps walk.

#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use rootward::{Locator, Recorder, fuzzing};
use rootward_elf::ElfFile;
use rootward_fuzz::{mutate_in_place, names_of, places, write};

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    mutate_in_place(data, size, most, seed)
});

fuzz_target!(|bytes: &[u8]| {
    let path = write("program", bytes);
    let Ok(elf) = ElfFile::parse(bytes.to_vec()) else {
        fuzzing::walk_noise(bytes);
        return;
    };
    let mut recorder = Recorder::new();
    if let Ok(locator) = Locator::from_object("locator", bytes) {
        recorder = recorder.locator(locator);
        rootward_kernel::fuzzing::blame(bytes, "; return ROOTWARD_AGAIN;\n1: exit\nrefused");
    }
    fuzzing::recognize(&recorder, &elf);
    fuzzing::usdt(&elf);
    fuzzing::linking(&path);
    if elf.section(".init_array").is_some() {
        fuzzing::runtime_places(&elf, &mut names_of(&elf, "/program"), &places(&elf, 12));
    }
});
