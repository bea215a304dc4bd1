//! A copy of a thread's stack, and the walk over it. It holds secrets, so it never reaches a disk.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rootward_elf::FileOffset;
use rootward_kernel::UserStack;
use rootward_unwind::state::PAGE_SIZE;
use rootward_unwind::{Code, CodeFile, Ending, Process};

use crate::known_files::{KnownFiles, Owner};
use crate::processes::{AddressSpace, Mapping};

/// The pages of a stack that were in memory, by address.
#[derive(Default)]
pub(crate) struct Pages(BTreeMap<u64, Vec<u8>>);

impl Pages {
    /// Takes a page, or a few bytes to lay over one.
    pub(crate) fn add(&mut self, address: u64, bytes: Vec<u8>) {
        let within = address as usize % PAGE_SIZE;
        if bytes.len() == PAGE_SIZE {
            self.0.insert(address, bytes);
        } else if let Some(page) = self.0.get_mut(&(address - within as u64))
            && let Some(part) = page.get_mut(within..within + bytes.len())
        {
            part.copy_from_slice(&bytes);
        }
    }

    pub(crate) fn size(&self) -> usize {
        self.0.len() * PAGE_SIZE
    }

    fn read(&self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        while !into.is_empty() {
            let within = address as usize % PAGE_SIZE;
            let part = into.split_off_mut(..into.len().min(PAGE_SIZE - within))?;
            let page = self.0.get(&(address - within as u64))?;
            part.copy_from_slice(&page[within..within + part.len()]);
            address = address.wrapping_add(part.len() as u64);
        }
        Some(())
    }
}

/// A walk that BPF began, and all that is needed to finish it.
pub(crate) struct Snapshot {
    pub(crate) begun: Box<UserStack>,
    pub(crate) pages: Pages,
    pub(crate) space: Arc<AddressSpace>,
}

impl Snapshot {
    /// The memory that it takes.
    pub(crate) fn size(&self) -> usize {
        self.pages.size() + size_of::<UserStack>() + size_of_val(&self.begun.frames[..])
    }
}

/// A snapshot as the walker sees it.
pub(crate) struct Frozen<'a, 'b> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) known_files: &'b KnownFiles,
    /// The mappings that the walk has passed through, with their owners.
    pub(crate) met: Vec<(&'a Mapping, Option<Owner>)>,
}

impl Process for Frozen<'_, '_> {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Ending> {
        let Snapshot { begun, pages, .. } = self.snapshot;
        if pages.read(address, into).is_some() {
            return Ok(());
        }
        if (begun.header.stack_start..begun.header.stack_end).contains(&address) {
            return Err(Ending::PageAbsent);
        }
        // Generated code has no file to read it from. It seldom changes under a live frame.
        let live = || File::open(format!("/proc/{}/mem", begun.header.tid)).ok();
        let generated = self
            .met
            .iter()
            .any(|(m, owner)| owner.is_none() && m.range.contains(&address));
        let memory = generated.then(live).flatten();
        let read = memory.and_then(|memory| memory.read_exact_at(into, address).ok());
        read.ok_or(Ending::BeyondSnapshot)
    }

    fn code_at(&mut self, address: u64) -> Result<Code, Ending> {
        let header = &self.snapshot.begun.header;
        let Some(mapping) = self.snapshot.space.get(address) else {
            let seen_by_bpf =
                header.vma.key != 0 && (header.vma.start..header.vma.end).contains(&address);
            return Err(match self.snapshot.begun.ending {
                Ending::UnknownFile | Ending::UnknownCode if seen_by_bpf => Ending::FileUnavailable,
                _ => Ending::OutsideCode,
            });
        };
        let owner = self.known_files.owner(mapping, [header.pid, header.tid]);
        let file = owner.as_ref().map(|owner| CodeFile {
            id: owner.contents.id,
            offset: FileOffset(mapping.range.start.wrapping_sub(owner.base)),
            rules: self.known_files.rules(&owner.contents).cloned(),
        });
        self.met.push((mapping, owner));
        Ok(Code {
            range: mapping.range.clone(),
            file,
        })
    }
}
