//! Runtimes that keep their stacks elsewhere. Each has its steps in BPF, and a module here.

mod blocked;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod ghc;
mod go;
mod locator;
mod python;
mod symbols;

use std::path::Path;
use std::sync::Arc;

use rootward_elf::{ElfFile, FileOffset};
use rootward_profile::{Language, Profile};
use rootward_symbols::Names;
use rootward_unwind::state::{Descriptor, RUNTIME_FIRST_LOCATOR, RUNTIME_PYTHON};
use rootward_unwind::{FileId, Frame};
use rustc_hash::FxHashSet;

pub(crate) use self::blocked::Blocked;
pub(crate) use self::ghc::StoredHaskell;
pub use self::locator::Locator;
use crate::modules::Describe;
use crate::store::Stacks;
use crate::symbolize::Symbolizer;

/// The user-space half of a runtime.
pub(crate) trait Runtime: Send + Sync {
    /// The number that its steps go by in BPF.
    fn number(&self) -> u32;

    /// What its steps need to know of a file, if the file is its own. It sees every file, once.
    fn describe(&self, path: &Path, elf: &ElfFile) -> Option<Descriptor>;

    /// The key of the labels that its steps give under this tag.
    fn label_key(&self, _tag: u8) -> Option<&str> {
        None
    }

    /// Trims and names a stack, leaf first, that has an item of its own or a frame in its files.
    fn present(&self, _stack: &mut Vec<PresentedFrame>, _scene: &mut PresentContext<'_>) {}

    /// Follows each cut of a recording. It forgets the files that have gone, and whatever else
    /// would grow without end.
    fn release(&self, _gone: &FxHashSet<FileId>) {}

    /// How it finds the frames of threads that run no hook, if it can.
    fn blocked_reader(&self) -> Option<&dyn blocked::Reader> {
        None
    }

    /// What the user should know of its work so far.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }
}

/// A frame on its way into a profile.
#[derive(Clone, Debug)]
pub(crate) enum PresentedFrame {
    /// Named as any other.
    Native(Frame),
    /// A number that a runtime kept. It shows as it is.
    Value {
        runtime: u32,
        tag: u8,
        value: u64,
    },
    /// A text that a runtime kept. It shows as an interpreted frame of that name.
    Text(Arc<str>),
    /// A place in a file, under a runtime's names for it. A place has the same names each time.
    Renamed(FileId, FileOffset, Names, Option<Language>),
    Interpreted(rootward_symbols::Frame),
    /// A line of an interpreted language. Its source file stands for its module.
    Source(Arc<rootward_symbols::Frame>, Language),
    Marker(String),
}

/// What a runtime may consult as it presents a stack.
pub(crate) struct PresentContext<'a> {
    pub(crate) symbolizer: &'a mut Symbolizer,
    pub(crate) stacks: &'a Stacks,
    /// The stack's process, or 0 if that is not known.
    pub(crate) pid: u32,
}

/// Which runtimes a recording has, and how they show their frames.
#[derive(Clone, Debug, Default)]
pub(crate) struct RuntimeOptions {
    pub(crate) locators: Vec<Locator>,
    pub(crate) python: bool,
    pub(crate) haskell_rts: bool,
}

/// The runtimes of one recording. A file belongs to the first that describes it.
pub(crate) struct Runtimes(Vec<Box<dyn Runtime>>);

impl Runtimes {
    pub(crate) fn new(options: &RuntimeOptions) -> Self {
        let mut all: Vec<Box<dyn Runtime>> = Vec::new();
        for (number, locator) in (RUNTIME_FIRST_LOCATOR..).zip(&options.locators) {
            all.push(Box::new(locator::Applied::new(number, locator)));
        }
        if options.python {
            all.push(Box::new(python::Python::default()));
        }
        all.push(Box::new(ghc::Ghc::new(options.haskell_rts)));
        all.push(Box::new(go::Go));
        Self(all)
    }

    /// What to ask for next time, to see the frames of an interpreter that the profile holds.
    pub(crate) fn hint(&self, profile: &Profile) -> Option<String> {
        let is_asked_for = self.iter().any(|it| it.number() == RUNTIME_PYTHON);
        python::hint(profile).filter(|_| !is_asked_for)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &dyn Runtime> {
        self.0.iter().map(Box::as_ref)
    }
}

impl Describe for Runtimes {
    fn describe(&self, path: &Path, elf: &ElfFile) -> Option<Descriptor> {
        self.iter().find_map(|runtime| runtime.describe(path, elf))
    }
}
