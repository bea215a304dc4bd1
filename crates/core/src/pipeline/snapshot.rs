//! Lets the walker continue a walk in user space, over a copy of a thread's stack.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rootward_elf::FileOffset;
use rootward_kernel::UserStack;
use rootward_unwind::{Code, CodeFile, Ending, Process};

use crate::process::{AddressSpace, KnownFiles, Mapping, Owner, Pages};

/// A walk that BPF began, and all that is needed to finish it.
pub(super) struct Snapshot {
    pub(super) begun: Box<UserStack>,
    pub(super) pages: Pages,
    pub(super) space: Arc<AddressSpace>,
}

impl Snapshot {
    /// The memory that it takes.
    pub(super) fn size(&self) -> usize {
        self.pages.size() + size_of::<UserStack>() + size_of_val(&self.begun.frames[..])
    }
}

/// A snapshot as the walker sees it.
pub(super) struct SnapshotView<'a, 'b> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) known_files: &'b KnownFiles,
    /// The mappings that the walk has passed through, with their owners.
    pub(super) met: Vec<(&'a Mapping, Option<Owner>)>,
}

impl Process for SnapshotView<'_, '_> {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Ending> {
        let Snapshot { begun, pages, .. } = self.snapshot;
        if pages.read(address, into).is_some() {
            return Ok(());
        }
        if (begun.header.stack_start..begun.header.stack_end).contains(&address) {
            return Err(Ending::PageAbsent);
        }
        // Generated code has no file, so read it from the live process. It seldom changes while it
        // has a frame on the stack.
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
