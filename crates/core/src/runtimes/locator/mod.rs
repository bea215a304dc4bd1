//! Implements `Runtime` for locators: users' own BPF functions that find a language's frames.

mod declarations;
mod map_file;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rootward_elf::ElfFile;
use rootward_kernel::abi::{
    LOCATOR_NAMES, NAME_ADDRESS, NAME_FRAME_BY_ADDRESS, NAME_FRAME_BY_MAP, NAME_FRAME_BY_STRING,
    NAME_LABEL,
};
use rootward_kernel::{LocatorObject, compile_locator};
use rootward_unwind::state::{CLAIM_LIMIT, Descriptor};

use self::declarations::{Declarations, Name};
use self::map_file::MapFiles;
use super::symbols::Symbols;
use super::{OpenResult, PresentContext, PresentedFrame, Runtime};
use crate::{Error, lock};

const SIZE_LIMIT: u64 = 16 << 20;

/// A BPF function that finds the frames of a runtime that keeps its stack elsewhere. It is written
/// against `rootward_locator.h`, whose directory a build script finds in `DEP_ROOTWARD_INCLUDE`.
#[derive(Clone, Debug)]
pub struct Locator {
    pub(crate) object: LocatorObject,
    declared: Declarations,
}

impl Locator {
    /// Reads a compiled object, or compiles C source with `clang` (or `BPF_CLANG`, if that is set).
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        let name = path.display().to_string();
        File::open(path)
            .and_then(|file| file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::input(format!("cannot read the locator {name}: {error}")))?;
        if bytes.len() as u64 > SIZE_LIMIT {
            return Err(Error::input(format!(
                "{name} is over 16 MiB, and so is no locator"
            )));
        }
        if !bytes.starts_with(b"\x7fELF") {
            bytes = compile_locator(path)?;
        }
        Self::from_object(&name, &bytes)
    }

    /// Takes an object from `clang -target bpf -O2 -g`. Messages call it `name`.
    pub fn from_object(name: &str, object: &[u8]) -> Result<Self, Error> {
        let declared = Declarations::read(object)
            .map_err(|cause| Error::input(format!("cannot use the locator {name}: {cause}")))?;
        let (name, bytes) = (name.into(), object.into());
        let object = LocatorObject { name, bytes };
        Ok(Self { object, declared })
    }
}

/// A locator in one recording.
pub(super) struct Applied {
    number: u32,
    locator: Locator,
    has_met_its_file: AtomicBool,
    has_missed_a_string: AtomicBool,
    maps: Mutex<MapFiles>,
}

impl Applied {
    pub(super) fn new(number: u32, locator: &Locator) -> Self {
        Self {
            number,
            locator: locator.clone(),
            has_met_its_file: AtomicBool::new(false),
            has_missed_a_string: AtomicBool::new(false),
            maps: Mutex::default(),
        }
    }

    fn resolve(&self, elf: &ElfFile) -> Result<Descriptor, String> {
        let (declared, symbols) = (&self.locator.declared, Symbols::read(elf));
        let mut descriptor = Descriptor::of_file(elf);
        descriptor.constant_count = LOCATOR_NAMES as u32 + 1;
        descriptor.claims_without_cfi = declared.code_without_cfi.into();
        for function in &declared.functions {
            for part in symbols.function(function)? {
                if !descriptor.claim(part.start.0..part.end.0) {
                    return Err(format!("its functions there have over {CLAIM_LIMIT} parts"));
                }
            }
        }
        for (index, name) in declared.names.iter().enumerate() {
            let (kind, value) = match name {
                None => continue,
                Some(Name::Symbol(symbol)) => (NAME_ADDRESS, symbols.address(symbol)?),
                Some(Name::ThreadLocal(symbol)) => symbols.thread_local(symbol)?,
                Some(Name::ByAddress) => (NAME_FRAME_BY_ADDRESS, 0),
                Some(Name::ByString) => (NAME_FRAME_BY_STRING, 0),
                Some(Name::ByMap(_)) => (NAME_FRAME_BY_MAP, 0),
                Some(Name::Label(_)) => (NAME_LABEL, 0),
            };
            descriptor.constants[index] = value;
            descriptor.constants[LOCATOR_NAMES] |= u64::from(kind) << (4 * index);
        }
        Ok(descriptor)
    }

    fn name(&self, tag: u8) -> Option<&Name> {
        self.locator.declared.names.get(usize::from(tag))?.as_ref()
    }
}

impl Runtime for Applied {
    fn recognises(&self, path: &Path, _elf: &ElfFile) -> bool {
        self.locator.declared.applies_to(path)
    }

    fn open(&self, path: &Path, elf: &ElfFile) -> OpenResult {
        self.has_met_its_file.store(true, Relaxed);
        let descriptor = self.resolve(elf).map_err(|cause| {
            let (name, path) = (&self.locator.object.name, path.display());
            format!("the locator {name} is not used for {path}: {cause}")
        })?;
        Ok(Some(Arc::new(descriptor)))
    }

    fn label_key(&self, tag: u8) -> Option<&str> {
        match self.name(tag)? {
            Name::Label(key) => Some(key),
            _ => None,
        }
    }

    fn present(&self, stack: &mut Vec<PresentedFrame>, context: &mut PresentContext<'_>) {
        let mut maps = lock(&self.maps);
        for shown in stack {
            let PresentedFrame::Value {
                runtime,
                tag,
                value,
            } = *shown
            else {
                continue;
            };
            match self.name(tag).filter(|_| runtime == self.number) {
                Some(Name::ByString) => self.has_missed_a_string.store(true, Relaxed),
                Some(Name::ByMap(path)) => {
                    if let Some(name) = maps.name(path, context.pid, value) {
                        *shown = PresentedFrame::Interpreted(rootward_symbols::Frame {
                            name: name.into(),
                            ..Default::default()
                        });
                    }
                }
                _ => {}
            }
        }
    }

    fn release(&self, _gone: &rustc_hash::FxHashSet<rootward_unwind::FileId>) {
        *lock(&self.maps) = MapFiles::default();
        self.has_missed_a_string.store(false, Relaxed);
    }

    fn warnings(&self, _profile: &rootward_profile::Profile) -> Vec<String> {
        let mut warnings = Vec::from_iter(lock(&self.maps).warning());
        if self.has_missed_a_string.load(Relaxed) {
            warnings.push(format!(
                "some frames of the locator {} show as addresses: their strings were not in \
                 memory; have the target read each name once",
                self.locator.object.name
            ));
        }
        if !self.has_met_its_file.load(Relaxed) {
            let (name, files) = (&self.locator.object.name, &self.locator.declared.files);
            let files = files.join(" or ");
            warnings.push(format!(
                "the locator {name} was not used: no file named {files} was met, or an earlier \
                 locator took it"
            ));
        }
        warnings
    }
}

/// Reads a map file, and looks in it.
#[cfg(fuzzing)]
pub fn fuzz_map(path: &str) {
    let mut maps = MapFiles::default();
    for value in [0, 0x1010, u64::MAX] {
        maps.name(path, 1, value);
    }
}
