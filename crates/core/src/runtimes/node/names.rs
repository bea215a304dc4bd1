//! Answers the steps' questions from an isolate's heap. Whatever has moved since the sample is
//! left out: a frame then has less detail, or no name.

use std::cell::RefCell;
use std::sync::Arc;

use rootward_symbols::Frame;
use rustc_hash::{FxHashMap, FxHashSet};

use super::abi::{
    NODE_BUILTIN, NODE_COMPILED, NODE_ENTERING, NODE_FUNCTION, NODE_INTERPRETED, NodeQuestion,
};
use super::arch::is_deoptimization_exit;
use super::code::{Code, Tables};
use super::function::{Function, Marks, Script};
use super::heap::{Heap, Object};
use super::{maglev, out_of_line};

/// The caches start afresh at this many bytes.
const CACHE_LIMIT: usize = 24 << 20;
/// About what an entry of any of them takes, besides its tables.
const ENTRY_SIZE: usize = 512;
/// No compiler inlines this deep.
const DEPTH_LIMIT: usize = 128;

/// The thread that an isolate runs on, and a function's marks there.
type Key = (u32, Marks);

struct Compiled {
    code: Code,
    outer: Key,
    fingerprint: [u64; 4],
    tables: Tables,
    /// By their index among its literals.
    inlined: RefCell<FxHashMap<u32, Arc<Function>>>,
}

#[derive(Default)]
pub(super) struct Names {
    scripts: FxHashMap<(u32, u64), Arc<Script>>,
    functions: FxHashMap<Key, Arc<Function>>,
    /// By the address of their first instruction.
    compiled: FxHashMap<u64, Compiled>,
    threads: FxHashSet<u32>,
    size: usize,
}

impl Names {
    /// The frames, leaf first.
    pub(super) fn answer(
        &mut self,
        heap: Heap<'_>,
        tid: u32,
        asked: &NodeQuestion,
    ) -> Option<Vec<Arc<Frame>>> {
        if self.size > CACHE_LIMIT {
            *self = Self::default();
        }
        if asked.tag as u8 == NODE_BUILTIN {
            let is_there = || {
                heap.marks(asked.shared)
                    .filter(|it| it[1] == asked.marks[1])
            };
            let builtin = is_there().and_then(|_| Function::read(heap, asked.shared, None))?;
            let frame = Some(builtin.frame(None)).filter(|it| !it.name.is_empty());
            return is_there().map(|_| Vec::from_iter(frame));
        }
        self.threads.insert(tid);
        let key = (tid, asked.marks);
        let function = self.function(heap, key, asked.shared)?;
        let plain = || vec![function.frame(None)];
        match asked.tag as u8 {
            NODE_INTERPRETED => {
                let offset = asked.place as i64 + 1 - heap.layout.bytecode_data as i64;
                Some(vec![self.at_bytecode(heap, asked, &function, offset)])
            }
            NODE_COMPILED => Some(
                self.in_code(heap, key, asked, &function)
                    .unwrap_or_else(plain),
            ),
            NODE_ENTERING => self.in_code(heap, key, asked, &function).map(|_| plain()),
            NODE_FUNCTION => Some(plain()),
            _ => None,
        }
    }

    /// Forgets the isolates of threads that have ended, since another may get the same ID.
    pub(super) fn keep_threads(&mut self, is_alive: impl Fn(u32) -> bool) {
        for tid in Vec::from_iter(self.threads.extract_if(|&tid| !is_alive(tid))) {
            self.scripts.retain(|key, _| key.0 != tid);
            self.functions.retain(|key, _| key.0 != tid);
            self.compiled.retain(|_, code| code.outer.0 != tid);
        }
    }

    /// The function with these marks, which `shared` was at the sample.
    fn function(
        &mut self,
        heap: Heap<'_>,
        key @ (tid, marks): Key,
        shared: Object,
    ) -> Option<Arc<Function>> {
        if let Some(known) = self.functions.get(&key) {
            return Some(known.clone());
        }
        // An object that has just been moved starts with its new address, untagged.
        let moved = heap.field(shared, 0).filter(|it| it & 7 == 0);
        let shared = moved.map_or(shared, |address| address + 1);
        let is_there = || (heap.marks(shared)? == marks).then_some(());
        is_there()?;
        let script = match self.scripts.get(&(tid, marks[0])) {
            Some(known) => known.clone(),
            None => Arc::new(Script::read(heap, heap.script(shared)?)?),
        };
        let function = Arc::new(Function::read(heap, shared, Some(script.clone()))?);
        is_there()?;
        let size = script.size();
        self.size += ENTRY_SIZE
            + self
                .scripts
                .insert((tid, marks[0]), script)
                .map_or(size, |_| 0);
        self.size += function.read_positions(heap, shared, marks).unwrap_or(0);
        self.functions.insert(key, function.clone());
        Some(function)
    }

    fn at_bytecode(
        &mut self,
        heap: Heap<'_>,
        asked: &NodeQuestion,
        function: &Function,
        offset: i64,
    ) -> Arc<Frame> {
        self.size += function
            .read_positions(heap, asked.shared, asked.marks)
            .unwrap_or(0);
        function.frame(function.position_at(offset))
    }

    fn in_code(
        &mut self,
        heap: Heap<'_>,
        key: Key,
        asked: &NodeQuestion,
        outer: &Arc<Function>,
    ) -> Option<Vec<Arc<Frame>>> {
        let is_there =
            || (heap.memory.read(asked.place.checked_sub(8)?) == Some(asked.code)).then_some(());
        let compiled = self.take_code(heap, key, asked)?;
        // A return address is past its call.
        let offset =
            (asked.place - compiled.code.start).saturating_sub(u64::from(asked.is_leaf == 0));
        let frames = match &compiled.tables {
            Tables::Baseline(ends) => {
                let found = ends.get(ends.partition_point(|&(end, _)| end <= offset));
                found.map(|&(_, bytecode)| vec![self.at_bytecode(heap, asked, outer, bytecode)])
            }
            Tables::Unplaced(..) if asked.is_leaf != 0 => None,
            Tables::Unplaced(..) => self.translate(heap, &compiled, offset + 1),
            Tables::Optimized(..) if is_deoptimization_exit(asked.code[1]) => None,
            Tables::Optimized(..) => self.unfold(heap, &compiled, offset, outer),
        };
        self.compiled.insert(compiled.code.start, compiled);
        is_there().and(frames)
    }

    /// Takes from the cache, or reads, the code that is at the question's place now.
    fn take_code(&mut self, heap: Heap<'_>, key: Key, asked: &NodeQuestion) -> Option<Compiled> {
        let code = Code::find(heap, asked.place)?;
        let fingerprint = code.fingerprint(heap)?;
        let known = self.compiled.remove(&code.start);
        let is_same =
            |it: &Compiled| (it.code, it.outer, it.fingerprint) == (code, key, fingerprint);
        if let Some(known) = known.filter(is_same) {
            return Some(known);
        }
        let is_own = || Some(code.is_of(heap, asked.shared)? && heap.marks(asked.shared)? == key.1);
        let tables = is_own()?.then(|| code.tables(heap))??;
        self.size += ENTRY_SIZE + tables.size();
        let compiled = Compiled {
            code,
            outer: key,
            fingerprint,
            tables,
            inlined: RefCell::default(),
        };
        (is_own()? && code.fingerprint(heap)? == fingerprint).then_some(compiled)
    }

    /// The chain of inlined calls at an offset in optimised code.
    fn unfold(
        &mut self,
        heap: Heap<'_>,
        compiled: &Compiled,
        offset: u64,
        outer: &Arc<Function>,
    ) -> Option<Vec<Arc<Frame>>> {
        let Tables::Optimized(positions, inlinings) = &compiled.tables else {
            return None;
        };
        let offset = out_of_line::origin(heap, compiled.code.start, positions, offset)?;
        let (mut position, mut frames) = (positions.at(offset as i64), Vec::new());
        while let Some(index) = position.and_then(|it| it.inlining()) {
            let inlining = inlinings
                .get(index)
                .filter(|_| frames.len() < DEPTH_LIMIT)?;
            let function = match inlining.literal {
                None => outer.clone(),
                Some(literal) => self.inlined(heap, compiled, literal)?,
            };
            frames.push(function.frame(position));
            position = Some(inlining.call);
        }
        frames.push(outer.frame(position));
        Some(frames)
    }

    /// The same from a translation, for the call that returns to this offset.
    fn translate(
        &mut self,
        heap: Heap<'_>,
        compiled: &Compiled,
        offset: u64,
    ) -> Option<Vec<Arc<Frame>>> {
        let Tables::Unplaced(safepoints, translations) = &compiled.tables else {
            return None;
        };
        let start = compiled
            .code
            .datum(heap, maglev::translation_index(safepoints, offset)?)?;
        let frames = maglev::frames(translations, start)
            .filter(|it| (1..DEPTH_LIMIT).contains(&it.len()))?;
        let frames = frames.into_iter().rev().map(|(literal, bytecode)| {
            let function = self.inlined(heap, compiled, literal)?;
            Some(function.frame(function.position_at(bytecode)))
        });
        frames.collect()
    }

    fn inlined(
        &mut self,
        heap: Heap<'_>,
        compiled: &Compiled,
        literal: u32,
    ) -> Option<Arc<Function>> {
        if let Some(known) = compiled.inlined.borrow().get(&literal) {
            return Some(known.clone());
        }
        let shared = compiled.code.literal(heap, literal)?;
        let function = self.function(heap, (compiled.outer.0, heap.marks(shared)?), shared)?;
        (compiled.code.literal(heap, literal)? == shared).then_some(())?;
        compiled
            .inlined
            .borrow_mut()
            .insert(literal, function.clone());
        Some(function)
    }
}
