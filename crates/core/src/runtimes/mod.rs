//! Language runtimes whose frames are not all on the native stack. Each has BPF code that walks its
//! frames (its "steps"), and a module here that recognizes its files and symbolizes the frames.
//! Steps record what they find as `Item`s: tagged values stored among the native frames.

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
use rootward_symbols::{FileNames, Names};
use rootward_unwind::state::{Descriptor, RUNTIME_FIRST_LOCATOR};
use rootward_unwind::{FileId, Frame, Item};
use rustc_hash::FxHashSet;

pub(crate) use self::blocked::Blocked;
pub use self::locator::Locator;
use crate::modules::Describe;
use crate::store::Stacks;
use crate::symbolize::Symbolizer;

type Constructor = fn(&RuntimeOptions) -> Box<dyn Runtime>;

/// The built-in runtimes. A file belongs to the first that describes it, after any locators.
const BUILT_IN: &[Constructor] = &[python::new, ghc::new, go::new];

/// The user-space half of a runtime.
pub(crate) trait Runtime: Send + Sync {
    /// The number that identifies this runtime in BPF.
    fn number(&self) -> u32;

    /// What the BPF steps need to know about a file, or `None` if it is not this runtime's. Called
    /// for each new file that no earlier runtime has taken.
    fn describe(&self, path: &Path, elf: &ElfFile) -> Option<Descriptor>;

    /// The key of the sample label that the BPF steps record under this tag.
    fn label_key(&self, _tag: u8) -> Option<&str> {
        None
    }

    /// Rewrites a stack, leaf first, for display: names this runtime's frames and drops unwanted
    /// ones. Called only if the stack has one of its items, or a frame in one of its files.
    fn present(&self, _stack: &mut Vec<PresentedFrame>, _scene: &mut PresentContext<'_>) {}

    /// How one of its items relates to the native frames around it.
    fn role_of(&self, _item: Item) -> ItemRole {
        ItemRole::Callee
    }

    /// A symbolizer for its frames in a stored profile, if the ordinary one would not do.
    fn stored_frames(&self) -> Option<Box<dyn StoredFrames>> {
        None
    }

    /// Called after each interval of a recording, to drop what is cached for the `gone` files and
    /// anything else that would grow without bound.
    fn release(&self, _gone: &FxHashSet<FileId>) {}

    /// A reader for the frames of threads that stay blocked and so run no BPF hook, if it has one.
    fn blocked_reader(&self) -> Option<&dyn blocked::Reader> {
        None
    }

    /// What the user should know of its frames in this profile, or of their absence.
    fn warnings(&self, _profile: &Profile) -> Vec<String> {
        Vec::new()
    }
}

/// What an item means to code that edits a stack before [`Runtime::present`] has run, as the
/// splicing of precise samples does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ItemRole {
    /// A frame shown as a callee of the next native frame.
    Callee,
    /// One of a run of frames that replaces a native frame of the function that the runtime claims,
    /// such as CPython's evaluation function.
    Replacement,
    /// A `Replacement` that also stands for a repeat of some native frames nearer the leaf.
    ReplacementAndRepeat,
    /// The runtime's own stack starts here, and the next frame is the code that runs on it.
    OwnStack,
    /// Only its runtime can read what follows.
    Opaque,
}

/// Names a runtime's frames in one stored profile.
pub(crate) trait StoredFrames {
    /// `None` if the location is not this runtime's.
    fn names(&mut self, profile: &Profile, location: u32, file: &mut FileNames) -> Option<Names>;

    /// Trims the profile's stacks, once every location has its names.
    fn trim(&self, profile: &mut Profile);
}

/// A frame as its runtime wants it shown.
#[derive(Clone, Debug)]
pub(crate) enum PresentedFrame {
    /// Left to the symbolizer.
    Native(Frame),
    /// A number that a runtime's steps recorded. Unless the runtime replaces it, it shows in hex.
    Value {
        runtime: u32,
        tag: u8,
        value: u64,
    },
    /// A string that a runtime's steps recorded. It shows as an interpreted frame of that name.
    Text(Arc<str>),
    /// A file offset with names that the runtime chose. The location is cached by file and offset,
    /// so the runtime must give the same names each time.
    Renamed(FileId, FileOffset, Names, Option<Language>),
    Interpreted(rootward_symbols::Frame),
    /// A source line in an interpreted language. Its source file is used as its module.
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
    /// The names of the runtimes whose frames are shown only on request.
    pub(crate) asked_for: Vec<&'static str>,
    pub(crate) haskell_rts: bool,
}

/// The runtimes of one recording.
pub(crate) struct Runtimes(Vec<Box<dyn Runtime>>);

impl Runtimes {
    pub(crate) fn new(options: &RuntimeOptions) -> Self {
        let mut all: Vec<Box<dyn Runtime>> = Vec::new();
        for (number, locator) in (RUNTIME_FIRST_LOCATOR..).zip(&options.locators) {
            all.push(Box::new(locator::Applied::new(number, locator)));
        }
        all.extend(BUILT_IN.iter().map(|new| new(options)));
        Self(all)
    }

    /// The runtime that made an item.
    pub(crate) fn of(&self, item: Item) -> Option<&dyn Runtime> {
        self.iter().find(|it| it.number() == item.runtime())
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
