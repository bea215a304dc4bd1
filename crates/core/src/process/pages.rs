//! A copy of a thread's stack, and of what its runtimes captured. It holds secrets, so it never reaches a disk.

use std::collections::BTreeMap;

use rootward_unwind::state::{BLOCK_SIZE, LINE_SIZE};

/// The parts of memory that were present, by address.
#[derive(Default)]
pub(crate) struct Pages {
    blocks: BTreeMap<u64, Vec<u8>>,
    lines: BTreeMap<u64, Vec<u8>>,
}

impl Pages {
    /// Adds a whole block or line, or patches a few bytes of a block that is already here.
    pub(crate) fn add(&mut self, address: u64, bytes: Vec<u8>) {
        let within = address as usize % BLOCK_SIZE;
        if bytes.len() == BLOCK_SIZE {
            self.blocks.insert(address, bytes);
        } else if bytes.len() == LINE_SIZE {
            self.lines.insert(address, bytes);
        } else if let Some(block) = self.blocks.get_mut(&(address - within as u64))
            && let Some(part) = block.get_mut(within..within + bytes.len())
        {
            part.copy_from_slice(&bytes);
        }
    }

    pub(crate) fn size(&self) -> usize {
        self.blocks.len() * BLOCK_SIZE + self.lines.len() * LINE_SIZE
    }

    /// Whether a runtime has captured anything.
    pub(crate) fn has_lines(&self) -> bool {
        !self.lines.is_empty()
    }

    pub(crate) fn read(&self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        while !into.is_empty() {
            let kinds = [(&self.blocks, BLOCK_SIZE), (&self.lines, LINE_SIZE)];
            let held = kinds.into_iter().find_map(|(parts, size)| {
                let within = address as usize % size;
                Some(&parts.get(&(address - within as u64))?[within..])
            })?;
            let part = into.split_off_mut(..into.len().min(held.len()))?;
            part.copy_from_slice(&held[..part.len()]);
            address = address.wrapping_add(part.len() as u64);
        }
        Some(())
    }
}
