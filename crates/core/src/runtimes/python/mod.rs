//! CPython.

mod abi;
mod arch;
mod code;
mod layout;
mod lines;
mod plumbing;
mod process;
mod recognize;
mod threads;

use std::path::Path;
use std::sync::{Arc, Mutex};

use rootward_elf::ElfFile;
use rootward_profile::Language;
use rootward_unwind::state::Descriptor;
use rootward_unwind::{FileId, Frame, Item};
use rustc_hash::FxHashSet;
use zerocopy::{FromBytes, IntoBytes};

use self::abi::{PYTHON_FRAME, PYTHON_FRAME_DITTO, PYTHON_TASK, PYTHON_TRAMPOLINE, PythonLayout};
use self::lines::SourceLines;
use self::plumbing::{Kind, Plumbing};
use super::memory::Memory;
use super::{
    ItemRole, OpenResult, PresentContext, PresentedFrame, Runtime, RuntimeFile, RuntimeProcess,
    Setup,
};
use crate::lock;
use crate::process::Lifetime;
use crate::store::Stacks;

struct Python {
    setup: Setup,
    lines: Mutex<SourceLines>,
    plumbing: Mutex<Plumbing>,
}

pub(super) fn new(setup: Setup) -> Box<dyn Runtime> {
    Box::new(Python {
        setup,
        lines: Mutex::default(),
        plumbing: Mutex::default(),
    })
}

impl Runtime for Python {
    fn recognises(&self, _path: &Path, elf: &ElfFile) -> bool {
        recognize::may_be_interpreter(elf)
    }

    fn open(&self, path: &Path, elf: &ElfFile) -> OpenResult {
        let described = recognize::describe(path, elf).transpose();
        Ok(described?.map(|it| Arc::new(Interpreter(it)) as _))
    }

    fn role_of(&self, item: Item) -> ItemRole {
        match item.tag() {
            PYTHON_FRAME => ItemRole::Replacement,
            PYTHON_FRAME_DITTO => ItemRole::ReplacementAndRepeat,
            _ => ItemRole::Callee,
        }
    }

    fn label_key(&self, tag: u8) -> Option<&str> {
        (tag == PYTHON_TASK).then_some("task")
    }

    fn label_text(&self, value: u64, stacks: &Stacks) -> Option<String> {
        Some(
            match <[u64; 2]>::read_from_bytes(&stacks.bytes(value)?).ok()? {
                [0, number] => format!("Task-{number}"),
                [name, _] => code::string(&stacks.bytes(name)?, name & 7),
            },
        )
    }

    fn present(&self, stack: &mut Vec<PresentedFrame>, context: &mut PresentContext<'_>) {
        self.name_frames(stack, context);
        // Without names, plumbing cannot be told from work.
        if !self.setup.keeps_plumbing && context.symbolizer.names_user_frames() {
            self.drop_plumbing(stack, context);
        }
    }

    fn release(&self, gone: &FxHashSet<FileId>) {
        *lock(&self.lines) = SourceLines::default();
        lock(&self.plumbing).release(gone);
    }

    /// Parses a line table both in 3.10's format and in the later one.
    #[cfg(fuzzing)]
    fn fuzz(&self, kind: u8, _path: &Path, table: &[u8]) {
        for minor in [10, 11].into_iter().filter(|_| kind == b'y') {
            let code = code::Code::new(code::string(table, 4), String::new(), 1, table, minor);
            for offset in [-1, 0, 10, i64::MAX] {
                code.frame_at(offset);
            }
        }
    }
}

impl Python {
    fn name_frames(&self, stack: &mut Vec<PresentedFrame>, context: &PresentContext<'_>) {
        let (lines, mut is_exact) = (&mut *lock(&self.lines), true);
        // `since` is the index just past the last Python frame. `between` is the latest non-empty
        // range of native frames between two Python frames, which a ditto frame repeats.
        let (mut since, mut between) = (None, 0..0);
        for shown in std::mem::take(stack) {
            let Some((tag, value)) = shown.value_of(self.setup.number) else {
                is_exact &= !matches!(shown, PresentedFrame::Native(Frame::Recursion));
                stack.push(shown);
                continue;
            };
            if tag == PYTHON_TRAMPOLINE {
                let marker = || PresentedFrame::Marker("[perf trampoline]".into());
                stack.extend(self.setup.keeps_plumbing.then(marker));
                continue;
            }
            if let Some(start) = since.filter(|&start| start < stack.len()) {
                between = start..stack.len();
            }
            stack.extend(lines.shown(value, context.stacks));
            match (tag, is_exact) {
                (PYTHON_FRAME_DITTO, true) => stack.extend_from_within(between.clone()),
                // The native frames to repeat may be hidden in a folded recursion.
                (PYTHON_FRAME_DITTO, false) => stack.push(PresentedFrame::Native(Frame::Recursion)),
                _ => {}
            }
            since = Some(stack.len());
        }
    }

    fn drop_plumbing(&self, stack: &mut Vec<PresentedFrame>, context: &mut PresentContext<'_>) {
        let is_python =
            |it: &PresentedFrame| matches!(it, PresentedFrame::Source(_, Language::Python));
        if !stack.iter().any(is_python) {
            return;
        }
        let (plumbing, mut calls_python) = (&mut *lock(&self.plumbing), false);
        let mut kinds = Vec::from_iter(stack.iter().map(|shown| {
            calls_python |= is_python(shown);
            let PresentedFrame::Native(Frame::File(id, offset)) = *shown else {
                return Kind::Work;
            };
            let file = context.symbolizer.catalog.get(id);
            let file = file.filter(|it| it.runtime() == Some(self.setup.number));
            match file.map(|it| plumbing.kind(context.symbolizer, &it, offset)) {
                Some(Kind::Nameless | Kind::Helper) if calls_python => Kind::Plumbing,
                kind => kind.unwrap_or(Kind::Work),
            }
        }));
        // A helper that the loop has called, and that has called nothing, is a part of the loop.
        let caller = (1..stack.len()).find(|&at| kinds[at] != Kind::Plumbing);
        if kinds[0] == Kind::Helper && caller.is_some_and(|at| is_python(&stack[at])) {
            kinds[0] = Kind::Plumbing;
        }
        let mut kinds = kinds.into_iter();
        stack.retain(|_| kinds.next() != Some(Kind::Plumbing));
        // Dropping frames can leave recursion markers side by side.
        let is_fold = |it: &PresentedFrame| matches!(it, PresentedFrame::Native(Frame::Recursion));
        stack.dedup_by(|one, other| is_fold(one) && is_fold(other));
    }
}

struct Interpreter(Descriptor);

impl RuntimeFile for Interpreter {
    fn descriptor(&self) -> Descriptor {
        self.0
    }

    fn follow(
        &self,
        lifetime: &Arc<Lifetime>,
        tid: u32,
        load_bias: u64,
    ) -> Option<Arc<dyn RuntimeProcess>> {
        Some(Arc::new(process::Process {
            layout: PythonLayout::read_from_prefix(self.0.constants.as_bytes())
                .ok()?
                .0,
            load_bias,
            memory: Memory::open(lifetime, tid),
            threads: Mutex::default(),
        }))
    }
}
