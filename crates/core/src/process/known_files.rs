//! Which file a mapping's code belongs to, and that file's rules.

use std::sync::{Arc, Mutex};

use rootward_elf::FileOffset;
use rootward_unwind::{CodeFile, FileRules, TableCache};

use super::maps_scan::MapsScans;
use super::remapped::find_original;
use super::{Backing, Mapping};
use crate::modules::{Catalog, Describe, Locate, ModuleFile, Opener};

/// What the recording knows of files.
#[derive(Clone)]
pub(crate) struct KnownFiles {
    pub(crate) opener: Arc<Mutex<Opener>>,
    pub(crate) catalog: Arc<Catalog>,
    cache: Arc<TableCache>,
    runtimes: Arc<dyn Describe>,
    pub(super) scans: Arc<Mutex<MapsScans>>,
}

/// The file that a mapping's code belongs to.
pub(crate) struct Owner {
    pub(crate) contents: Arc<ModuleFile>,
    /// The address at which its offset 0 would lie.
    pub(crate) base: u64,
    /// Whether the mapping holds a copy of it, not the file itself.
    pub(crate) copied: bool,
}

impl Owner {
    /// As the walker sees it through a mapping.
    pub(crate) fn code_file(&self, mapping: &Mapping, rules: Option<&Arc<FileRules>>) -> CodeFile {
        CodeFile {
            id: self.contents.id,
            offset: FileOffset(mapping.range.start.wrapping_sub(self.base)),
            rules: rules.cloned(),
        }
    }
}

impl KnownFiles {
    pub(crate) fn new(locate: Locate, cache: TableCache, runtimes: Arc<dyn Describe>) -> Self {
        Self {
            opener: Arc::new(Mutex::new(Opener::new(locate))),
            catalog: Arc::default(),
            cache: Arc::new(cache),
            runtimes,
            scans: Arc::default(),
        }
    }

    /// A file's unwind rules. The first call builds or loads its table, and asks the runtimes.
    pub(crate) fn rules<'a>(&self, contents: &'a ModuleFile) -> Option<&'a Arc<FileRules>> {
        contents.rules(&self.cache, &*self.runtimes)
    }

    /// The file behind a mapping's code, or `None` for generated code. `thread` is `[pid, tid]`.
    pub(crate) fn owner(&self, mapping: &Mapping, thread: [u32; 2]) -> Option<Owner> {
        let itself = |contents| Owner {
            contents,
            base: mapping.base(),
            copied: false,
        };
        let original = || {
            let find = || find_original(thread, mapping, self);
            let original = mapping.original.get_or_init(find).clone()?;
            Some(Owner {
                contents: original.contents,
                base: original.base,
                copied: true,
            })
        };
        match &mapping.backing {
            Backing::Vdso => Some(itself(self.catalog.vdso())),
            Backing::Unavailable(path) => Some(itself(self.catalog.unusable(path))),
            Backing::Anonymous(_) => original(),
            Backing::File(file) => {
                let contents = self.catalog.contents(file);
                if contents.is_whole_program() {
                    return Some(itself(contents));
                }
                // A file that is not a complete program may be a copy of another's text, even if it
                // starts with an ELF header.
                let is_generated = contents.is_generated_code(file, &*self.runtimes);
                original().or_else(|| (!is_generated).then(|| itself(contents)))
            }
        }
    }
}
