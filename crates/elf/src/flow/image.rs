//! A file's bytes by address, read a block at a time.

use rustc_hash::FxHashMap;

use super::Instruction;
use crate::{ElfFile, FileOffset, Segment};

const BLOCK: u64 = 4096;
/// Each block is read with this much of the next, so that no instruction or word is split.
const OVERLAP: u64 = 16;
/// Real files have under ten loaded segments.
const SEGMENTS_LIMIT: usize = 64;
/// Past this many blocks the cache starts afresh.
const BLOCKS_LIMIT: usize = 2048;
/// No process has code above this. Below it, adding an offset to an address cannot overflow.
const ADDRESS_LIMIT: u64 = 1 << 62;

pub(crate) struct Image<'a> {
    pub elf: &'a ElfFile,
    segments: Vec<Segment>,
    blocks: FxHashMap<u64, Vec<u8>>,
}

impl<'a> Image<'a> {
    pub fn new(elf: &'a ElfFile) -> Self {
        let segments = elf.loaded_segments().take(SEGMENTS_LIMIT);
        Self {
            elf,
            segments: segments.copied().collect(),
            blocks: FxHashMap::default(),
        }
    }

    /// The instruction at `address`, if that is executable and holds one that a program may run.
    pub fn instruction<I: Instruction>(&mut self, address: u64) -> Option<I> {
        let bytes = self.bytes(address, true)?;
        I::decode(bytes, address).filter(|instruction| !instruction.is_likely_data(bytes))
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
        if self.blocks.len() > BLOCKS_LIMIT {
            self.blocks.clear();
        }
        let start = (address - address % BLOCK).max(segment.address.0);
        let block = self.blocks.entry(start).or_insert_with(|| {
            let within = start - segment.address.0;
            let offset = FileOffset(segment.offset.0.saturating_add(within));
            let mut block = vec![0; (segment.size - within).min(BLOCK + OVERLAP) as usize];
            let read = self.elf.source().read_into(offset, &mut block);
            read.map_or(Vec::new(), |()| block)
        });
        block.get((address - start) as usize..)
    }
}
