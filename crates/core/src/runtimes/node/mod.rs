//! V8, the JavaScript engine of Node.

mod abi;
mod arch;
mod code;
mod function;
mod heap;
mod layout;
mod maglev;
mod names;
mod out_of_line;
mod tables;

use std::cell::RefCell;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rootward_elf::{ElfAddress, ElfFile};
use rootward_profile::Language;
use rootward_unwind::state::Descriptor;
use rootward_unwind::{Frame, Item};
use zerocopy::FromBytes;

use self::abi::{NODE_BUILTIN, NODE_ENTERING, NODE_REGEXP, NodeLayout, NodeQuestion};
use self::heap::{Heap, MapTypes};
use self::layout::Layout;
use self::names::Names;
use super::memory::Memory;
use super::symbols::{Symbols, mentions};
use super::{
    ItemRole, OpenResult, PresentContext, PresentedFrame, Runtime, RuntimeFile, RuntimeProcess,
    Setup,
};
use crate::lock;
use crate::process::{AddressSpace, Lifetime};
use crate::store::Answer;

/// What every V8 with constants for debuggers exports.
const MARK: &str = "v8dbg_SmiTagMask";
/// Builtins that have one of these in their names only relay calls, or make up the interpreter.
const PLUMBING: &str = "Handler Trampoline Builtins_Interpreter Builtins_Baseline Builtins_Call \
    Builtins_Construct Builtins_JSEntry Builtins_JSConstruct Builtins_JSBuiltinsConstruct \
    Builtins_JSRunMicrotasksEntry Builtins_CEntry Builtins_AdaptorWith Builtins_FunctionPrototypeCall \
    Builtins_FunctionPrototypeApply Builtins_Maglev";

struct Node {
    setup: Setup,
    regexp: Arc<rootward_symbols::Frame>,
}

/// A build of V8.
struct Engine {
    descriptor: Descriptor,
    /// `None` if it is not understood.
    layout: Option<Arc<Layout>>,
}

struct Process {
    descriptor: Descriptor,
    layout: Option<Arc<Layout>>,
    memory: Memory,
    names: Mutex<Names>,
    map_types: Mutex<RefCell<MapTypes>>,
}

pub(super) fn new(setup: Setup) -> Box<dyn Runtime> {
    let regexp = rootward_symbols::Frame {
        name: "[regular expression]".into(),
        ..Default::default()
    };
    Box::new(Node {
        setup,
        regexp: regexp.into(),
    })
}

impl Runtime for Node {
    fn recognises(&self, _path: &Path, elf: &ElfFile) -> bool {
        mentions(elf, &[MARK])
    }

    fn open(&self, path: &Path, elf: &ElfFile) -> OpenResult {
        let symbols = Symbols::read(elf);
        if symbols.address(MARK).is_err() {
            return Ok(None);
        }
        let mut descriptor = Descriptor::of_file(elf);
        let builtins = layout::builtins(elf, &symbols).and_then(|range| {
            let start = elf.offset_of(ElfAddress(range.start))?.0;
            Some(descriptor.claim(start..start.checked_add(range.end - range.start)?))
        });
        let layout = builtins
            .ok_or("its builtins were not found".into())
            .and_then(|_| Layout::read(elf, &symbols));
        let layout = layout.inspect_err(|reason| self.setup.warnings.refuse(path, reason));
        let layout = layout.ok().map(Arc::new);
        descriptor.set_constants(&layout.as_ref().map_or(NodeLayout::default(), |it| it.steps));
        descriptor.captures = layout.is_some().into();
        Ok(Some(Arc::new(Engine { descriptor, layout })))
    }

    fn role_of(&self, _item: Item) -> ItemRole {
        ItemRole::Generated
    }

    fn present(&self, stack: &mut Vec<PresentedFrame>, context: &mut PresentContext<'_>) {
        let has_javascript = stack
            .iter()
            .any(|it| it.value_of(self.setup.number).is_some());
        let drops =
            has_javascript && !self.setup.keeps_plumbing && context.symbolizer.names_user_frames();
        let mut follows_named = false;
        for shown in std::mem::take(stack) {
            let builtin = self.builtin_name(&shown, context);
            let is_named = builtin.as_ref().is_some_and(|name| !name.is_empty());
            let is_plumbing =
                |name: &String| name.is_empty() || PLUMBING.split(' ').any(|it| name.contains(it));
            let is_dropped = drops && builtin.as_ref().is_some_and(is_plumbing);
            match shown.value_of(self.setup.number) {
                None => stack.extend((!is_dropped).then_some(shown)),
                Some((NODE_REGEXP, _)) => stack.push(PresentedFrame::Source(
                    self.regexp.clone(),
                    Language::JavaScript,
                )),
                Some((NODE_BUILTIN, _)) if follows_named => {}
                Some((NODE_ENTERING, key)) if context.stacks.answer(key).is_none() => {}
                Some((_, key)) => stack.extend(context.answer(key, Language::JavaScript)),
            }
            follows_named = is_named && !is_dropped;
        }
    }

    #[cfg(fuzzing)]
    fn fuzz(&self, kind: u8, _path: &Path, bytes: &[u8]) {
        for major in [10, 14].into_iter().filter(|_| kind == b'N') {
            tables::Positions::decode(bytes, major).at(100);
            let (table, rest) = bytes.split_at(bytes.len() / 3);
            let (bytecodes, sizes) = rest.split_at(rest.len() / 2);
            tables::bytecode_ends(table, bytecodes, sizes);
            maglev::frames(bytes, table.len());
        }
    }
}

impl Node {
    /// The name of a frame in V8's builtins, which is empty in a stripped build.
    fn builtin_name(
        &self,
        shown: &PresentedFrame,
        context: &mut PresentContext<'_>,
    ) -> Option<String> {
        let PresentedFrame::Native(Frame::File(id, offset)) = *shown else {
            return None;
        };
        let file = context.symbolizer.catalog.get(id);
        let file = file.filter(|it| it.runtime() == Some(self.setup.number))?;
        file.rules_in_use()?.is_claimed(offset).then_some(())?;
        let names = context.symbolizer.names(&file, offset);
        Some(
            names
                .frames
                .last()
                .map(|it| it.name.clone())
                .unwrap_or_default(),
        )
    }
}

impl RuntimeFile for Engine {
    fn descriptor(&self) -> Descriptor {
        self.descriptor
    }

    fn follow(
        &self,
        lifetime: &Arc<Lifetime>,
        tid: u32,
        load_bias: u64,
    ) -> Option<Arc<dyn RuntimeProcess>> {
        Some(Arc::new(Process {
            descriptor: self.descriptor.for_generated_code(load_bias),
            layout: self.layout.clone(),
            memory: Memory::open(lifetime, tid),
            names: Mutex::default(),
            map_types: Mutex::default(),
        }))
    }
}

impl RuntimeProcess for Process {
    fn claims(&self, _space: &AddressSpace) -> Option<Descriptor> {
        Some(self.descriptor)
    }

    fn answer(&self, tid: u32, question: &[u8]) -> Option<Answer> {
        let heap = Heap {
            memory: &self.memory,
            layout: self.layout.as_ref()?,
            map_types: &lock(&self.map_types),
        };
        let asked = NodeQuestion::read_from_bytes(question).ok()?;
        Some(lock(&self.names).answer(heap, tid, &asked)?.into())
    }

    /// A function that a collection has moved is known by its marks once it is sampled again.
    fn may_answer_later(&self) -> bool {
        true
    }

    fn tend(&self) {
        lock(&self.map_types).take();
        if self.memory.is_running() {
            let pid = self.memory.pid();
            lock(&self.names).keep_threads(|tid| {
                tid == pid || Path::new(&format!("/proc/{pid}/task/{tid}")).exists()
            });
        } else if self.memory.has_lingered() {
            *lock(&self.names) = Names::default();
        }
    }
}
