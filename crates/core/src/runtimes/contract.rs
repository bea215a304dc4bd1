//! What a runtime's Rust implements. It has a trait for each of three lifetimes: the recording's, a
//! file's and a process's. The contract of its steps in C is the walker's `runtime.h`.

#![allow(dead_code, reason = "each runtime uses a part, and any may be removed")]

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rootward_elf::{ElfFile, FileOffset, Source};
use rootward_kernel::MappedCode;
use rootward_profile::{Language, Profile};
use rootward_symbols::{FileNames, Names};
use rootward_unwind::state::Descriptor;
use rootward_unwind::{FileId, Frame, Item};
use rustc_hash::FxHashSet;

use super::warnings::Warnings;
use crate::process::{AddressSpace, Lifetime, Period};
use crate::store::{Answer, Stacks};
use crate::symbolize::Symbolizer;

/// What a built-in runtime's `new` is given.
#[derive(Clone)]
pub(crate) struct Setup {
    /// The number in its items and descriptors.
    pub(crate) number: u32,
    /// Whether to show the frames that only relay calls between the language's own.
    pub(crate) keeps_plumbing: bool,
    pub(crate) warnings: Arc<Warnings>,
}

/// A file that was opened, `None` if it is not the runtime's after all, or the reason
/// why its frames cannot be walked.
pub(crate) type OpenResult = Result<Option<Arc<dyn RuntimeFile>>, String>;

/// A runtime, for one recording.
pub(crate) trait Runtime: Send + Sync {
    /// Whether a file seems to be this runtime's. It must be quick, since it sees every file.
    fn recognises(&self, _path: &Path, _elf: &ElfFile) -> bool {
        false
    }

    /// Whether a command's file, which may be a script, will probably start this runtime.
    fn is_run_by(&self, _path: &Path) -> bool {
        false
    }

    /// Whether a file that is no ELF file holds code which its steps walk as they do generated code.
    fn has_generated(&self, _file: &Source) -> bool {
        false
    }

    /// The files that a program which it has recognised or is run by will load, and that are worth readying.
    fn loads(&self, _path: &Path) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Reads the layout of a file that it has recognised.
    fn open(&self, _path: &Path, _elf: &ElfFile) -> OpenResult {
        Ok(None)
    }

    /// Whether this mapping is a reason to [follow](Self::follow) a process, as generated code is.
    fn wants(&self, _code: &MappedCode) -> bool {
        false
    }

    /// For a runtime that has no file to go by: begins to follow a process that has generated code.
    fn follow(&self, _lifetime: &Arc<Lifetime>, _tid: u32) -> Option<Arc<dyn RuntimeProcess>> {
        None
    }

    /// The key of the sample label that its steps record under this tag.
    fn label_key(&self, _tag: u8) -> Option<&str> {
        None
    }

    /// The text that a label's value stands for, unless that is just a number.
    fn label_text(&self, _value: u64, _stacks: &Stacks) -> Option<String> {
        None
    }

    /// Rewrites a stack, leaf first, for display: names this runtime's frames and drops unwanted
    /// ones. Called only if the stack has one of its items, or a frame in one of its files.
    fn present(&self, _stack: &mut Vec<PresentedFrame>, _context: &mut PresentContext<'_>) {}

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

    /// What the user should know of its frames in this profile, or of their absence.
    fn warnings(&self, _profile: &Profile) -> Vec<String> {
        Vec::new()
    }

    /// Feeds bytes to whichever of its parsers `kind` chooses. It may write them to `path`.
    #[cfg(fuzzing)]
    fn fuzz(&self, _kind: u8, _path: &Path, _bytes: &[u8]) {}

    /// Names these places of a file as if they were its frames.
    #[cfg(fuzzing)]
    fn fuzz_file(&self, _elf: &ElfFile, _names: &mut FileNames, _places: &[FileOffset]) {}
}

/// One build of a runtime, which all its processes share.
pub(crate) trait RuntimeFile: Send + Sync {
    /// What it claims of the file's code, and its steps' constants there.
    fn descriptor(&self) -> Descriptor;

    /// Begins to follow a process that has this file and generated code. `tid` is one of its threads,
    /// and `load_bias` turns the file's ELF addresses into its addresses.
    fn follow(
        &self,
        _lifetime: &Arc<Lifetime>,
        _tid: u32,
        _load_bias: u64,
    ) -> Option<Arc<dyn RuntimeProcess>> {
        None
    }
}

/// Enough for a runtime that generates no code.
impl RuntimeFile for Descriptor {
    fn descriptor(&self) -> Descriptor {
        *self
    }
}

/// A runtime in one process, up to its exit or exec.
pub(crate) trait RuntimeProcess: Send + Sync {
    /// What it claims of the process's generated code, and its steps' constants there. It is asked
    /// again whenever a walk meets a mapping that is new or has grown. `space` has the mappings of that
    /// moment, which `/proc` may no longer show as code.
    fn claims(&self, _space: &AddressSpace) -> Option<Descriptor> {
        None
    }

    /// The process has mapped code. This must not block.
    fn mapped(&self, _tid: u32, _code: &MappedCode) {}

    /// A stack with these packed frames has been seen. This must not block.
    fn sampled(&self, _frames: &[u64]) {}

    /// Is called several times a second, to read what naming will need while it still exists.
    fn tend(&self) {}

    /// The frames that its steps have asked about with `rw_ask`, on this thread. The process has
    /// run on since, so check what is read against the question.
    fn answer(&self, _tid: u32, _question: &[u8]) -> Option<Answer> {
        None
    }

    /// Whether a question that it could not answer is worth asking again, up to a second later.
    fn may_answer_later(&self) -> bool {
        false
    }

    /// For steps that read late: whether what was on its stacks at this time is surely still there.
    fn has_kept_since(&self, _time_ns: u64) -> bool {
        true
    }

    /// A profile is about to be made, so this is the last chance to read the process for it.
    fn catch_up(&self) {}

    /// As [`Runtime::release`].
    fn release(&self) {}

    /// The runtime's name for a thread that the kernel knows by this one.
    fn thread_name(&self, _tid: u32, _kernel_name: &str) -> Option<String> {
        None
    }

    /// What can name its generated code, for one profile.
    fn code_names(self: Arc<Self>) -> Option<Box<dyn CodeNames>> {
        None
    }
}

/// Enough for a runtime whose claims never change.
impl RuntimeProcess for Descriptor {
    fn claims(&self, _space: &AddressSpace) -> Option<Descriptor> {
        Some(*self)
    }
}

/// Names the frames in one process's generated code that no runtime's steps turned into items.
pub(crate) trait CodeNames: Send {
    /// What was at an address, if that is known to have held for the whole period.
    fn name(&mut self, address: u64, period: &Period) -> Option<Arc<rootward_symbols::Frame>>;

    /// Why some frames have no name, and the fix.
    fn advice(&self) -> String;

    /// Why no caller of a generated frame can be trusted, if so.
    fn doubt(&self) -> Option<Doubt> {
        None
    }
}

/// For a runtime whose steps name all that can be named. It holds the advice.
pub(crate) struct NoNames(pub(crate) &'static str);

impl CodeNames for NoNames {
    fn name(&mut self, _address: u64, _period: &Period) -> Option<Arc<rootward_symbols::Frame>> {
        None
    }

    fn advice(&self) -> String {
        self.0.into()
    }
}

pub(crate) struct Doubt {
    /// The reason for which stacks are truncated.
    pub(crate) reason: &'static str,
    pub(crate) warning: &'static str,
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
    /// A frame of generated code. It has no address, so no precise leaf can be placed beside it.
    Generated,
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
    /// A frame of a language that could not be named.
    Unnamed(Language),
    Marker(String),
}

impl PresentedFrame {
    /// Its tag and value, if the steps of this runtime recorded it.
    pub(crate) fn value_of(&self, number: u32) -> Option<(u8, u64)> {
        match *self {
            Self::Value {
                runtime,
                tag,
                value,
            } if runtime == number => Some((tag, value)),
            _ => None,
        }
    }
}

/// What a runtime may consult as it presents a stack.
pub(crate) struct PresentContext<'a> {
    pub(crate) symbolizer: &'a mut Symbolizer,
    pub(crate) stacks: &'a Stacks,
    /// The stack's process, or 0 if that is not known.
    pub(crate) pid: u32,
}

impl PresentContext<'_> {
    /// The frames that were given as the answer for a key, leaf first.
    pub(crate) fn answer(&self, key: u64, language: Language) -> Vec<PresentedFrame> {
        let Some(answer) = self.stacks.answer(key) else {
            return vec![PresentedFrame::Unnamed(language)];
        };
        let frames = answer.iter().cloned();
        Vec::from_iter(frames.map(|frame| PresentedFrame::Source(frame, language)))
    }
}
