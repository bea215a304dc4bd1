//! ELF headers and CFI, made into a table. What is no ELF file is a table in the cache.

#![no_main]

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use rootward_elf::{ElfFile, FileOffset, Identity};
use rootward_fuzz::{SCRATCH, empty_elf, mutate_in_place};
use rootward_unwind::rule::RULE_COMPLEX;
use rootward_unwind::{Cfi, Table, TableCache};

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    mutate_in_place(data, size, most, seed)
});

fuzz_target!(|bytes: &[u8]| match ElfFile::parse(bytes.to_vec()) {
    Ok(elf) => build(&elf, bytes.len() as u64),
    Err(_) => load(&bytes[..bytes.len() & !3]),
});

fn build(elf: &ElfFile, size: u64) {
    Identity::parse(&elf.identity().unwrap().to_string()).unwrap();
    let cfi = Cfi::read(elf);
    let table = cfi.table();
    check(&table);
    let beyond = table.gap_around(FileOffset(size));
    assert_eq!(beyond.map(|gap| gap.end.0), Some(u64::MAX));
    let complex = table.rows().filter(|(_, rule)| rule.kind == RULE_COMPLEX);
    for (offset, _) in complex.take(16) {
        let _ = cfi.evaluate(offset, &[Some(u64::MAX - 3); 33], true, &mut |at| Some(!at));
    }
}

fn check(table: &Table) {
    assert!(table.rows().is_sorted_by(|a, b| a.0 < b.0));
    for (offset, rule) in table.rows() {
        assert_eq!(table.lookup(offset), rule);
        for near in [offset.0.wrapping_sub(1), offset.0, offset.0 + 4096] {
            table.gap_around(FileOffset(near));
        }
    }
}

/// The entry gets a true checksum, or nothing behind that would be reached.
fn load(words: &[u8]) {
    const IDENTITY: Identity = Identity::Content([0; 16]);
    static CACHE: LazyLock<(TableCache, ElfFile, PathBuf)> = LazyLock::new(|| {
        let folder = SCRATCH.join("cache");
        let cache = TableCache::new(Some(folder.clone()));
        let elf = empty_elf();
        cache.table(&elf, &IDENTITY);
        let entry = fs::read_dir(folder).unwrap().next().unwrap().unwrap();
        (cache, elf, entry.path())
    });
    let (cache, elf, entry) = &*CACHE;
    let name = entry.file_name().unwrap().as_encoded_bytes();
    let checksum = crc32fast::hash(&[name, words].concat());
    fs::write(entry, [words, &checksum.to_ne_bytes()].concat()).unwrap();
    check(&cache.table(elf, &IDENTITY));
}
