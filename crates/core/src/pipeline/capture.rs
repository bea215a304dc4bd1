//! Reads what a walk will need beyond a copy of the stack, while the thread stands still.
//!
//! It finds that out by a trial walk, over the mappings that the unwinder last saw. They may be
//! stale, which does no harm: only the memory is kept, and the walk that counts comes later.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use rootward_kernel::UserStack;
use rootward_unwind::state::{BLOCK_SIZE, Descriptor, RED_ZONE, REGISTER_SP};
use rootward_unwind::{Code, Ending, Process, Steps, Walker};
use rustc_hash::FxHashMap;

use super::Resolver;
use crate::lock;
use crate::process::live_stack::LiveMemory;
use crate::process::{AddressSpace, Backing, KnownFiles, Pages};

/// The most that is read for one event: a thread's usual stack.
const MOST_BYTES: usize = 8 << 20;
const BLIND_BYTES: u64 = 192 << 10;

/// What the unwinder has seen of a process.
pub(crate) struct Sighting {
    space: Arc<AddressSpace>,
    claims: Vec<Descriptor>,
    address_space: u64,
    /// Whether it has a language runtime, or has had a large stack or one that needed more than its copy.
    pub(crate) needs_memory: AtomicBool,
    memory: OnceLock<LiveMemory>,
}

/// Its clones share their sightings.
#[derive(Clone)]
pub(crate) struct Capturer {
    known_files: KnownFiles,
    resolver: Resolver,
    page_in: bool,
    sightings: Arc<Mutex<FxHashMap<u32, Arc<Sighting>>>>,
}

impl Capturer {
    pub(super) fn new(known_files: KnownFiles, resolver: Resolver, page_in: bool) -> Self {
        Self {
            known_files,
            resolver,
            page_in,
            sightings: Arc::default(),
        }
    }

    /// Notes a walk that the unwinder has made.
    pub(super) fn note(
        &self,
        begun: &UserStack,
        space: &Arc<AddressSpace>,
        claims: Option<&[Descriptor]>,
        has_missed: bool,
    ) {
        let (pid, address_space) = (begun.header.pid, begun.cursor.address_space);
        let old = self.sighting(pid);
        let old = old.filter(|it| it.address_space == address_space);
        let claims = claims.or(old.as_ref().map(|it| &it.claims[..]));
        let needs_memory =
            has_missed || old.as_ref().is_some_and(|it| it.needs_memory.load(SeqCst));
        let is_same = |old: &Sighting| {
            Arc::ptr_eq(&old.space, space)
                && (claims, needs_memory) == (Some(&old.claims[..]), old.needs_memory.load(SeqCst))
        };
        if old.as_deref().is_some_and(is_same) {
            return;
        }
        let has_runtime = || {
            space.iter().any(|it| match &it.backing {
                Backing::File(file) => (self.resolver.runtimes)
                    .reads_memory_of(&self.known_files.catalog.contents(file)),
                _ => false,
            })
        };
        let sighting = Sighting {
            space: space.clone(),
            claims: claims.unwrap_or_default().into(),
            address_space,
            needs_memory: (needs_memory || has_runtime()).into(),
            memory: OnceLock::new(),
        };
        lock(&self.sightings).insert(pid, sighting.into());
    }

    pub(crate) fn sighting(&self, pid: u32) -> Option<Arc<Sighting>> {
        lock(&self.sightings).get(&pid).cloned()
    }

    pub(crate) fn keep_only(&self, is_running: impl Fn(u32) -> bool) {
        lock(&self.sightings).retain(|&pid, _| is_running(pid));
    }

    pub(crate) fn memory<'a>(&self, sighting: &'a Sighting, tid: u32) -> &'a LiveMemory {
        (sighting.memory).get_or_init(|| LiveMemory::open(tid, self.page_in))
    }

    /// Adds to `pages` what a walk from `begun` reads, and returns whether that was whole. `None`
    /// if the stack is no longer that of the copy in `pages`.
    pub(crate) fn capture(
        &self,
        walker: &mut Walker,
        sighting: Option<&Sighting>,
        begun: &mut UserStack,
        pages: &mut Pages,
    ) -> Option<bool> {
        let (thread, unsighted) = ([begun.header.pid, begun.header.tid], OnceLock::new());
        let memory = sighting.map_or(&unsighted, |it| &it.memory);
        let memory = memory.get_or_init(|| LiveMemory::open(thread[1], self.page_in));
        pages.is_top_as_in(memory).then_some(())?;
        let ending = sighting.map(|sighting| {
            if sighting.needs_memory.load(SeqCst) {
                begun.cursor.thread_pointer = memory.thread_pointer(thread[1]).unwrap_or(0);
            }
            begun.cursor.address_space = sighting.address_space;
            let mut trial = Trial {
                capturer: self,
                sighting,
                memory,
                thread,
                pages,
            };
            walker.walk(&mut trial, begun.cursor, &[]).ending
        });
        // Without the mappings or their tables, the stack is read blindly.
        if matches!(
            ending,
            None | Some(Ending::OutsideCode | Ending::FileUnavailable)
        ) {
            let start = begun.cursor.registers[REGISTER_SP].wrapping_sub(RED_ZONE);
            let mut blocks = (0..BLIND_BYTES).step_by(BLOCK_SIZE);
            blocks.all(|it| {
                fetch(
                    pages,
                    memory,
                    start.wrapping_add(it) | (BLOCK_SIZE as u64 - 1),
                )
            });
        }
        Some(ending == Some(Ending::Whole))
    }
}

/// Adds the block of an address to `pages`, unless they have that byte. Returns whether they do now.
fn fetch(pages: &mut Pages, memory: &LiveMemory, address: u64) -> bool {
    if pages.read(address, &mut [0]).is_some() {
        return true;
    }
    let (start, mut block) = (address & !(BLOCK_SIZE as u64 - 1), vec![0; BLOCK_SIZE]);
    let is_read = pages.size() < MOST_BYTES && memory.read(start, &mut block).is_some();
    if is_read {
        pages.add(start, block);
    }
    is_read
}

struct Trial<'a> {
    capturer: &'a Capturer,
    sighting: &'a Sighting,
    memory: &'a LiveMemory,
    thread: [u32; 2],
    pages: &'a mut Pages,
}

impl Process for Trial<'_> {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Ending> {
        if self.pages.read(address, into).is_some() {
            return Ok(());
        }
        for end in [
            address,
            address.wrapping_add(into.len() as u64).wrapping_sub(1),
        ] {
            fetch(self.pages, self.memory, end);
        }
        self.pages.read(address, into).ok_or(Ending::BeyondSnapshot)
    }

    fn copy_end(&self) -> Option<u64> {
        self.pages.copy_end()
    }

    fn code_at(&mut self, address: u64) -> Result<Code, Ending> {
        let Sighting { space, claims, .. } = self.sighting;
        let mapping = space.get(address).ok_or(Ending::OutsideCode)?;
        let owner = self.capturer.known_files.owner(mapping, self.thread);
        Ok(Code {
            range: mapping.range.clone(),
            claims: if owner.is_none() {
                claims.clone()
            } else {
                Vec::new()
            },
            // The thread must not wait while a table is built.
            file: owner.map(|it| it.code_file(mapping, it.contents.rules_in_use())),
        })
    }

    fn steps_of(&self, runtime: u32) -> Option<Steps> {
        self.capturer.resolver.runtimes.steps_of(runtime)
    }

    fn is_told(&mut self, key: u64) -> bool {
        self.capturer.resolver.stacks.keep_bytes(key)
    }
}
