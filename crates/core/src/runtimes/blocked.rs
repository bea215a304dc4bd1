//! Reads a runtime's frames for threads that stay blocked until a recording ends. Such threads run
//! no BPF hook, so user space reads the frames and stores them ahead of the native ones, which it
//! then unwinds from a copy of the stack.

use std::collections::BTreeMap;

use rootward_kernel::UserStack;
use rootward_unwind::state::{EXACT_FRAMES, REGISTER_SP, RUNTIME_IS_AHEAD};
use rootward_unwind::{Frame, Item};
use rustc_hash::FxHashMap;

use super::Runtimes;
use crate::modules::{Catalog, ModuleFile};
use crate::process::{Backing, KnownFiles, Processes};

/// The runtime's items for each native frame that it claims in a process, keyed by a stack address
/// inside that frame. `None` where they could not be read.
pub(crate) type Runs = BTreeMap<u64, Option<Vec<Item>>>;

pub(crate) trait Reader {
    /// Reads the process of thread `tid`, or returns `None` if `file` is not this runtime's. `base`
    /// is the address at which the file's offset 0 is mapped.
    fn read(&self, file: &ModuleFile, base: u64, tid: u32) -> Option<Runs>;
}

/// Caches what it reads of each process, so make a new one for each point in time.
pub(crate) struct Blocked<'a> {
    catalog: &'a Catalog,
    readers: Vec<&'a dyn Reader>,
    processes: Processes,
    runs: FxHashMap<u32, Runs>,
}

impl<'a> Blocked<'a> {
    /// `None` if no runtime of this recording reads blocked threads.
    pub(crate) fn new(runtimes: &'a Runtimes, files: &'a KnownFiles) -> Option<Self> {
        let runtimes = runtimes.iter();
        let readers = Vec::from_iter(runtimes.filter_map(|runtime| runtime.blocked_reader()));
        (!readers.is_empty()).then(|| Self {
            catalog: &files.catalog,
            readers,
            processes: Processes::new(files.opener.clone(), None),
            runs: FxHashMap::default(),
        })
    }

    /// Puts all of the thread's runtime frames at the start of the walk. If any is unreadable, or
    /// there are too many, it adds none, and the stack is truncated at the first claimed frame.
    pub(crate) fn keep_ahead(&mut self, begun: &mut UserStack) {
        let header = begun.header;
        let runs = self.runs.entry(header.pid).or_insert_with(|| {
            let space = self.processes.space_of(&header, 0);
            let found = space.iter().find_map(|mapping| {
                let Backing::File(file) = &mapping.backing else {
                    return None;
                };
                let file = self.catalog.contents(file);
                (self.readers.iter()).find_map(|it| it.read(&file, mapping.base(), header.tid))
            });
            found.unwrap_or_default()
        });
        let sp = begun.cursor.registers[REGISTER_SP];
        let own = runs.range(sp..header.stack_end.max(sp));
        let own: Option<Vec<_>> = own.map(|(_, run)| run.as_deref()).collect();
        let items = own.unwrap_or_default().concat();
        if let Some(first) = items.first().filter(|_| items.len() < EXACT_FRAMES) {
            begun.cursor.runtime.number = first.runtime();
            begun.cursor.runtime.met = 1 << first.runtime() | RUNTIME_IS_AHEAD;
            begun.frames = Vec::from_iter(items.iter().map(|&item| Frame::Item(item).pack()));
        }
    }
}
