//! Reads a function's name and script from its `SharedFunctionInfo`.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rootward_symbols::Frame;
use rustc_hash::FxHashMap;

use super::abi::NODE_DEBUG_SCRIPT;
use super::heap::{CONTENTS, Heap, Object};
use super::tables::{Position, Positions};
use crate::lock;

/// `kScopeInfoMaxInlinedLocalNamesSize`. A scope with this many has its names in one table.
const MOST_INLINED_NAMES: u64 = 75;
/// These fields are the first or second of their objects in every version.
const FUNCTION_DATA: u64 = 8;
const INTERPRETER_BYTECODE: u64 = 8;
/// A script's first line follows its name.
const AFTER_NAME: u64 = 8;
/// A script with more characters or lines than these has no lines.
const MOST_CHARACTERS: u64 = 256 << 20;
const MOST_LINES: usize = 2 << 20;
/// How long to wait before each further try at a script's source.
const PAUSES_MS: [u64; 5] = [1, 2, 4, 8, 16];
/// From this version, the functions that initialise a class's fields have the class's name. They
/// are the last of `FunctionKind`, which is the low bits of their flags.
const NAMELESS_INITIALIZERS_FROM: u32 = 12;
const KIND_MASK: u64 = 31;
const INITIALIZER: u64 = 24;
/// From this version there are two kinds for the fields of instances, and then the static ones.
const TWO_INITIALIZERS_FROM: u32 = 14;

/// What tells a function from the others of its isolate, as `NodeQuestion::marks`.
pub(super) type Marks = [u64; 2];

pub(super) struct Script {
    name: String,
    first_line: u32,
    /// The offset at which each line after the first starts. `None` if its source was not read.
    lines: Option<Vec<u32>>,
}

pub(super) struct Function {
    name: String,
    /// A builtin has none.
    script: Option<Arc<Script>>,
    /// Of its bytecode.
    positions: OnceLock<Positions>,
    frames: Mutex<FxHashMap<u32, Arc<Frame>>>,
}

impl Heap<'_> {
    pub(super) fn marks(&self, shared: Object) -> Option<Marks> {
        let (steps, shared) = (
            &self.layout.steps,
            self.of_type(shared, self.layout.types.shared)?,
        );
        let read = |object: Object, offset: u32, size| {
            self.memory.number(object.checked_add(offset.into())?, size)
        };
        let id = self
            .script(shared)
            .and_then(|it| read(it, steps.script_id, 8))
            .unwrap_or(0);
        Some([id, read(shared, steps.shared_literal, 4)?])
    }

    pub(super) fn script(&self, shared: Object) -> Option<Object> {
        let types = &self.layout.types;
        let script = self.field(shared, u64::from(self.layout.steps.shared_script) + 1)?;
        let debugged = self
            .of_type(script, types.debug_info)
            .and_then(|it| self.field(it, NODE_DEBUG_SCRIPT));
        self.of_type(debugged.unwrap_or(script), types.script)
    }

    /// The `BytecodeArray` that a function's data, or Sparkplug's, leads to.
    pub(super) fn bytecode_in(&self, mut data: Object) -> Option<Object> {
        let types = &self.layout.types;
        for (kind, offset) in [
            (types.code, self.layout.code_data),
            (types.interpreter_data, INTERPRETER_BYTECODE),
        ] {
            if self.type_of(data)? == kind {
                data = self.field(data, offset)?;
            }
        }
        self.of_type(data, types.bytecode)
    }

    pub(super) fn bytecode_of(&self, shared: Object) -> Option<Object> {
        self.bytecode_in(self.field(shared, FUNCTION_DATA)?)
    }

    /// A compiled function's names lie in its `ScopeInfo`, after its variables: see scope-info.tq.
    fn function_name(&self, shared: Object) -> Option<String> {
        // The flags come before the function's number.
        match self.field(
            shared,
            u64::from(self.layout.steps.shared_literal).checked_sub(3)?,
        )? & KIND_MASK
        {
            _ if self.layout.major < NAMELESS_INITIALIZERS_FROM => {}
            kind if kind > INITIALIZER + u64::from(self.layout.major >= TWO_INITIALIZERS_FROM) => {
                return Some("<static_initializer>".into());
            }
            INITIALIZER.. => return Some("<instance_members_initializer>".into()),
            _ => {}
        }
        let name = self.field(shared, self.layout.shared_name)?;
        if self.of_type(name, self.layout.types.scope_info).is_none() {
            return self.name_if_string(name);
        }
        let locals = u64::try_from(self.integer(name, self.layout.scope_locals)?).ok()?;
        let slots = locals
            + if locals < MOST_INLINED_NAMES {
                locals
            } else {
                1
            };
        // Its own name, the slot for that, and the name that V8 has inferred.
        let at =
            |slot| self.name_if_string(self.field(name, self.layout.scope_variables + 8 * slot)?);
        let own = at(slots)?;
        if own.is_empty() {
            at(slots + 2)
        } else {
            Some(own)
        }
    }

    /// An empty name for anything that is no string, and `None` for what cannot be read.
    fn name_if_string(&self, word: u64) -> Option<String> {
        match word & 1 == 1 && self.type_of(word)? < self.layout.types.first_non_string {
            true => self.name(word),
            false => Some(String::new()),
        }
    }
}

impl Script {
    pub(super) fn read(heap: Heap<'_>, script: Object) -> Option<Self> {
        let name = heap.name_if_string(heap.field(script, heap.layout.script_name)?)?;
        // A new script's source is young, so a collection may be moving it just now.
        let mut lines = Self::read_lines(heap, script);
        for pause in PAUSES_MS.map(Duration::from_millis) {
            // Other questions are waiting, and a script that has itself moved will not come back.
            if lines.is_some() || heap.of_type(script, heap.layout.types.script).is_none() {
                break;
            }
            std::thread::sleep(pause);
            lines = Self::read_lines(heap, script);
        }
        Some(Self {
            name: match name.strip_prefix("file://") {
                Some(path) => percent_decode_str(path).decode_utf8_lossy().into(),
                None if name.is_empty() => "<anonymous>".into(),
                None => name,
            },
            first_line: heap
                .integer(script, heap.layout.script_name + AFTER_NAME)?
                .wrapping_add(1) as u32,
            lines: lines.flatten(),
        })
    }

    /// `None` if the source could not be read, and `Some(None)` if there is none or too much.
    fn read_lines(heap: Heap<'_>, script: Object) -> Option<Option<Vec<u32>>> {
        let source = heap.field(script, heap.layout.script_source)?;
        let is_text = heap.type_of(source)? < heap.layout.types.first_non_string;
        let (mut lines, mut offset, mut last) = (Vec::new(), 0u32, 0);
        let read = heap.characters(source, MOST_CHARACTERS, |unit| {
            offset = offset.saturating_add(1);
            if (last, unit) == (0x0d, 0x0a) {
                lines.pop();
            }
            lines.extend(
                (matches!(unit, 0x0a | 0x0d | 0x2028 | 0x2029) && lines.len() < MOST_LINES)
                    .then_some(offset),
            );
            last = unit;
        });
        let has_stayed = heap.field(script, heap.layout.script_source)? == source;
        let is_whole = lines.len() < MOST_LINES && u64::from(offset) < MOST_CHARACTERS;
        (has_stayed && is_text == read.is_some()).then(|| (is_text && is_whole).then_some(lines))
    }

    pub(super) fn size(&self) -> usize {
        self.name.len() + 4 * self.lines.as_ref().map_or(0, Vec::len)
    }

    fn line_at(&self, offset: u32) -> Option<u32> {
        let before = self
            .lines
            .as_ref()?
            .partition_point(|&start| start <= offset);
        Some(self.first_line.wrapping_add(before as u32))
    }
}

impl Function {
    pub(super) fn read(
        heap: Heap<'_>,
        shared: Object,
        script: Option<Arc<Script>>,
    ) -> Option<Self> {
        let name = heap.function_name(shared)?;
        Some(Self {
            name: if name.is_empty() && script.is_some() {
                "(anonymous)".into()
            } else {
                name
            },
            script,
            positions: OnceLock::new(),
            frames: Mutex::default(),
        })
    }

    /// Reads the positions of its bytecode, unless it has. Returns how much memory they take.
    pub(super) fn read_positions(
        &self,
        heap: Heap<'_>,
        shared: Object,
        marks: Marks,
    ) -> Option<usize> {
        let table = || heap.field(heap.bytecode_of(shared)?, heap.layout.bytecode_positions);
        let first = self.positions.get().is_none().then(table)??;
        let positions = Positions::decode(&heap.bytes(first, CONTENTS)?, heap.layout.major);
        let (size, has_stayed) = (
            positions.size(),
            table()? == first && heap.marks(shared)? == marks,
        );
        has_stayed
            .then(|| self.positions.set(positions).ok())?
            .map(|()| size)
    }

    pub(super) fn position_at(&self, bytecode_offset: i64) -> Option<Position> {
        self.positions.get()?.at(bytecode_offset)
    }

    pub(super) fn frame(&self, position: Option<Position>) -> Arc<Frame> {
        let line = || self.script.as_ref()?.line_at(position?.offset()?);
        let make = |&line: &u32| Frame {
            name: self.name.clone(),
            file: self
                .script
                .as_ref()
                .map(|it| it.name.clone())
                .unwrap_or_default(),
            line,
            ..Frame::default()
        };
        let mut frames = lock(&self.frames);
        frames
            .entry(line().unwrap_or(0))
            .or_insert_with_key(|line| make(line).into())
            .clone()
    }
}
