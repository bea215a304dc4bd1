//! Finds a program, its debug file and dwz's supplementary file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use object::elf;
use rootward_elf::{ElfFile, Identity, c_string};
use rustc_hash::FxHashMap;

use crate::root::{RootedPath, SYSTEM_DEBUG_DIR};
use crate::{Options, Subject, vdso};

/// The largest file that is read whole to check a hash or a CRC.
const CHECKSUM_LIMIT: u64 = 4 << 30;
const LINK_LIMIT: u64 = 8 << 10;
/// The most entries that are visited under the user's directories.
const SCAN_LIMIT: usize = 100_000;

/// An open file, and where it was found.
#[derive(Clone)]
pub(crate) struct Found {
    pub elf: ElfFile,
    pub place: RootedPath,
}

/// Everything found for one subject.
#[derive(Default)]
pub(crate) struct Files {
    /// What ran, or a copy of it.
    pub program: Option<ElfFile>,
    /// The file with the most names, which may be the program.
    pub debug: Option<Found>,
    /// What dwz moved out of the debug file.
    pub shared: Option<ElfFile>,
    /// Directories in which to look for split DWARF.
    pub debug_dirs: Vec<PathBuf>,
    /// Whether any debuginfod server is configured.
    pub has_servers: bool,
    pub trouble: Option<String>,
}

pub(crate) struct Finder {
    options: Options,
    by_build_id: OnceLock<FxHashMap<Vec<u8>, Vec<PathBuf>>>,
    #[cfg(feature = "debuginfod")]
    servers: crate::debuginfod::Client,
}

impl Finder {
    pub fn new(options: Options) -> Self {
        Self {
            #[cfg(feature = "debuginfod")]
            servers: crate::debuginfod::Client::new(options.clone()),
            options,
            by_build_id: OnceLock::new(),
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let unreadable = self.options.debug_dirs.iter().filter_map(|dir| {
            let error = std::fs::read_dir(dir).err()?;
            Some(format!("cannot read the debug directory {dir:?}: {error}"))
        });
        #[cfg(feature = "debuginfod")]
        let servers = self.servers.warnings();
        #[cfg(not(feature = "debuginfod"))]
        let servers = (self.options.debuginfod_urls.first())
            .map(|_| "no server was asked: this build lacks the debuginfod feature".into());
        unreadable.chain(servers).collect()
    }

    #[cfg(feature = "debuginfod")]
    fn download(&self, identity: &Identity, kind: &str, path: &Path) -> Option<Found> {
        Some(Found {
            elf: self.servers.fetch(identity, kind, path)?,
            place: RootedPath::default(),
        })
    }

    #[cfg(not(feature = "debuginfod"))]
    fn download(&self, _id: &Identity, _kind: &str, _path: &Path) -> Option<Found> {
        None
    }

    pub fn locate(&self, subject: &Subject) -> Files {
        let mut files = Files {
            debug_dirs: self.options.debug_dirs.clone(),
            has_servers: !self.options.debuginfod_urls.is_empty(),
            ..Files::default()
        };
        let home = RootedPath {
            root: subject.root.clone(),
            path: subject.path.clone(),
        };
        let own_identity = || subject.elf.as_ref()?.identity().ok();
        let Some(identity) = subject.identity.clone().or_else(own_identity) else {
            files.trouble = Some("it could not be read while it ran, so it has no identity".into());
            return files;
        };

        // Even the open file is checked, since it may have been overwritten in place.
        let ran = subject.elf.clone();
        let ran = ran.filter(|elf| subject.identity.is_none() || has_identity(elf, &identity));
        files.program = ran.or_else(|| self.program(&home, &identity));
        files.debug = self.debug_file(&home, &identity, files.program.as_ref(), &mut files.trouble);
        if files.program.is_none() && (files.debug.is_none() || subject.segments.is_empty()) {
            let download = self.download(&identity, "executable", &home.path);
            files.program = download.map(|found| found.elf);
        }
        if files.program.is_none() && files.debug.is_none() {
            files.trouble = Some(match home.open() {
                Ok(_) => {
                    format!("the file at this path is no longer the one that ran ({identity})")
                }
                Err(error) => format!("cannot open the file that ran ({identity}): {error}"),
            });
        }
        if let Some(debug) = &files.debug
            && let Some((path, id)) = shared_link(&debug.elf)
        {
            files.shared = self.shared_file(&home, &debug.place, &path, id);
            if files.shared.is_none() {
                files.trouble = Some(format!(
                    "part of its DWARF is in {path:?}, which is missing"
                ));
            }
        }
        files
    }

    fn program(&self, home: &RootedPath, identity: &Identity) -> Option<ElfFile> {
        let at_home = match home.path == Path::new(vdso::PATH) {
            true => vdso::own_vdso(),
            false => home.open_elf(),
        };
        let elsewhere = self.candidates(home, identity).filter_map(|p| p.open_elf());
        (at_home.into_iter().chain(elsewhere))
            .find(|elf| holds_code(elf) && has_identity(elf, identity))
    }

    fn debug_file(
        &self,
        home: &RootedPath,
        identity: &Identity,
        program: Option<&ElfFile>,
        trouble: &mut Option<String>,
    ) -> Option<Found> {
        let has_dwarf = |elf: &ElfFile| elf.section(".debug_info").is_some();
        if let Some(elf) = program.filter(|elf| has_dwarf(elf)) {
            let (elf, place) = (elf.clone(), home.clone());
            return Some(Found { elf, place });
        }
        let link = program.and_then(debug_link);
        let linked = link.iter().flat_map(|(name, crc)| {
            let places = self.linked_places(home, name);
            places.into_iter().map(|place| (place, Some(*crc)))
        });
        let mut symbols_only = None;
        let mut stale = None;
        for (place, crc) in linked.chain(self.candidates(home, identity).map(|p| (p, None))) {
            let Some(elf) = place.open_elf() else {
                continue;
            };
            if !has_dwarf(&elf) && elf.section(".symtab").is_none() {
                continue;
            }
            let belongs = match (elf.build_id(), crc) {
                (Some(id), _) => Identity::Gnu(id) == *identity,
                (None, Some(crc)) => crc_of(&elf) == Some(crc),
                (None, None) => has_identity(&elf, identity),
            };
            if !belongs {
                stale = stale.or(crc.map(|_| place.path));
            } else if has_dwarf(&elf) {
                return Some(Found { elf, place });
            } else {
                symbols_only.get_or_insert(Found { elf, place });
            }
        }
        let found = (self.download(identity, "debuginfo", &home.path)).or(symbols_only);
        if let (None, Some(path)) = (&found, stale) {
            *trouble = Some(format!("its debug file {path:?} is from another build"));
        }
        found
    }

    fn shared_file(
        &self,
        home: &RootedPath,
        debug: &RootedPath,
        path: &Path,
        id: Vec<u8>,
    ) -> Option<ElfFile> {
        let identity = Identity::Gnu(id);
        let named = home.with_path(path);
        let places = std::iter::once(debug.beside(path)).chain(self.candidates(&named, &identity));
        (places.filter_map(|place| place.open_elf()))
            .find(|elf| has_identity(elf, &identity))
            .or_else(|| Some(self.download(&identity, "debuginfo", &home.path)?.elf))
    }

    /// The debug directories: the user's, then `/usr/lib/debug` in the target's root and in ours.
    fn directories(&self, home: &RootedPath) -> Vec<RootedPath> {
        let users = self.options.debug_dirs.iter().map(RootedPath::ours);
        (users.chain(home.debug_directories()))
            .chain([RootedPath::ours(SYSTEM_DEBUG_DIR)])
            .collect()
    }

    /// Where gdb looks for the file that a debug link names.
    fn linked_places(&self, home: &RootedPath, name: &Path) -> Vec<RootedPath> {
        let beside = home.beside(name);
        let mut places = vec![beside.clone(), home.beside(".debug").join(name)];
        for dir in self.directories(home) {
            places.extend([dir.join(relative(&beside.path)), dir.join(name)]);
        }
        places
    }

    /// Every place that may hold a copy of the file or its debug file, likeliest first.
    fn candidates<'a>(
        &'a self,
        home: &RootedPath,
        identity: &'a Identity,
    ) -> impl Iterator<Item = RootedPath> + use<'a> {
        let build_id = match identity {
            Identity::Gnu(id) if !id.is_empty() => Some(id),
            _ => None,
        };
        let mut places = Vec::new();
        for dir in self.directories(home) {
            let by_id = build_id.map(|id| {
                let (first, rest) = (hex::encode(&id[..1]), hex::encode(&id[1..]));
                dir.join(format!(".build-id/{first}/{rest}"))
            });
            let by_name = home.path.file_name().map(|name| dir.join(name));
            let by_path = dir.join(relative(&home.path));
            for place in by_id.into_iter().chain([by_path]).chain(by_name) {
                places.extend([place.with_suffix("debug"), place]);
            }
        }
        places.push(home.with_suffix("debug"));
        let scanned = build_id.into_iter().flat_map(|id| {
            let index = (self.by_build_id).get_or_init(|| scan(&self.options.debug_dirs));
            index.get(id).into_iter().flatten().map(RootedPath::ours)
        });
        places.into_iter().chain(scanned)
    }
}

/// Indexes the ELF files under `dirs`. Links to directories are not followed.
fn scan(dirs: &[PathBuf]) -> FxHashMap<Vec<u8>, Vec<PathBuf>> {
    let mut index = FxHashMap::<_, Vec<_>>::default();
    let mut waiting = std::collections::VecDeque::from(dirs.to_vec());
    let mut left = SCAN_LIMIT;
    while let Some(dir) = waiting.pop_front() {
        for entry in std::fs::read_dir(dir)
            .into_iter()
            .flatten()
            .flatten()
            .take(left)
        {
            left -= 1;
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                waiting.push_back(entry.path());
            } else if let Some(elf) = RootedPath::ours(entry.path()).open_elf()
                && let Some(id) = elf.build_id()
            {
                index.entry(id).or_default().push(entry.path());
            }
        }
    }
    index
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

pub(crate) fn has_identity(elf: &ElfFile, identity: &Identity) -> bool {
    match identity {
        Identity::Gnu(id) => elf.build_id().as_ref() == Some(id),
        _ => {
            elf.source().size().is_ok_and(|size| size <= CHECKSUM_LIMIT)
                && elf.identity().is_ok_and(|own| own == *identity)
        }
    }
}

/// Tells a program from its debug file, which keeps the headers of code sections but
/// not their bytes.
fn holds_code(file: &ElfFile) -> bool {
    let mut code = (file.sections().iter()).filter(|s| s.flags & elf::SHF_EXECINSTR.0 != 0);
    code.all(|section| section.kind != elf::SHT_NOBITS.0)
}

/// The file name and CRC in `.gnu_debuglink`.
fn debug_link(elf: &ElfFile) -> Option<(PathBuf, u32)> {
    let bytes = (elf.section_bytes(elf.section(".gnu_debuglink")?, LINK_LIMIT)).ok()?;
    let name = Path::new(OsStr::from_bytes(c_string(&bytes, 0)?)).file_name()?;
    Some((name.into(), u32::from_le_bytes(*bytes.last_chunk()?)))
}

/// The path and build ID in `.gnu_debugaltlink`.
fn shared_link(elf: &ElfFile) -> Option<(PathBuf, Vec<u8>)> {
    let bytes = (elf.section_bytes(elf.section(".gnu_debugaltlink")?, LINK_LIMIT)).ok()?;
    let path = c_string(&bytes, 0)?;
    let id = bytes.get(path.len() + 1..)?;
    Some((OsStr::from_bytes(path).into(), id.to_vec()))
}

fn crc_of(elf: &ElfFile) -> Option<u32> {
    (elf.source().size().ok()).filter(|&size| size <= CHECKSUM_LIMIT)?;
    let mut crc = flate2::Crc::new();
    elf.source().read_all(|block| crc.update(block)).ok()?;
    Some(crc.sum())
}
