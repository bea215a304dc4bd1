//! A runtime's frames for the threads that stay blocked until a recording ends. They run no hook,
//! so the frames are read from here, and kept ahead of the walk over a copy of the native stack.

use std::collections::BTreeMap;

use rootward_kernel::UserStack;
use rootward_unwind::state::{EXACT_FRAMES, REGISTER_SP, RUNTIME_IS_AHEAD};
use rootward_unwind::{Frame, Item};
use rustc_hash::FxHashMap;

use super::Runtimes;
use crate::modules::{Catalog, ModuleFile};
use crate::process::{Backing, KnownFiles, Processes};

/// The items for each claimed frame in a process, by an address within that frame. `None` for
/// those that could not be read.
pub(crate) type Runs = BTreeMap<u64, Option<Vec<Item>>>;

pub(crate) trait Reader {
    /// Reads the process of thread `tid`, if this file, whose offset 0 lies at `base`, is its own.
    fn read(&self, file: &ModuleFile, base: u64, tid: u32) -> Option<Runs>;
}

/// Holds what was read of each process, so it serves for one moment only.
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

    /// Starts a walk with all of a runtime's frames, or with none: it is then cut at the first.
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
