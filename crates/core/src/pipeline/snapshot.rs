//! Lets the walker continue a walk in user space, over a copy of a thread's stack.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rootward_elf::FileOffset;
use rootward_kernel::UserStack;
use rootward_kernel::abi::{QuestionRecord, RECORD_QUESTION, UserRecord};
use rootward_unwind::state::Descriptor;
use rootward_unwind::{Code, Ending, Process, Steps};

use super::{Resolver, Unkeyed};
use crate::process::live_stack::LiveMemory;
use crate::process::{AddressSpace, KnownFiles, Mapping, Moment, Owner, Pages};
use crate::runtimes::Question;

/// Says that a thread is not running, so that a walk may read what it left on the heap.
#[derive(Clone)]
pub(crate) struct Stillness {
    /// It is cleared before the check that the thread has indeed not run.
    pub(crate) holds: Arc<AtomicBool>,
    pub(crate) page_in: bool,
}

/// A walk that BPF began, and all that is needed to finish it.
pub(super) struct Snapshot {
    pub(super) begun: Box<UserStack>,
    pub(super) pages: Pages,
    pub(super) space: Arc<AddressSpace>,
    pub(super) stillness: Option<Stillness>,
    /// Its event, if BPF has not counted that under a key.
    pub(super) unkeyed: Option<Box<Unkeyed>>,
}

impl Snapshot {
    /// The memory that it takes.
    pub(super) fn size(&self) -> usize {
        self.pages.size() + size_of::<UserStack>() + size_of_val(&self.begun.frames[..])
    }
}

/// A snapshot as the walker sees it.
pub(super) struct SnapshotView<'a, 'b> {
    snapshot: &'a Snapshot,
    known_files: &'b KnownFiles,
    resolver: &'b Resolver,
    live: OnceCell<LiveMemory>,
    /// Whether runtimes' structures may still be read as they are now.
    is_kept: OnceCell<bool>,
    /// The mappings that the walk has passed through, with their owners.
    pub(super) met: Vec<(&'a Mapping, Option<Owner>)>,
    /// What runtimes claim of the process's generated code, if the walk has met any.
    pub(super) claims: Option<Vec<Descriptor>>,
    /// Whether a read has failed for lying outside the snapshot.
    pub(super) has_missed: bool,
}

impl<'a, 'b> SnapshotView<'a, 'b> {
    pub(super) fn new(
        snapshot: &'a Snapshot,
        known_files: &'b KnownFiles,
        resolver: &'b Resolver,
    ) -> Self {
        Self {
            snapshot,
            known_files,
            resolver,
            live: OnceCell::new(),
            is_kept: OnceCell::new(),
            met: Vec::new(),
            claims: None,
            has_missed: false,
        }
    }

    fn owner(&self, mapping: &Mapping) -> Option<Owner> {
        let header = &self.snapshot.begun.header;
        self.known_files.owner(mapping, [header.pid, header.tid])
    }

    fn live(&self) -> &LiveMemory {
        let page_in = self.snapshot.stillness.as_ref().is_none_or(|it| it.page_in);
        let tid = self.snapshot.begun.header.tid;
        self.live.get_or_init(|| LiveMemory::open(tid, page_in))
    }

    /// Reads what the snapshot lacks, if it cannot have changed since the sample.
    fn read_elsewhere(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let Snapshot {
            space, stillness, ..
        } = self.snapshot;
        match space.get(address).map(|mapping| self.owner(mapping)) {
            Some(Some(owner)) => {
                let (elf, offset) = (
                    owner.contents.elf.as_ref()?,
                    address.wrapping_sub(owner.base),
                );
                elf.source().read_into(FileOffset(offset), into).ok()
            }
            // Generated code seldom changes while it has a frame on the stack.
            Some(None) => self.live().read(address, into),
            None => {
                let holds = &stillness.as_ref()?.holds;
                self.live()
                    .read(address, into)
                    .filter(|()| holds.load(SeqCst))
            }
        }
    }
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
        let read = self.read_elsewhere(address, into);
        self.has_missed |= read.is_none();
        read.ok_or(Ending::BeyondSnapshot)
    }

    fn read_late(&mut self, address: u64, into: &mut [u8]) -> Result<(), Ending> {
        let has_missed = self.has_missed;
        self.read(address, into).or_else(|_| {
            let UserRecord { pid, time_ns, .. } = self.snapshot.begun.header;
            let program = || self.resolver.programs.get(Moment { pid, time_ns });
            let is_kept = self
                .is_kept
                .get_or_init(|| program().is_some_and(|it| it.has_kept_since(time_ns)));
            is_kept
                .then(|| self.live().read(address, into))
                .flatten()
                .ok_or(Ending::RuntimeUnready)?;
            self.has_missed = has_missed;
            Ok(())
        })
    }

    fn was_there(&self, address: u64, hash: u64) -> bool {
        let UserRecord { pid, time_ns, .. } = self.snapshot.begun.header;
        let program = || self.resolver.programs.get(Moment { pid, time_ns });
        let stillness = self.snapshot.stillness.as_ref();
        stillness.is_some_and(|it| it.holds.load(SeqCst))
            || program().is_some_and(|it| it.was_there(address, hash, time_ns))
    }

    fn trampoline(&self) -> u64 {
        self.snapshot.pages.trampoline()
    }

    fn taken_return(&self, sp: u64) -> Option<u64> {
        self.snapshot.pages.taken_return(sp)
    }

    fn copy_end(&self) -> Option<u64> {
        self.snapshot.pages.copy_end()
    }

    fn code_at(&mut self, address: u64) -> Result<Code, Ending> {
        let Snapshot { begun, space, .. } = self.snapshot;
        let Some(mapping) = space.get(address) else {
            let vma = &begun.header.vma;
            let seen_by_bpf = vma.key != 0 && (vma.start..vma.end).contains(&address);
            return Err(match begun.ending {
                Ending::UnknownFile | Ending::UnknownCode if seen_by_bpf => Ending::FileUnavailable,
                _ => Ending::OutsideCode,
            });
        };
        let owner = self.owner(mapping);
        let file = owner
            .as_ref()
            .map(|it| it.code_file(mapping, self.known_files.rules(&it.contents)));
        let programs = &self.resolver.programs;
        let find = || programs.claims(&begun.header, begun.cursor.address_space, space);
        let claims = match owner {
            None => self.claims.get_or_insert_with(find).clone(),
            Some(_) => Vec::new(),
        };
        self.met.push((mapping, owner));
        Ok(Code {
            range: mapping.range.clone(),
            file,
            claims,
        })
    }

    fn steps_of(&self, runtime: u32) -> Option<Steps> {
        self.resolver.runtimes.steps_of(runtime)
    }

    fn is_told(&mut self, key: u64) -> bool {
        self.resolver.stacks.keep_bytes(key)
    }

    fn tell(&mut self, key: u64, offset: u64, part: &[u8]) {
        self.resolver.stacks.add_bytes(key, offset, part);
    }

    fn ask(&mut self, runtime: u32, key: u64, bytes: &[u8]) {
        let header = &self.snapshot.begun.header;
        self.resolver.programs.ask(Question {
            record: QuestionRecord {
                kind: RECORD_QUESTION,
                runtime,
                key,
                pid: header.pid,
                tid: header.tid,
                time_ns: header.time_ns,
            },
            bytes: bytes.into(),
            space: self.snapshot.space.clone(),
            stacks: self.resolver.stacks.clone(),
        });
    }
}
