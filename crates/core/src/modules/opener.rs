//! Opens the very file that a process mapped, before it can be deleted or replaced.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use rootward_elf::Source;
use rootward_kernel::abi::Located;
use rootward_kernel::{FileNumbers, MappedCode};
use rootward_symbols::{Root, Unopened};
use rustc_hash::FxHashMap;
use rustix::fs::{self, AtFlags, StatxFlags};

use super::ModuleFile;
use super::copies::Copies;
use super::stamp::{Stamp, changed_at, is_after};
use crate::support::descriptors::DescriptorBudget;

const BTRFS: fs::FsWord = 0x9123_683e;
const OVERLAYFS: fs::FsWord = 0x794c_7630;
const SHARED_MEMORY: [&str; 5] = [
    "/memfd:",
    "/dev/zero",
    "/dev/shm/",
    "/SYSV",
    "/anon_hugepage",
];

/// Returns the key, device and inode by which the event source (BPF) knows an open file, if any.
pub(crate) type Locate = Box<dyn Fn(&File) -> Option<Located> + Send>;

/// An open file. If its inode changes, another `OpenedFile` stands for the new state.
pub(crate) struct OpenedFile {
    pub(crate) file: Arc<File>,
    /// How BPF sees it. `None` where BPF cannot find mappings.
    pub(crate) located: Option<Located>,
    /// Its path as the process saw it.
    pub(crate) path: PathBuf,
    /// That process's root directory, if it is not ours.
    pub(crate) root: Option<Arc<Root>>,
    pub(super) stamp: Stamp,
    /// Its bytes as they were at the opening, until the catalog takes them.
    pub(super) copy: Mutex<Option<Source>>,
    pub(super) contents: OnceLock<Arc<ModuleFile>>,
    pub(super) is_generated: OnceLock<bool>,
}

impl OpenedFile {
    fn is_unchanged(&self) -> bool {
        changed_at(&self.file) == Some(self.stamp.changed)
    }

    /// Whether it was written after `time_ns`, and so may have held another program then. Shared
    /// memory is exempt, since it is often filled after it is mapped.
    pub(crate) fn is_newer_than(&self, time_ns: u64) -> bool {
        self.stamp.is_written_after(time_ns) && !is_shared_memory(&self.path)
    }
}

/// Who had a file mapped, and when.
pub(crate) struct MappedBy<'a> {
    pub(crate) tid: u32,
    pub(crate) time_ns: u64,
    /// The thread's root directory as last seen, if it is not ours.
    pub(crate) root: &'a mut Option<Arc<Root>>,
}

/// Opens files, each once for as long as something holds it.
pub(crate) struct Opener {
    locate: Locate,
    /// The key includes the path, since files in different layers of an overlayfs can have the same
    /// device and inode numbers.
    by_numbers: FxHashMap<(FileNumbers, PathBuf), Weak<OpenedFile>>,
    by_key: FxHashMap<u64, Weak<OpenedFile>>,
    newly_opened: Vec<Arc<OpenedFile>>,
    copies: Copies,
    pub(crate) descriptors: DescriptorBudget,
}

impl Opener {
    pub(crate) fn new(locate: Locate) -> Self {
        Self {
            locate,
            by_numbers: FxHashMap::default(),
            by_key: FxHashMap::default(),
            newly_opened: Vec::new(),
            copies: Copies::default(),
            descriptors: DescriptorBudget::new(),
        }
    }

    /// The file behind a mapping, if it can still be had.
    pub(crate) fn open(
        &mut self,
        code: &MappedCode,
        seen: MappedBy<'_>,
    ) -> Option<Arc<OpenedFile>> {
        let time_ns = seen.time_ns;
        let file = self.open_inode(code, seen)?;
        (!file.is_newer_than(time_ns)).then_some(file)
    }

    /// The open file that BPF knows by this key.
    pub(crate) fn by_key(&self, key: u64) -> Option<Arc<OpenedFile>> {
        self.by_key.get(&key)?.upgrade()
    }

    fn open_inode(&mut self, code: &MappedCode, seen: MappedBy<'_>) -> Option<Arc<OpenedFile>> {
        let name = (code.numbers, code.path.clone());
        let known = self.by_numbers.get(&name).and_then(Weak::upgrade);
        if let Some(known) = known.filter(|file| file.is_unchanged()) {
            return Some(known);
        }
        if let Ok(root) = root_of(seen.tid) {
            *seen.root = root;
        }
        let mapped = || open_in(None, &code.link(seen.tid));
        // A file that changed since it was mapped may no longer hold what ran.
        let named = |root: Option<&Root>| {
            let file = open_in(root, &code.path)?;
            (!is_after(changed_at(&file)?, seen.time_ns)).then_some(file)
        };
        let check = |file: File| {
            let located = (self.locate)(&file);
            has_numbers(&file, located.as_ref(), code.numbers).then_some((file, located))
        };
        let (file, located) = (mapped().and_then(check))
            .or_else(|| check(named(Some(seen.root.as_deref()?))?))
            .or_else(|| check(named(None)?))?;

        // btrfs gives the same numbers to different files in different subvolumes.
        let numbers_are_unique = fs::fstatfs(&file).is_ok_and(|system| system.f_type != BTRFS);
        let opened = self.adopt(Arc::new(file), located, &code.path, seen.root.clone())?;
        if numbers_are_unique {
            self.by_numbers.insert(name, Arc::downgrade(&opened));
        }
        Some(opened)
    }

    /// A file of our own file system that a target is expected to map.
    pub(crate) fn open_path(&mut self, path: &Path) -> Option<Arc<OpenedFile>> {
        let file = open_in(None, path)?;
        let located = (self.locate)(&file);
        self.adopt(Arc::new(file), located, &path.canonicalize().ok()?, None)
    }

    /// The same inode as it is now, after a rename, a deletion or a write.
    pub(crate) fn reopen(&mut self, old: &OpenedFile) -> Option<Arc<OpenedFile>> {
        let located = (self.locate)(&old.file);
        self.adopt(old.file.clone(), located, &old.path, old.root.clone())
    }

    /// The files opened since the last call.
    pub(crate) fn take_newly_opened(&mut self) -> Vec<Arc<OpenedFile>> {
        std::mem::take(&mut self.newly_opened)
    }

    pub(crate) fn forget_closed(&mut self) {
        self.by_numbers.retain(|_, file| file.strong_count() > 0);
        self.by_key.retain(|_, file| file.strong_count() > 0);
        self.copies.forget_dropped();
    }

    fn adopt(
        &mut self,
        file: Arc<File>,
        located: Option<Located>,
        path: &Path,
        root: Option<Arc<Root>>,
    ) -> Option<Arc<OpenedFile>> {
        let key = located.map(|located| located.vma.key);
        if let Some(known) = key.and_then(|key| self.by_key(key)) {
            return Some(known);
        }
        let stamp = Stamp::of(&file).filter(|_| self.descriptors.admits(&file))?;
        let copy = self.copies.make(&file, path);
        let opened = Arc::new(OpenedFile {
            copy: Mutex::new(copy.filter(|_| stamp.still_describes(&file))),
            stamp,
            file,
            located,
            path: path.to_owned(),
            root,
            contents: OnceLock::new(),
            is_generated: OnceLock::new(),
        });
        self.by_key
            .extend(key.map(|key| (key, Arc::downgrade(&opened))));
        self.newly_opened.push(opened.clone());
        Some(opened)
    }
}

/// A thread's root directory, or `None` if it is ours.
pub(crate) fn root_of(tid: u32) -> io::Result<Option<Arc<Root>>> {
    let root = Unopened::at(format!("/proc/{tid}/root"))?;
    let wanted = StatxFlags::INO | StatxFlags::MNT_ID;
    let theirs = fs::statx(&root, "", AtFlags::EMPTY_PATH, wanted)?;
    let ours = fs::statx(fs::CWD, "/", AtFlags::empty(), wanted)?;
    let same = (theirs.stx_mnt_id, theirs.stx_ino) == (ours.stx_mnt_id, ours.stx_ino);
    Ok((!same).then(|| Arc::new(Root::new(root))))
}

fn open_in(root: Option<&Root>, path: &Path) -> Option<File> {
    let place = match root {
        Some(root) => Unopened::within(root, path),
        None => Unopened::at(path),
    };
    place.ok()?.open().ok()
}

/// Whether a file has a mapping's device and inode numbers. The kernel reports either those that
/// BPF sees or, on overlayfs, those that `stat` gives.
fn has_numbers(file: &File, located: Option<&Located>, wanted: FileNumbers) -> bool {
    if let Some(located) = located {
        let device = (located.device >> 20, located.device & 0xf_ffff);
        if (device, located.inode) == (wanted.device, wanted.inode) {
            return wanted
                .generation
                .is_none_or(|generation| generation == located.generation);
        }
    }
    let Ok((status, system)) = fs::fstat(file).and_then(|s| Ok((s, fs::fstatfs(file)?))) else {
        return false;
    };
    let device = (fs::major(status.st_dev), fs::minor(status.st_dev));
    status.st_ino == wanted.inode
        && (device == wanted.device || [OVERLAYFS, BTRFS].contains(&system.f_type))
}

pub(crate) fn is_shared_memory(path: &Path) -> bool {
    let path = path.as_os_str().as_bytes();
    SHARED_MEMORY
        .iter()
        .any(|name| path.starts_with(name.as_bytes()))
}

/// A path from `/proc` or perf, without the kernel's note that its file has been deleted.
pub(crate) fn without_deleted(path: &Path) -> &Path {
    let name = path.as_os_str().as_bytes().strip_suffix(b" (deleted)");
    name.map_or(path, |name| OsStr::from_bytes(name).as_ref())
}
