//! A copy of a thread's stack. It holds secrets, so it never reaches a disk.

use std::collections::BTreeMap;

use rootward_unwind::state::BLOCK_SIZE;

/// The pages of a stack that were in memory, by address.
#[derive(Default)]
pub(crate) struct Pages(BTreeMap<u64, Vec<u8>>);

impl Pages {
    /// Adds a whole page, or patches a few bytes of one that is already here.
    pub(crate) fn add(&mut self, address: u64, bytes: Vec<u8>) {
        let within = address as usize % BLOCK_SIZE;
        if bytes.len() == BLOCK_SIZE {
            self.0.insert(address, bytes);
        } else if let Some(page) = self.0.get_mut(&(address - within as u64))
            && let Some(part) = page.get_mut(within..within + bytes.len())
        {
            part.copy_from_slice(&bytes);
        }
    }

    pub(crate) fn size(&self) -> usize {
        self.0.len() * BLOCK_SIZE
    }

    pub(crate) fn read(&self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        while !into.is_empty() {
            let within = address as usize % BLOCK_SIZE;
            let part = into.split_off_mut(..into.len().min(BLOCK_SIZE - within))?;
            let page = self.0.get(&(address - within as u64))?;
            part.copy_from_slice(&page[within..within + part.len()]);
            address = address.wrapping_add(part.len() as u64);
        }
        Some(())
    }
}
