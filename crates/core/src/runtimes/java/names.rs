//! Answers the steps' questions from a JVM's memory. Code and classes may have been unloaded since
//! the sample, so each answer is checked against the question after it is read.

use std::ops::Range;
use std::sync::Arc;

use rootward_symbols::Frame;
use rustc_hash::FxHashMap;

use super::abi::{
    JAVA_COMPILE_ID_BITS, JAVA_COMPILED, JAVA_INTERPRETED, JAVA_STUB, JavaLayout, JavaQuestion,
};
use super::compiled::{Tables, returns_in};
use super::layout::release;
use super::method::{Method, Parts};
use super::structs::Vm;
use super::stubs;

/// The caches start afresh at this many bytes.
const CACHE_LIMIT: usize = 24 << 20;

struct Compiled {
    outer: Arc<Method>,
    tables: Tables,
    /// By their index in its metadata.
    inlined: FxHashMap<u32, Arc<Method>>,
}

#[derive(Default)]
pub(super) struct Names {
    /// By address.
    methods: FxHashMap<u64, Arc<Method>>,
    /// By address and compilation.
    compiled: FxHashMap<(u64, u64), Compiled>,
    size: usize,
    /// The address of the JVM's list of named stubs, if its file gives that.
    pub(super) stub_list: Option<u64>,
    /// The first of that list, which is the newest, and all of them.
    routines: (u64, Vec<(Range<u64>, String)>),
}

impl Names {
    /// The frames, leaf first.
    pub(super) fn answer(
        &mut self,
        vm: &Vm,
        layout: &JavaLayout,
        asked: &JavaQuestion,
    ) -> Option<Vec<Arc<Frame>>> {
        if self.size > CACHE_LIMIT {
            (self.methods, self.compiled, self.size) = Default::default();
        }
        match asked.tag as u8 {
            JAVA_INTERPRETED => Some(vec![self.interpreted(vm, layout, asked)?]),
            JAVA_COMPILED => self.compiled(vm, layout, asked),
            JAVA_STUB => {
                let name = self
                    .routine(vm, asked.place)
                    .or_else(|| stubs::blob_name(vm, asked.subject));
                Some(vec![
                    Frame {
                        name: name?,
                        ..Frame::default()
                    }
                    .into(),
                ])
            }
            _ => None,
        }
    }

    fn interpreted(
        &mut self,
        vm: &Vm,
        layout: &JavaLayout,
        asked: &JavaQuestion,
    ) -> Option<Arc<Frame>> {
        let index_in = |method: &Method| {
            let (start, size) = method.bytecodes;
            let index = asked.place.checked_sub(start).filter(|&it| it <= size);
            let marks = asked.marks.iter().zip(method.marks);
            let is_same = marks
                .into_iter()
                .all(|(&asked, own)| asked == 0 || asked == own);
            (is_same && (asked.place == 0 || index.is_some())).then_some(index)
        };
        let known = self
            .methods
            .get(&asked.subject)
            .filter(|it| index_in(it).is_some());
        let method = known
            .cloned()
            .or_else(|| self.method(vm, layout, asked.subject))?;
        let line = method.line_at(index_in(&method)?.unwrap_or(0) as u32);
        Some(method.frame(line, false))
    }

    fn compiled(
        &mut self,
        vm: &Vm,
        layout: &JavaLayout,
        asked: &JavaQuestion,
    ) -> Option<Vec<Arc<Frame>>> {
        let key @ (blob, number) = (asked.subject, asked.marks[0]);
        let is_there = || {
            let block = blob.wrapping_sub(layout.block_size.into());
            let own = vm.get(blob, "nmethod::_compile_id");
            vm.get(block, "HeapBlock::Header::_used") == Some(1)
                && own.map(|it| it % (1 << JAVA_COMPILE_ID_BITS)) == Some(number)
        };
        let mut code = match self.compiled.remove(&key) {
            Some(known) => known,
            None => {
                let outer = vm
                    .get(blob, "nmethod::_method|CompiledMethod::_method")
                    .filter(|_| is_there());
                let outer = self.method(vm, layout, outer?)?;
                let tables = Tables::read(vm, blob, release(vm)?).filter(|_| is_there())?;
                self.size += tables.size() + size_of::<Compiled>();
                Compiled {
                    outer,
                    tables,
                    inlined: FxHashMap::default(),
                }
            }
        };
        let (scopes, is_certain) =
            (code.tables).scopes_at(asked.place, asked.is_leaf == 0, |it| returns_in(vm, it));
        let frames = scopes.iter().enumerate().map(|(depth, scope)| {
            let method = match code.inlined.get(&scope.method) {
                _ if depth == 0 => code.outer.clone(),
                Some(known) => known.clone(),
                None => {
                    let address = vm.memory.read(code.tables.slot_of(scope.method))?;
                    let method = self.method(vm, layout, address).filter(|_| is_there())?;
                    code.inlined.insert(scope.method, method.clone());
                    method
                }
            };
            let line = scope.bytecode.map_or(0, |index| method.line_at(index));
            Some(method.frame(line, !is_certain && depth > 0))
        });
        let frames = Vec::from_iter(frames);
        let mut known = Vec::from_iter(frames.iter().map_while(Clone::clone));
        // A caller must have all its frames, or its callee would seem to be another method's.
        let is_enough = known.len() == frames.len() || !is_certain;
        if known.is_empty() {
            known.push(code.outer.frame(0, false));
        }
        known.reverse();
        self.compiled.insert(key, code);
        is_enough.then_some(known)
    }

    /// The method that is at an address now.
    fn method(&mut self, vm: &Vm, layout: &JavaLayout, address: u64) -> Option<Arc<Method>> {
        let parts = Parts::find(vm, layout, address)?;
        let is_same = |it: &&Arc<Method>| {
            it.marks == parts.marks && Some(it.bytecodes.0) == parts.bytecodes(vm)
        };
        if let Some(known) = self.methods.get(&address).filter(is_same) {
            return Some(known.clone());
        }
        let method = Arc::new(Method::read(vm, &parts)?);
        (Parts::find(vm, layout, address)?.marks == parts.marks).then_some(())?;
        self.size += method.size();
        self.methods.insert(address, method.clone());
        Some(method)
    }

    fn routine(&mut self, vm: &Vm, address: u64) -> Option<String> {
        if let Some(first) = vm
            .memory
            .read(self.stub_list?)
            .filter(|&it| it != self.routines.0)
        {
            self.routines = (first, stubs::routines(vm, first));
        }
        let found = self
            .routines
            .1
            .iter()
            .find(|(range, _)| range.contains(&address));
        found.map(|(_, name)| name.clone())
    }
}
