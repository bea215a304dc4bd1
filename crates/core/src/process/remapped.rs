//! Recognises text that a program has moved onto huge pages, or into a file of its own.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use rootward_elf::{ElfFile, FileOffset, Segment, Source};
use rootward_kernel::MappedCode;
use rustix::param::page_size;

use super::Mapping;
use super::maps_scan::{MapsScan, Neighbour, is_alive, overlap};
use crate::arch::probes::BREAKPOINT;
use crate::modules::{MappedBy, ModuleFile};
use crate::process::KnownFiles;
use crate::{lock, monotonic_ns};

const BLOCK: u64 = 1 << 16;

/// The file that some memory is a copy of.
#[derive(Clone)]
pub(crate) struct Original {
    pub(crate) contents: Arc<ModuleFile>,
    /// The address at which that file's offset 0 would lie.
    pub(crate) base: u64,
}

/// The memory was unmapped, or its thread exited, before the bytes could be compared.
pub(crate) struct Gone;

/// What some memory has been shown to be a copy of.
pub(crate) struct Origin {
    /// A time after the memory was mapped.
    met_ns: u64,
    original: OnceLock<Option<Original>>,
}

impl Default for Origin {
    fn default() -> Self {
        Self {
            met_ns: monotonic_ns(),
            original: OnceLock::new(),
        }
    }
}

impl Origin {
    /// Caches the result of `find`, unless that is [`Gone`]: the memory may still be readable
    /// through another thread or process.
    pub(crate) fn get_or_init(
        &self,
        find: impl FnOnce() -> Result<Option<Original>, Gone>,
    ) -> &Option<Original> {
        match self.original.get() {
            Some(known) => known,
            None => find().map_or(&None, |found| self.original.get_or_init(|| found)),
        }
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.original.get().is_some()
    }
}

/// Finds the loaded file whose text belongs at `range`, and proves that the bytes are its own.
///
/// Code reaches its data by PC-relative offsets, so a copy must lie where its original did: among
/// the file's other mappings.
pub(crate) fn find_original(
    [pid, tid]: [u32; 2],
    mapping: &Mapping,
    known_files: &KnownFiles,
) -> Result<Option<Original>, Gone> {
    let range = &mapping.range;
    let scan = lock(&known_files.scans).since(mapping.original.met_ns, pid, tid);
    let scan = scan.filter(|scan| scan.has(range)).ok_or(Gone)?;
    let reaches = |text: &Vec<Range<u64>>| text.iter().any(|it| overlap(it, range));
    let mut is_compared = false;
    for Neighbour { code, text } in scan.neighbours(range.start) {
        if text.get().is_some_and(|text| !reaches(text)) {
            continue;
        }
        let seen = MappedBy {
            tid,
            time_ns: monotonic_ns(),
            root: &mut None,
        };
        let Some(opened) = lock(&known_files.opener).open(code, seen) else {
            continue;
        };
        let elf = ElfFile::parse(Source::File(opened.file.clone())).ok();
        let text = text.get_or_init(|| elf.iter().flat_map(|it| text_of(it, code)).collect());
        let Some(elf) = elf.filter(|_| reaches(text)) else {
            continue;
        };
        let memory = File::open(format!("/proc/{tid}/mem")).map_err(|_| Gone)?;
        let mut biases = load_biases(&elf, code);
        if let Some(base) = biases.find_map(|bias| base_of_copy(&elf, bias, range, &memory)) {
            let contents = known_files.catalog.contents(&opened);
            return Ok(Some(Original { contents, base }));
        }
        is_compared = true;
    }
    // Finding nothing is conclusive only if the thread and its memory were there throughout.
    let is_still_there = match is_compared {
        true => MapsScan::take(tid).is_some_and(|now| now.has(range)),
        false => is_alive(tid),
    };
    is_still_there.then_some(None).ok_or(Gone)
}

/// The addresses at which a file's text lies, if it was loaded with this mapping.
fn text_of(elf: &ElfFile, code: &MappedCode) -> impl Iterator<Item = Range<u64>> {
    load_biases(elf, code).flat_map(|bias| {
        let text = elf.loaded_segments().filter(|segment| segment.executable);
        text.map(move |segment| {
            let start = segment.address.0.wrapping_add(bias);
            start..start.saturating_add(segment.size)
        })
    })
}

/// Segments can share a page of the file, so one mapping may allow several biases.
fn load_biases(elf: &ElfFile, code: &MappedCode) -> impl Iterator<Item = u64> {
    let mapped = elf.loaded_segments().filter(|segment| {
        let first_page = segment.offset.0 & !(page_size() as u64 - 1);
        (first_page..segment.offset.0.saturating_add(segment.size)).contains(&code.offset)
    });
    let base = code.range.start.wrapping_sub(code.offset);
    mapped
        .take(2)
        .map(move |s| base.wrapping_add(s.offset.0).wrapping_sub(s.address.0))
}

fn base_of_copy(elf: &ElfFile, bias: u64, range: &Range<u64>, memory: &File) -> Option<u64> {
    let addresses = |segment: &Segment| {
        let start = segment.address.0.wrapping_add(bias);
        start.max(range.start)..start.saturating_add(segment.size).min(range.end)
    };
    let base_of = |s: &Segment| s.address.0.wrapping_add(bias).wrapping_sub(s.offset.0);
    let mut inside: Vec<_> = elf
        .loaded_segments()
        .filter(|s| !addresses(s).is_empty())
        .collect();
    inside.sort_by_key(|segment| segment.address);
    let base = base_of(inside.iter().find(|segment| segment.executable)?);

    // Anything else in the mapping would be taken for this file's code, so there must be nothing.
    let page = page_size() as u64;
    let mut explained = range.start;
    for segment in inside {
        let held = addresses(segment);
        let is_copy = || base_of(segment) == base && holds_text(elf, base, held.clone(), memory);
        if !is_blank(explained..held.start / page * page, memory)
            || (segment.executable && !is_copy())
        {
            return None;
        }
        explained = held.end.next_multiple_of(page);
    }
    is_blank(explained..range.end, memory).then_some(base)
}

fn holds_text(elf: &ElfFile, base: u64, addresses: Range<u64>, memory: &File) -> bool {
    every_block(addresses, memory, |address, copy| {
        let offset = FileOffset(address.wrapping_sub(base));
        let Ok(text) = elf.source().read(offset, copy.len() as u64, BLOCK) else {
            return false;
        };
        let [copied, original] = [copy, &text].map(|it| it.as_chunks().0);
        let mut differing =
            (copied.iter().zip(original)).filter(|(copied, original)| copied != original);
        copy == text
            || (differing.clone().count() <= copied.len() / 64
                && differing.all(|(&copied, _)| copied == BREAKPOINT))
    })
}

fn is_blank(addresses: Range<u64>, memory: &File) -> bool {
    every_block(addresses, memory, |_, bytes| {
        bytes.iter().all(|&byte| byte == 0)
    })
}

fn every_block(addresses: Range<u64>, memory: &File, test: impl Fn(u64, &[u8]) -> bool) -> bool {
    let mut block = vec![0; BLOCK as usize];
    addresses.clone().step_by(BLOCK as usize).all(|address| {
        let bytes = &mut block[..(addresses.end - address).min(BLOCK) as usize];
        memory.read_exact_at(bytes, address).is_ok() && test(address, bytes)
    })
}
