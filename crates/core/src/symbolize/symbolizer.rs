//! Symbolizes frames as they are first seen, while their files still exist, and so that little is
//! left to do when the recording ends.

use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rootward_elf::FileOffset;
use rootward_symbols::{CodeSegment, FileNames, KernelFrame, Names, Subject, SymbolLoader};
use rootward_unwind::{FileId, Frame};
use rustc_hash::{FxHashMap, FxHashSet};

use super::kernel::Kernel;
use crate::modules::{Catalog, ModuleFile};
use crate::store::NewFrames;
use crate::{Naming, lock};

/// For how many flushes a frame's unused names are kept, and a file's symbols, which cost more.
const NAME_LIFE: u32 = 2;
const SYMBOLS_LIFE: u32 = 30;
/// How often failed debuginfod servers are tried again, and unloaded BPF programs may be forgotten.
const SOURCES_LIFE: Duration = Duration::from_secs(3600);

pub(crate) struct Symbolizer {
    pub(crate) catalog: Arc<Catalog>,
    /// `None` if user frames are to be named later. The kernel's can be named only here and now.
    loader: Option<SymbolLoader>,
    /// Each file's symbols, and whether they may be read from the mapped file, which can change.
    files: FxHashMap<FileId, (FileNames, bool)>,
    /// Cached names, each with the number of flushes since it was last used.
    named: FxHashMap<(FileId, FileOffset), (Names, u32)>,
    /// The number of flushes since each file was last used.
    idle: FxHashMap<FileId, u32>,
    kernel: Option<Kernel>,
    naming: Option<Naming>,
    renewed: Instant,
    /// Whether to give advice. Its search of installed packages is too slow for every flush.
    advises: bool,
}

impl Symbolizer {
    pub(crate) fn new(catalog: Arc<Catalog>, naming: Option<&Naming>, advises: bool) -> Self {
        Self {
            advises,
            catalog,
            loader: naming.map(Naming::loader),
            files: FxHashMap::default(),
            named: FxHashMap::default(),
            idle: FxHashMap::default(),
            kernel: None,
            naming: naming.cloned(),
            renewed: Instant::now(),
        }
    }

    /// Works until no more frames can come.
    pub(crate) fn run(shared: &Mutex<Self>, unnamed: &Receiver<NewFrames>) {
        while let Ok(first) = unnamed.recv() {
            // Frames come in bursts, and being woken for each costs more than naming it.
            std::thread::sleep(Duration::from_millis(1));
            let (mut symbolizer, mut addresses) = (lock(shared), Vec::new());
            for batch in [first].into_iter().chain(unnamed.try_iter()) {
                match batch {
                    NewFrames::User(frames) => {
                        frames.into_iter().for_each(|frame| symbolizer.learn(frame))
                    }
                    NewFrames::Kernel(stack, seen_ns) => {
                        addresses.extend(stack.iter().map(|&address| (address, seen_ns)))
                    }
                }
            }
            if !addresses.is_empty() {
                symbolizer.kernel().learn(addresses);
            }
        }
    }

    /// The names of a place in a file.
    pub(crate) fn names(&mut self, contents: &ModuleFile, offset: FileOffset) -> Names {
        self.idle.insert(contents.id, 0);
        let known = self.named.get_mut(&(contents.id, offset));
        let known = known.map(|(names, idle)| {
            *idle = 0;
            names.clone()
        });
        let mut names = known.unwrap_or_else(|| self.look_up(contents, offset));
        if names.frames.is_empty() && names.function_start.is_none() {
            names.function_start = contents
                .rules_in_use()
                .and_then(|r| r.derived_function_start(offset));
        }
        names
    }

    pub(crate) fn names_user_frames(&self) -> bool {
        self.loader.is_some()
    }

    /// A file's symbols, if they have been loaded.
    pub(crate) fn file(&mut self, id: FileId) -> Option<&mut FileNames> {
        Some(&mut self.files.get_mut(&id)?.0)
    }

    /// Looks for reused BPF addresses. Call it before symbolizing a profile's kernel frames.
    pub(crate) fn check_kernel_code(&mut self) {
        self.kernel.iter_mut().for_each(Kernel::check_for_reuse);
    }

    pub(crate) fn kernel_frame(&mut self, address: u64) -> KernelFrame {
        self.kernel().frame(address)
    }

    /// Why a file's frames lack names, and the fix.
    pub(crate) fn advice(&self, id: FileId) -> Option<String> {
        if self.catalog.get(id)?.identity.is_none() {
            return Some("it was gone before it could be opened, or is no 64-bit ELF file".into());
        }
        self.files.get(&id).filter(|_| self.advises)?.0.advice()
    }

    pub(crate) fn kernel_advice(&self) -> Option<String> {
        self.kernel.as_ref()?.advice()
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        self.loader
            .as_ref()
            .map(SymbolLoader::warnings)
            .unwrap_or_default()
    }

    /// Forgets the files that have `gone`, and what has long not been asked for.
    pub(crate) fn release(&mut self, gone: &FxHashSet<FileId>) {
        let lives_on = |id: &FileId, idle: &mut u32, life| {
            *idle += 1;
            *idle <= life && !gone.contains(id)
        };
        self.named
            .retain(|(id, _), (_, idle)| lives_on(id, idle, NAME_LIFE));
        self.idle
            .retain(|id, idle| lives_on(id, idle, SYMBOLS_LIFE));
        self.files.retain(|id, _| self.idle.contains_key(id));
        if self.renewed.elapsed() > SOURCES_LIFE {
            self.loader = self.naming.as_ref().map(Naming::loader);
            self.kernel.take_if(|kernel| kernel.is_worn());
            self.renewed = Instant::now();
        }
    }

    fn kernel(&mut self) -> &mut Kernel {
        self.kernel.get_or_insert_with(Kernel::load)
    }

    fn learn(&mut self, packed: u64) {
        if let Frame::File(id, offset) = Frame::unpack(packed)
            && !self.named.contains_key(&(id, offset))
            && let Some(contents) = self.catalog.get(id)
        {
            let names = self.look_up(&contents, offset);
            self.named.insert((id, offset), (names, 0));
            self.idle.insert(id, 0);
        }
    }

    fn look_up(&mut self, contents: &ModuleFile, offset: FileOffset) -> Names {
        let (Some(loader), Some(elf)) = (&self.loader, &contents.elf) else {
            return Names::default();
        };
        let load = |elf_now| {
            loader.load(&Subject {
                identity: contents.identity.clone(),
                path: contents.path.clone(),
                elf: elf_now,
                root: contents.root.clone(),
                segments: CodeSegment::all_of(elf),
            })
        };
        let entry = self.files.entry(contents.id);
        let (file, reads_original) =
            entry.or_insert_with(|| (load(contents.intact().cloned()), true));
        let names = file.name(offset);
        // Symbols are read lazily, and the file may have been overwritten since it was loaded. If
        // so, load them again from other sources.
        if !*reads_original || contents.intact().is_some() {
            return names;
        }
        (*file, *reads_original) = (load(None), false);
        file.name(offset)
    }
}
