//! CPython. Its steps in BPF are in `runtimes/python.h`.

mod blocked;
mod code;
mod layout;
mod recognize;

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rootward_elf::ElfFile;
use rootward_kernel::python_abi::{
    PYTHON_END_AHEAD, PYTHON_FRAME, PYTHON_FRAME_AHEAD, PYTHON_FRAME_DITTO, PythonCode,
    PythonLayout,
};
use rootward_profile::{Language, Profile};
use rootward_symbols::Frame as SourceLine;
use rootward_unwind::state::{Descriptor, RUNTIME_PYTHON};
use rootward_unwind::{FileId, Frame, Item};
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::{FromBytes, IntoBytes};

use self::code::Code;
use super::blocked::{Reader, Runs};
use super::{ItemRole, PresentContext, PresentedFrame, Runtime, RuntimeOptions};
use crate::lock;
use crate::modules::ModuleFile;
use crate::store::Stacks;

/// Bounds the list of warnings, which is never cleared, however long a recording runs.
const MOST_WARNINGS: usize = 16;

#[derive(Default)]
struct Python {
    is_asked_for: bool,
    lines_by_key: Mutex<SourceLines>,
    /// The layout and code shift of each file checked for a blocked process. `None` if the file is
    /// not an interpreter that can be read.
    layouts: Mutex<FxHashMap<FileId, Option<(PythonLayout, u64)>>>,
    has_met_one: AtomicBool,
    warnings: Mutex<Vec<String>>,
}

pub(super) fn new(options: &RuntimeOptions) -> Box<dyn Runtime> {
    Box::new(Python {
        is_asked_for: options.asked_for.contains(&"python"),
        ..Python::default()
    })
}

/// Suggests `--runtime python` if a profile recorded without it shows the interpreter running.
fn hint(profile: &Profile) -> Option<String> {
    let mut names = profile.functions.iter().map(|function| &function.name);
    let runs_python = names.any(|name| name.starts_with(recognize::EVALUATOR));
    runs_python.then(|| "a target runs Python: add `--runtime python` to see its functions".into())
}

impl Runtime for Python {
    fn number(&self) -> u32 {
        RUNTIME_PYTHON
    }

    fn describe(&self, path: &Path, elf: &ElfFile) -> Option<Descriptor> {
        let described = self.is_asked_for.then(|| recognize::describe(elf))??;
        self.has_met_one.store(true, Relaxed);
        let described = described.map_err(|reason| {
            let warning = format!("{} has native frames only: {reason}", path.display());
            let mut warnings = lock(&self.warnings);
            if warnings.len() < MOST_WARNINGS && !warnings.contains(&warning) {
                warnings.push(warning);
            }
        });
        described.ok()
    }

    fn blocked_reader(&self) -> Option<&dyn Reader> {
        self.is_asked_for.then_some(self)
    }

    fn role_of(&self, item: Item) -> ItemRole {
        match item.tag() {
            PYTHON_FRAME => ItemRole::Replacement,
            PYTHON_FRAME_DITTO => ItemRole::ReplacementAndRepeat,
            _ => ItemRole::Opaque,
        }
    }

    fn present(&self, stack: &mut Vec<PresentedFrame>, context: &mut PresentContext<'_>) {
        let lines_by_key = &mut *lock(&self.lines_by_key);
        // `ahead` queues the runs of Python frames that were recorded before the native stack was
        // unwound. Each replaces the next native frame of the evaluation function.
        let (mut ahead, mut run, mut is_exact) = (VecDeque::new(), Vec::new(), true);
        // `since` is the index just past the last Python frame. `between` is the latest non-empty
        // range of native frames between two Python frames, which a ditto frame repeats.
        let (mut since, mut between) = (None, 0..0);
        for shown in std::mem::take(stack) {
            match shown {
                PresentedFrame::Value {
                    runtime: RUNTIME_PYTHON,
                    tag,
                    value,
                } => match tag {
                    PYTHON_END_AHEAD => ahead.push_back(std::mem::take(&mut run)),
                    PYTHON_FRAME_AHEAD => run.extend(lines_by_key.shown(value, context.stacks)),
                    _ => {
                        if let Some(start) = since.filter(|&start| start < stack.len()) {
                            between = start..stack.len();
                        }
                        stack.extend(lines_by_key.shown(value, context.stacks));
                        match (tag, is_exact) {
                            (PYTHON_FRAME_DITTO, true) => stack.extend_from_within(between.clone()),
                            // The native frames to repeat may be hidden in a folded recursion.
                            (PYTHON_FRAME_DITTO, false) => {
                                stack.push(PresentedFrame::Native(Frame::Recursion))
                            }
                            _ => {}
                        }
                        since = Some(stack.len());
                    }
                },
                PresentedFrame::Native(frame) => {
                    is_exact &= frame != Frame::Recursion;
                    let is_due = is_exact && !ahead.is_empty() && is_evaluator(frame, context);
                    match ahead.pop_front_if(|_| is_due).filter(|run| !run.is_empty()) {
                        Some(run) => stack.extend(run),
                        None => stack.push(shown),
                    }
                }
                _ => stack.push(shown),
            }
        }
    }

    fn release(&self, gone: &FxHashSet<FileId>) {
        lock(&self.layouts).retain(|id, _| !gone.contains(id));
        *lock(&self.lines_by_key) = SourceLines::default();
    }

    fn warnings(&self, profile: &Profile) -> Vec<String> {
        if !self.is_asked_for {
            return Vec::from_iter(hint(profile));
        }
        let mut warnings = lock(&self.warnings).clone();
        if !self.has_met_one.load(Relaxed) {
            warnings.push("`--runtime python` found no CPython 3 interpreter in the target".into());
        }
        warnings
    }
}

impl Reader for Python {
    fn read(&self, file: &ModuleFile, base: u64, tid: u32) -> Option<Runs> {
        let (layout, code_shift) = (*lock(&self.layouts).entry(file.id).or_insert_with(|| {
            let descriptor = recognize::describe(file.intact()?)?.ok()?;
            let (layout, _) =
                PythonLayout::read_from_prefix(descriptor.constants.as_bytes()).ok()?;
            Some((layout, descriptor.code_shift))
        }))?;
        let memory = File::open(format!("/proc/{tid}/mem")).ok()?;
        let runs = blocked::read(&memory, &layout, base.wrapping_sub(code_shift));

        let lines_by_key = &mut *lock(&self.lines_by_key);
        let mut items = |run: Vec<SourceLine>| {
            let frames = run
                .into_iter()
                .map(|place| (PYTHON_FRAME_AHEAD, lines_by_key.key(place)));
            let all = frames.chain([(PYTHON_END_AHEAD, 0)]);
            Vec::from_iter(all.map(|(tag, key)| Item::new(RUNTIME_PYTHON, tag, key)))
        };
        let runs = runs.into_iter();
        Some(
            runs.map(|(anchor, run)| (anchor, run.map(&mut items)))
                .collect(),
        )
    }
}

fn is_evaluator(frame: Frame, context: &PresentContext<'_>) -> bool {
    let Frame::File(id, offset) = frame else {
        return false;
    };
    context.symbolizer.catalog.get(id).is_some_and(|file| {
        file.runtime() == Some(RUNTIME_PYTHON)
            && (file.rules_in_use()).is_some_and(|rules| rules.is_claimed(offset))
    })
}

/// Maps the key that identifies a Python frame to its function, file and line.
#[derive(Default)]
struct SourceLines {
    /// `None` for a frame that is not shown.
    by_key: FxHashMap<u64, Option<Arc<SourceLine>>>,
    codes: FxHashMap<u64, Code>,
    hasher: RandomState,
}

impl SourceLines {
    /// Makes a key for a frame that user space read from a blocked thread, so BPF gave it none.
    fn key(&mut self, place: SourceLine) -> u64 {
        let hash = self.hasher.hash_one((&place.name, &place.file, place.line));
        let key = Item::new(RUNTIME_PYTHON, 0, hash).value();
        self.by_key.entry(key).or_insert_with(|| Some(place.into()));
        key
    }

    fn shown(&mut self, key: u64, stacks: &Stacks) -> Option<PresentedFrame> {
        if !self.by_key.contains_key(&key) && self.learn(key, stacks).is_none() {
            // The frame's details never came, because the ring buffer was full.
            return Some(PresentedFrame::Marker("[unknown]".into()));
        }
        let place = self.by_key[&key].clone()?;
        Some(PresentedFrame::Source(place, Language::Python))
    }

    fn learn(&mut self, key: u64, stacks: &Stacks) -> Option<()> {
        let [code, offset] = <[u64; 2]>::read_from_bytes(&stacks.bytes(key)?).ok()?;
        if let Entry::Vacant(unread) = self.codes.entry(code) {
            let sent = PythonCode::read_from_bytes(&stacks.bytes(code)?).ok()?;
            let string = |key| Some(code::string(&stacks.bytes(key)?, key & 7));
            let (name, file) = (string(sent.name)?, string(sent.file)?);
            let table = stacks.bytes(sent.lines).unwrap_or_default();
            unread.insert(Code::new(name, file, sent.first_line, &table, sent.minor));
        }
        let place = self.codes[&code].frame_at(offset as i64);
        self.by_key.insert(key, place.map(Arc::new));
        Some(())
    }
}

/// Parses a line table both in 3.10's format and in the later one.
#[cfg(fuzzing)]
pub fn fuzz_lines(table: &[u8]) {
    for minor in [10, 11] {
        let code = Code::new(code::string(table, 4), String::new(), 1, table, minor);
        for offset in [-1, 0, 10, i64::MAX] {
            code.frame_at(offset);
        }
    }
}

/// Walks `memory` as if it were a blocked interpreter's. `_PyRuntime` is taken to be at address 0,
/// and the version is read from its second word.
#[cfg(fuzzing)]
pub fn fuzz_memory(memory: &File) -> Option<()> {
    let mut words = [0_u64; layout::DEBUG_OFFSET_WORDS];
    std::os::unix::fs::FileExt::read_exact_at(memory, words.as_mut_bytes(), 0).ok()?;
    let minor = (words[1] >> 16) as u8;
    let (layout, _) = layout::known(minor).or_else(|| layout::described(minor, &words))?;
    blocked::read(memory, &layout, 0);
    Some(())
}
