//! Classifies addresses in Haskell code, and tells a procedure's own frames from its callers'.

use std::sync::Arc;

use rootward_elf::FileOffset;
use rootward_elf::flow::stg::{InfoTable, Procedure, StgCode};
use rootward_symbols::Names;
use rootward_unwind::FileId;
use rootward_unwind::rule::RULE_UNKNOWN;
use rustc_hash::{FxHashMap, FxHashSet};

use super::bindings::{Bindings, Start, only};
use super::recognize::runtime_start;
use super::symbol::Symbol;
use crate::symbolize::Symbolizer;

/// A running instruction, a return point, or a thunk's entry.
pub(super) struct Place {
    pub(super) file: FileId,
    pub(super) offset: FileOffset,
    pub(super) names: Names,
    /// Its own info table. A running instruction has none.
    pub(super) table: Option<InfoTable>,
    /// Whether it is code of GHC's runtime system, not of the Haskell program.
    pub(super) is_runtime: bool,
    procedure: Option<Procedure>,
    symbol: Option<Symbol>,
    own_words: Option<i64>,
}

impl Place {
    pub(super) fn is_with(&self, other: &Self) -> bool {
        self.procedure.is_some() && (self.file, self.procedure) == (other.file, other.procedure)
    }

    /// Whether `frame`, found `slot` words above the stack pointer, is stale or was pushed by this
    /// running code. Either way it is not a caller.
    pub(super) fn owns(&self, slot: i64, frame: &Self) -> bool {
        let arguments = match self.procedure.and_then(|procedure| procedure.table) {
            Some(InfoTable::Function { stack_arguments }) => stack_arguments as i64,
            _ => 0,
        };
        // A procedure may overwrite its stack arguments with its own frame. Only an upper bound on
        // their number is known, so a frame in that range must also point into this procedure.
        let is_own = self.is_with(frame) && !self.is_runtime;
        match self.own_words {
            Some(words) => slot < words || (is_own && slot < words.saturating_add(arguments)),
            None => is_own && slot == 0,
        }
    }

    /// Whether this is the worker and `caller` the wrapper that GHC split one function into.
    pub(super) fn works_for(&self, caller: &Self) -> bool {
        let pair = self.symbol.as_ref().zip(caller.symbol.as_ref());
        pair.is_some_and(|(worker, wrapper)| worker.works_for(wrapper))
    }
}

#[derive(Default)]
pub(super) struct Places {
    /// The number of the runtime whose files hold Haskell code.
    runtime: u32,
    known: FxHashMap<(FileId, FileOffset, bool), Option<Arc<Place>>>,
    runtime_starts: FxHashMap<FileId, Option<FileOffset>>,
    bindings: FxHashMap<FileId, Bindings>,
}

impl Places {
    pub(super) fn new(runtime: u32) -> Self {
        Self {
            runtime,
            ..Self::default()
        }
    }

    /// Drops every cached place, not only those of `gone` files: they are cheap to read again, and
    /// there can be one for each instruction.
    pub(super) fn release(&mut self, gone: &FxHashSet<FileId>) {
        self.known.clear();
        self.runtime_starts.retain(|id, _| !gone.contains(id));
        self.bindings.retain(|id, _| !gone.contains(id));
    }

    /// `None` if the place is not in Haskell code.
    pub(super) fn get(
        &mut self,
        symbolizer: &mut Symbolizer,
        id: FileId,
        offset: FileOffset,
        is_running: bool,
    ) -> Option<Arc<Place>> {
        if let Some(known) = self.known.get(&(id, offset, is_running)) {
            return known.clone();
        }
        let place = self.read(symbolizer, id, offset, is_running).map(Arc::new);
        self.known.insert((id, offset, is_running), place.clone());
        place
    }

    /// Like `get`, for a stack's outermost frame. A walk that was truncated on reaching Haskell
    /// code ends in a running instruction that no `TAG_RUNNING` marks.
    pub(super) fn get_last(
        &mut self,
        symbolizer: &mut Symbolizer,
        id: FileId,
        offset: FileOffset,
    ) -> Option<Arc<Place>> {
        let contents = symbolizer.catalog.get(id)?;
        if contents.rules_in_use()?.table().lookup(offset).kind != RULE_UNKNOWN {
            return None;
        }
        let place = self.get(symbolizer, id, offset, true)?;
        place.procedure?.table.and(Some(place))
    }

    fn read(
        &mut self,
        symbolizer: &mut Symbolizer,
        file: FileId,
        offset: FileOffset,
        is_running: bool,
    ) -> Option<Place> {
        let contents = symbolizer.catalog.get(file)?;
        let elf = (contents.intact()).filter(|_| contents.runtime() == Some(self.runtime))?;
        let (mut code, address) = (StgCode::new(elf), elf.address_of(offset)?);
        let table = match is_running {
            true => None,
            false => Some(code.table(address)?),
        };

        let mut names = symbolizer.names(&contents, offset);
        let own = names.frames.last().map(|frame| frame.system_name.as_str());
        let symbol = own.and_then(Symbol::parse);
        let start = self.runtime_starts.entry(file);
        let is_past_start =
            (start.or_insert_with(|| runtime_start(elf))).is_some_and(|s| s < offset);
        let is_runtime = symbol.is_none()
            && (is_past_start
                || own.is_some_and(|name| name.starts_with("stg_"))
                || matches!(table, Some(InfoTable::Return { is_special, .. }) if is_special));

        let position = is_running.then(|| code.position(address, is_runtime));
        let (procedure, own_words) = match position {
            Some(Some(position)) => (Some(position.procedure), position.own_words),
            Some(None) => (None, None),
            None => (code.owner(address), None),
        };
        let entry = procedure.and_then(|procedure| elf.offset_of(procedure.entry));
        if !is_runtime {
            let is_thunk = procedure.is_some_and(|p| p.table == Some(InfoTable::Thunk));
            let start = entry.map(|entry| Start { entry, is_thunk });
            let bindings = self.bindings.entry(file).or_default();
            let frame = (symbolizer.file(file)).and_then(|it| bindings.name(it, offset, start));
            names = match (frame, start) {
                (Some(frame), _) => only(frame),
                (None, Some(start)) if names.frames.is_empty() => start.stand_in(&contents.path),
                (None, _) => names,
            };
        } else if names.frames.is_empty() {
            // For lack of a symbol, each of the runtime's return points counts as its own function.
            names.function_start = if is_running { entry } else { Some(offset) };
        }
        Some(Place {
            file,
            offset,
            names,
            table,
            is_runtime,
            procedure,
            symbol,
            own_words,
        })
    }
}
