//! What the targets share.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use rootward_elf::{ElfFile, FileOffset};
use rootward_symbols::{FileNames, Options, Root, Subject, SymbolLoader};

/// This process's folder. `scripts/fuzz` removes it, with all of `TMPDIR`.
pub static SCRATCH: LazyLock<PathBuf> = LazyLock::new(|| {
    let path = std::env::temp_dir().join(format!("rootward-fuzz-{}", std::process::id()));
    fs::create_dir(&path).unwrap();
    path.canonicalize().unwrap()
});

/// Makes a file in [`SCRATCH`], and the folders that lead to it.
pub fn write(name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = SCRATCH.join(name);
    fs::write(&path, &bytes).unwrap_or_else(|_| {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, &bytes).unwrap();
    });
    path
}

/// A file that is only a header.
pub fn empty_elf() -> ElfFile {
    ElfFile::parse([&b"\x7fELF\x02\x01"[..], &[0; 58]].concat()).unwrap()
}

/// The names of a file whose root is [`SCRATCH`], so that the paths in it lead nowhere else.
pub fn names_of(elf: &ElfFile, path: &str) -> FileNames {
    static ROOT: LazyLock<Arc<Root>> =
        LazyLock::new(|| Root::new(File::open(&*SCRATCH).unwrap()).into());
    SymbolLoader::new(Options::default()).load(&Subject {
        path: path.into(),
        elf: Some(elf.clone()),
        root: Some(ROOT.clone()),
        ..Subject::default()
    })
}

/// About `count` places in each of a file's first sections of code, or else all over it.
pub fn places(elf: &ElfFile, count: u64) -> Vec<FileOffset> {
    const IS_CODE: u64 = 4;
    let file_size = elf.source().size().unwrap();
    let code = elf.sections().iter().filter(|it| it.flags & IS_CODE != 0);
    let mut spans = Vec::from_iter(code.take(4).map(|it| (it.offset.0, it.size)));
    if spans.is_empty() {
        spans.push((0, file_size));
    }
    let places = spans.into_iter().flat_map(|(start, size)| {
        let start = start.min(file_size);
        let size = size.min(file_size - start);
        (start..start + size).step_by((size / count + 1) as usize)
    });
    places.map(FileOffset).collect()
}

/// Changes a part of a file and moves nothing, since a byte more or less would void every offset.
pub fn mutate_in_place(data: &mut [u8], size: usize, most: usize, seed: u32) -> usize {
    const EXTREMES: [u64; 8] = [
        0,
        1 << 31,
        (1 << 32) - 1,
        1 << 62,
        (1 << 63) - 1,
        1 << 63,
        u64::MAX - 15,
        u64::MAX,
    ];
    let (size, seed) = (size.min(most), seed as usize);
    if size < 64 {
        return libfuzzer_sys::fuzzer_mutate(data, size, most);
    }
    let (way, choice, start) = (seed % 8, seed / 8 % 8, seed / 64 % (size - 8));
    if way == 0 {
        data[start & !3..][..8].copy_from_slice(&EXTREMES[choice].to_le_bytes());
    } else {
        let part = &mut data[start..size.min(start + (4 << choice))];
        libfuzzer_sys::fuzzer_mutate(part, part.len(), part.len());
    }
    size
}
