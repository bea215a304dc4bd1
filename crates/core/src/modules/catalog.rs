//! Gives each distinct file's contents an ID, whatever paths and inodes it goes by.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::SystemTime;

use rootward_elf::{ElfFile, Identity, Source};
use rootward_symbols::{Root, own_vdso};
use rootward_unwind::state::{Descriptor, FRAME_ANONYMOUS, FRAME_OFFSET_BITS};
use rootward_unwind::{FileId, FileRules, TableCache};
use rustc_hash::{FxHashMap, FxHashSet};

use super::OpenedFile;
use super::opener::{is_shared_memory, without_deleted};
use super::stamp::changed_at;
use crate::lock;

/// Tells which language runtime, if any, unwinds a file's frames.
pub(crate) trait Describe: Send + Sync {
    fn describe(&self, file: &ModuleFile) -> Option<Descriptor>;

    /// Whether a runtime walks the code in a file that is no ELF file.
    fn is_generated(&self, file: &Source) -> bool;
}

/// The contents of a program or library, as they were when a target ran it.
pub(crate) struct ModuleFile {
    pub(crate) id: FileId,
    /// The first path that it was seen at.
    pub(crate) path: PathBuf,
    /// `None` if the file could not be opened, or is not an ELF file.
    pub(crate) identity: Option<Identity>,
    pub(crate) root: Option<Arc<Root>>,
    /// Its headers. Anything more should be read through [`ModuleFile::intact`].
    pub(crate) elf: Option<ElfFile>,
    size: u64,
    /// The last ctime at which the file held these contents. `None` once it has not.
    intact_at: Mutex<Option<SystemTime>>,
    rules: OnceLock<Option<Arc<FileRules>>>,
    /// Whether it has been asked for since the last release.
    is_used: AtomicBool,
}

impl ModuleFile {
    /// The file, if it still holds these contents.
    pub(crate) fn intact(&self) -> Option<&ElfFile> {
        let elf = self.elf.as_ref()?;
        let Source::File(file) = elf.source() else {
            return Some(elf);
        };
        let mut intact_at = lock(&self.intact_at);
        let changed = changed_at(file)?;
        if (*intact_at)? != changed {
            // Deleting or renaming a file changes its ctime too, so check the contents.
            let now = ElfFile::parse(elf.source().clone())
                .ok()
                .and_then(|now| now.identity().ok());
            let same = now == self.identity && elf.source().size().ok() == Some(self.size);
            *intact_at = same.then_some(changed);
        }
        intact_at.map(|_| elf)
    }

    /// Whether this is a complete ELF file, as opposed to a copy of only its first pages.
    pub(crate) fn is_whole_program(&self) -> bool {
        // A copy is padded to whole pages, so its section headers may be there, and blank.
        let mut sections = self.elf.iter().flat_map(ElfFile::sections);
        sections.any(|section| !section.name.is_empty())
    }

    /// Whether this is no program, but shared memory that a JIT compiler fills, or a runtime's own
    /// kind of file.
    pub(crate) fn is_generated_code(&self, opened: &OpenedFile, runtimes: &dyn Describe) -> bool {
        let ask = || runtimes.is_generated(&Source::File(opened.file.clone()));
        self.elf.is_none()
            && (is_shared_memory(&self.path) || *opened.is_generated.get_or_init(ask))
    }

    /// Its unwind rules. The first call builds or loads the table.
    pub(crate) fn rules(
        &self,
        cache: &TableCache,
        runtimes: &dyn Describe,
    ) -> Option<&Arc<FileRules>> {
        let build = || {
            let elf = self.intact()?;
            // This comes first, so that the runtime's steps can be loaded while the table is built.
            let descriptor = runtimes.describe(self);
            let table = cache.table(elf, self.identity.as_ref()?);
            self.intact()?;
            Some(Arc::new(
                FileRules::new(elf.clone(), table).with_descriptor(descriptor),
            ))
        };
        self.rules.get_or_init(build).as_ref()
    }

    /// The number of its runtime, if it has one and a walk has needed its rules.
    pub(crate) fn runtime(&self) -> Option<u32> {
        Some(self.rules_in_use()?.descriptor()?.runtime)
    }

    /// Its unwind rules, if a walk has needed them.
    pub(crate) fn rules_in_use(&self) -> Option<&Arc<FileRules>> {
        self.rules.get()?.as_ref()
    }
}

#[derive(Default)]
struct Entries {
    all: FxHashMap<FileId, Arc<ModuleFile>>,
    last_id: u32,
    /// Files that are being released. No new walk may use them, but stacks in flight may.
    retired: FxHashSet<FileId>,
    /// A stripped copy has its original's build ID, so the size is part of the key.
    by_identity: FxHashMap<(Identity, u64), FileId>,
    unusable: FxHashMap<PathBuf, FileId>,
}

/// Every file that a recording has met, and not released.
#[derive(Default)]
pub(crate) struct Catalog {
    entries: Mutex<Entries>,
    vdso: OnceLock<Arc<ModuleFile>>,
}

impl Catalog {
    pub(crate) fn get(&self, id: FileId) -> Option<Arc<ModuleFile>> {
        lock(&self.entries).get(Some(&id))
    }

    pub(crate) fn count(&self) -> usize {
        lock(&self.entries).all.len()
    }

    /// Whether frames will soon have no room for a new ID.
    pub(crate) fn is_running_out(&self) -> bool {
        u64::from(lock(&self.entries).last_id) + (1 << 20) > FRAME_ANONYMOUS >> FRAME_OFFSET_BITS
    }

    /// The files that have been asked for since the last release.
    pub(crate) fn used(&self) -> Vec<Arc<ModuleFile>> {
        let entries = lock(&self.entries);
        let used = entries.all.values().filter(|it| it.is_used.load(Relaxed));
        used.cloned().collect()
    }

    /// Frees files in two steps. A file that nothing holds or has asked for since the last call is
    /// retired, and a retired one that is still idle is dropped. Returns the IDs that this call
    /// retired, and those that it dropped.
    pub(crate) fn release(&self) -> (Vec<FileId>, FxHashSet<FileId>) {
        let entries = &mut *lock(&self.entries);
        let idle = entries.all.values().filter(|contents| {
            !contents.is_used.swap(false, Relaxed) && Arc::strong_count(contents) == 1
        });
        let (dropped, retired): (Vec<_>, _) = idle
            .map(|it| it.id)
            .partition(|id| entries.retired.contains(id));
        let dropped = FxHashSet::from_iter(dropped);
        entries.all.retain(|id, _| !dropped.contains(id));
        entries.retired.retain(|id| !dropped.contains(id));
        entries.retired.extend(&retired);
        entries
            .by_identity
            .retain(|_, id| !entries.retired.contains(id));
        entries
            .unusable
            .retain(|_, id| !entries.retired.contains(id));
        (retired, dropped)
    }

    /// What an opened file holds.
    pub(crate) fn contents(&self, opened: &OpenedFile) -> Arc<ModuleFile> {
        let identify = || {
            self.identify(opened)
                .unwrap_or_else(|| self.unusable(&opened.path))
        };
        opened.contents.get_or_init(identify).clone()
    }

    /// A file that was found by its identity, for a recording that another program made.
    pub(crate) fn found(&self, path: &Path, identity: Identity, elf: ElfFile) -> Arc<ModuleFile> {
        let changed = match elf.source() {
            Source::File(file) => changed_at(file),
            _ => None,
        };
        let contents = lock(&self.entries).add(path, Some((identity, elf)), None);
        *lock(&contents.intact_at) = changed;
        contents
    }

    /// Stands for a file that could not be opened, or is no ELF file.
    pub(crate) fn unusable(&self, path: &Path) -> Arc<ModuleFile> {
        let mut entries = lock(&self.entries);
        if let Some(known) = entries.get(entries.unusable.get(path)) {
            return known;
        }
        let contents = entries.add(path, None, None);
        entries.unusable.insert(path.to_owned(), contents.id);
        contents
    }

    pub(crate) fn vdso(&self) -> Arc<ModuleFile> {
        let read = || {
            let path = Path::new("[vdso]");
            let identified = own_vdso().and_then(|elf| Some((elf.identity().ok()?, elf)));
            lock(&self.entries).add(path, identified, None)
        };
        self.vdso.get_or_init(read).clone()
    }

    fn identify(&self, opened: &OpenedFile) -> Option<Arc<ModuleFile>> {
        let copy = lock(&opened.copy).take();
        let is_copied = copy.is_some();
        let source = copy.unwrap_or_else(|| Source::File(opened.file.clone()));
        let size = source.size().ok()?;
        let elf = ElfFile::parse(source).ok()?;
        let key = (elf.identity().ok()?, size);
        // A write since the opening may have put another program there.
        if !is_copied && !opened.stamp.still_describes(&opened.file) {
            return None;
        }
        let entries = lock(&self.entries);
        let known = entries.get(entries.by_identity.get(&key));
        drop(entries);
        let is_twin =
            |known: &Arc<ModuleFile>| known.intact().is_some_and(|it| spell_alike(it, &elf));
        if let Some(known) = known.filter(is_twin) {
            return Some(known);
        }
        let mut entries = lock(&self.entries);
        let contents = entries.add(&opened.path, Some((key.0.clone(), elf)), Some(opened));
        entries.by_identity.insert(key, contents.id);
        Some(contents)
    }
}

impl Entries {
    fn get(&self, id: Option<&FileId>) -> Option<Arc<ModuleFile>> {
        let contents = self.all.get(id?)?;
        contents.is_used.store(true, Relaxed);
        Some(contents.clone())
    }

    fn add(
        &mut self,
        path: &Path,
        identified: Option<(Identity, ElfFile)>,
        opened: Option<&OpenedFile>,
    ) -> Arc<ModuleFile> {
        let (identity, elf) = identified.unzip();
        self.last_id += 1;
        let contents = Arc::new(ModuleFile {
            id: FileId(self.last_id),
            path: without_deleted(path).into(),
            identity,
            root: opened.and_then(|opened| opened.root.clone()),
            size: elf
                .as_ref()
                .and_then(|elf| elf.source().size().ok())
                .unwrap_or(0),
            elf,
            intact_at: Mutex::new(opened.map(|opened| opened.stamp.changed)),
            rules: OnceLock::new(),
            is_used: AtomicBool::new(true),
        });
        self.all.insert(contents.id, contents.clone());
        contents
    }
}

/// Whether two files have the same symbol names. Equal build IDs do not prove that: `objcopy` can
/// rename symbols and keep the ID.
fn spell_alike(one: &ElfFile, other: &ElfFile) -> bool {
    const LIMIT: u64 = 1 << 30;
    let names = |elf: &ElfFile| Some(elf.section_bytes(elf.section(".strtab")?, LIMIT).ok());
    names(one) == names(other)
}
