//! A copy of a thread's stack, and of what its runtimes captured. It holds secrets, so it never reaches a disk.

use std::collections::BTreeMap;

use rootward_kernel::sample_abi::TakenReturn;
use rootward_unwind::state::{BLOCK_SIZE, LINE_SIZE, RED_ZONE};
use zerocopy::FromBytes;

use super::live_stack::LiveMemory;

/// This much of the top of a stack shows whether its thread has run on.
const TOP_BYTES: usize = 512;

/// The parts of memory that were present, by address.
#[derive(Clone, Default)]
pub(crate) struct Pages {
    /// perf's copy of the stack, after a stand-in for the red zone, and where that starts.
    copy: (u64, Vec<u8>),
    blocks: BTreeMap<u64, Vec<u8>>,
    lines: BTreeMap<u64, Vec<u8>>,
    /// By the stack pointer at their functions' entries.
    taken_returns: BTreeMap<u64, TakenReturn>,
}

impl Pages {
    /// `stack` is perf's copy, from `sp` up. The red zone reads as the frame pointer `fp`: the walker
    /// reads ahead there, and a runtime's steps look there only for one that was just popped.
    pub(crate) fn of_copy(sp: u64, fp: u64, stack: &[u8]) -> Self {
        let red_zone = [fp.to_ne_bytes(); RED_ZONE as usize / 8];
        let bytes = [red_zone.as_flattened(), stack].concat();
        Self {
            copy: (sp.wrapping_sub(RED_ZONE), bytes),
            ..Self::default()
        }
    }

    pub(crate) fn copy_end(&self) -> Option<u64> {
        let (start, bytes) = &self.copy;
        (!bytes.is_empty()).then(|| start.wrapping_add(bytes.len() as u64))
    }

    /// Whether the top of perf's copy, if there is one, is still what the process has there.
    pub(crate) fn is_top_as_in(&self, memory: &LiveMemory) -> bool {
        let (start, bytes) = &self.copy;
        let copied = bytes.get(RED_ZONE as usize..).unwrap_or_default();
        let (top, mut now) = (&copied[..copied.len().min(TOP_BYTES)], [0; TOP_BYTES]);
        let now = &mut now[..top.len()];
        match top {
            [] => bytes.is_empty(),
            _ => memory.read(start.wrapping_add(RED_ZONE), now).is_some() && now == top,
        }
    }

    pub(crate) fn keep_only_the_copy(&mut self) {
        self.blocks.clear();
    }

    /// Adds a whole block or line, or a return address that a uretprobe has replaced.
    pub(crate) fn add(&mut self, address: u64, bytes: Vec<u8>) {
        if bytes.len() == BLOCK_SIZE {
            self.blocks.insert(address, bytes);
        } else if bytes.len() == LINE_SIZE {
            self.lines.insert(address, bytes);
        } else if let Ok(taken) = TakenReturn::read_from_bytes(&bytes) {
            // The innermost comes first. A longjmp leaves stale ones behind it.
            self.taken_returns.entry(address).or_insert(taken);
        }
    }

    /// The address that uretprobes have substituted for return addresses, or 0.
    pub(crate) fn trampoline(&self) -> u64 {
        let mut taken = self.taken_returns.values();
        taken.next().map_or(0, |it| it.trampoline)
    }

    pub(crate) fn taken_return(&self, sp: u64) -> Option<u64> {
        Some(self.taken_returns.get(&sp)?.address)
    }

    pub(crate) fn size(&self) -> usize {
        self.copy.1.len() + self.blocks.len() * BLOCK_SIZE + self.lines.len() * LINE_SIZE
    }

    /// Whether a runtime has captured anything.
    pub(crate) fn has_lines(&self) -> bool {
        !self.lines.is_empty()
    }

    pub(crate) fn read(&self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        while !into.is_empty() {
            let kinds = [(&self.blocks, BLOCK_SIZE), (&self.lines, LINE_SIZE)];
            let copied = self
                .copy
                .1
                .get(address.wrapping_sub(self.copy.0) as usize..);
            let held = copied.filter(|it| !it.is_empty()).or_else(|| {
                kinds.into_iter().find_map(|(parts, size)| {
                    let within = address as usize % size;
                    Some(&parts.get(&(address - within as u64))?[within..])
                })
            })?;
            let part = into.split_off_mut(..into.len().min(held.len()))?;
            part.copy_from_slice(&held[..part.len()]);
            address = address.wrapping_add(part.len() as u64);
        }
        Some(())
    }
}
