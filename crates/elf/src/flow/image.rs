//! A file's bytes by address, read a page at a time.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic};
use rustc_hash::FxHashMap;

use crate::{ElfFile, FileOffset, Segment};

const PAGE: u64 = 4096;
/// Each page is read with this much of the next, so that no instruction or word is split.
const OVERLAP: u64 = 16;
/// Real files have under ten loaded segments.
const SEGMENTS_LIMIT: usize = 64;
/// Past this many pages the cache starts afresh.
const PAGES_LIMIT: usize = 2048;
/// No process has code above this. Below it, adding an offset to an address cannot overflow.
const ADDRESS_LIMIT: u64 = 1 << 62;

pub(super) struct Image<'a> {
    pub elf: &'a ElfFile,
    segments: Vec<Segment>,
    pages: FxHashMap<u64, Vec<u8>>,
}

impl<'a> Image<'a> {
    pub fn new(elf: &'a ElfFile) -> Self {
        let segments = elf.loaded_segments().take(SEGMENTS_LIMIT);
        Self {
            elf,
            segments: segments.copied().collect(),
            pages: FxHashMap::default(),
        }
    }

    /// The instruction at `address`, if that is executable and holds one that a program may run.
    pub fn instruction(&mut self, address: u64) -> Option<Instruction> {
        let bytes = self.bytes(address, true)?;
        let mut decoder = Decoder::try_with_ip(64, bytes, address, DecoderOptions::NONE).ok()?;
        let instruction = decoder.decode();
        // Data often decodes: zeros as an `add` that no compiler emits, and ASCII as port I/O,
        // which is privileged. `hlt` is privileged too, but real code uses it as a trap.
        let is_data = instruction.is_invalid()
            || bytes.starts_with(&[0, 0])
            || (instruction.is_privileged() && instruction.mnemonic() != Mnemonic::Hlt);
        (!is_data).then_some(instruction)
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.segment(address)
            .is_some_and(|segment| segment.executable)
    }

    pub fn array<const N: usize>(&mut self, address: u64) -> Option<[u8; N]> {
        self.bytes(address, false)?.first_chunk().copied()
    }

    fn segment(&self, address: u64) -> Option<Segment> {
        let holds = |s: &&Segment| address >= s.address.0 && address - s.address.0 < s.size;
        self.segments.iter().find(holds).copied()
    }

    fn bytes(&mut self, address: u64, must_be_code: bool) -> Option<&[u8]> {
        let segment = self.segment(address)?;
        if address >= ADDRESS_LIMIT || (must_be_code && !segment.executable) {
            return None;
        }
        if self.pages.len() > PAGES_LIMIT {
            self.pages.clear();
        }
        let start = (address - address % PAGE).max(segment.address.0);
        let page = self.pages.entry(start).or_insert_with(|| {
            let within = start - segment.address.0;
            let offset = FileOffset(segment.offset.0.saturating_add(within));
            let mut page = vec![0; (segment.size - within).min(PAGE + OVERLAP) as usize];
            let read = self.elf.source().read_into(offset, &mut page);
            read.map_or(Vec::new(), |()| page)
        });
        page.get((address - start) as usize..)
    }
}
