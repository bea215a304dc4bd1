//! Reads the Python frames of threads that stay blocked until the recording ends, and so never run
//! a BPF hook. A blocked thread is not midway through linking or unlinking a frame, so BPF's checks
//! for that are not needed here.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use rootward_kernel::python_abi::{
    PYTHON_NAME_LIMIT, PYTHON_OWNED_BY_C, PYTHON_TABLE_LIMIT, PythonLayout,
};
use rootward_symbols::Frame;
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::{self, Code};

/// The most threads and frames that are read of one process, and the most bytes of their
/// names and tables.
const LINK_LIMIT: usize = 1 << 18;
const BYTE_LIMIT: u64 = 64 << 20;

/// The Python frames of each call of the evaluation function, leaf first, keyed by an address in
/// that call's C stack frame. They are unreliable for a thread that ran during the read.
pub(super) type Runs = BTreeMap<u64, Option<Vec<Frame>>>;

pub(super) fn read(memory: &File, layout: &PythonLayout, load_bias: u64) -> Runs {
    let mut reader = Reader {
        memory,
        layout,
        codes: FxHashMap::default(),
        visited: FxHashSet::default(),
        bytes_left: BYTE_LIMIT,
        runs: Runs::new(),
    };
    let runtime = load_bias.wrapping_add(layout.runtime);
    let mut interpreter = reader.follow(runtime, layout.runtime_interpreters);
    while let Some(at) = interpreter {
        let mut thread = reader.follow(at, layout.interpreter_threads);
        while let Some(at) = thread {
            reader.add_thread(at);
            thread = reader.follow(at, layout.thread_next);
        }
        interpreter = reader.follow(at, layout.interpreter_next);
    }
    reader.runs
}

struct Reader<'a> {
    memory: &'a File,
    layout: &'a PythonLayout,
    codes: FxHashMap<u64, Option<Rc<Code>>>,
    visited: FxHashSet<u64>,
    bytes_left: u64,
    runs: Runs,
}

impl Reader<'_> {
    fn word(&self, object: u64, field: u32) -> Option<u64> {
        let (mut word, address) = ([0; 8], object.wrapping_add(field.into()));
        self.memory.read_exact_at(&mut word, address).ok()?;
        Some(u64::from_ne_bytes(word))
    }

    /// Follows a pointer of a linked list. The list may change during the read and seem to loop, so
    /// an address that was already visited ends it.
    fn follow(&mut self, object: u64, field: u32) -> Option<u64> {
        let next = self.word(object, field).filter(|&next| next != 0)?;
        (self.visited.len() < LINK_LIMIT && self.visited.insert(next)).then_some(next)
    }

    fn add_thread(&mut self, thread: u64) -> Option<()> {
        let layout = self.layout;
        let mut cframe = match layout.thread_cframe {
            0 => 0,
            field => self.word(thread, field)?,
        };
        let mut next = match layout.thread_frame {
            0 => self.follow(cframe, layout.cframe_frame),
            field => self.follow(thread, field),
        };
        let mut run = Some(Vec::new());
        while let Some(frame) = next {
            next = self.follow(frame, layout.frame_previous);
            let marks_call = layout.frame_owner != 0
                && self.word(frame, layout.frame_owner)? as u8 >= PYTHON_OWNED_BY_C;
            if !marks_call {
                let shown = self.frame(frame);
                run = run.zip(shown).map(|(mut run, shown)| {
                    run.extend(shown);
                    run
                });
            }
            let outer = self.word(cframe, layout.cframe_previous);
            let ends_run = match layout.minor {
                10 => !self.is_only_linked(thread, frame)?,
                11 => self.word(outer?, layout.cframe_frame)? == next.unwrap_or(0),
                _ => marks_call,
            };
            if ends_run {
                let anchor = if cframe == 0 { frame } else { cframe };
                self.runs.insert(anchor, run.replace(Vec::new()));
                cframe = outer.unwrap_or(0);
            }
        }
        Some(())
    }

    /// Whether this 3.10 frame is a suspended generator's, linked into the stack by CPython's
    /// _gen_throw() without a call of the evaluation function.
    fn is_only_linked(&self, thread: u64, frame: u64) -> Option<bool> {
        Some(
            self.word(frame, self.layout.frame_depth)? as i32 > 0
                && self.word(frame, self.layout.frame_state)? as u8 == 0
                && self.word(thread, self.layout.thread_tracing)? as u32 == 0,
        )
    }

    fn frame(&mut self, frame: u64) -> Option<Option<Frame>> {
        let layout = self.layout;
        let code = self.word(frame, layout.frame_code)? & !3;
        let instruction = self.word(frame, layout.frame_instruction)?;
        let copy = match layout.frame_copy {
            0 => 0,
            field => self.word(frame, field)? as u32,
        };
        let bytecode = match copy {
            0 => code.wrapping_add(layout.code_bytecode.into()),
            _ => {
                let copies = self.word(code, layout.code_copies)?;
                self.word(copies.wrapping_add(8 * u64::from(copy)), 8)?
            }
        };
        let offset = match layout.minor {
            10 => 2 * i64::from(instruction as i32),
            _ => instruction.wrapping_sub(bytecode) as i64,
        };
        if !self.codes.contains_key(&code) {
            let read = self.code(code).map(Rc::new);
            self.codes.insert(code, read);
        }
        let shown = self.codes[&code].as_ref()?.frame_at(offset);
        let size = shown.as_ref().map_or(0, |it| it.name.len() + it.file.len());
        self.bytes_left = self.bytes_left.checked_sub(size as u64)?;
        Some(shown)
    }

    fn code(&mut self, code: u64) -> Option<Code> {
        let layout = self.layout;
        let table = self.word(code, layout.code_lines)?;
        let size = self.word(table, layout.bytes_size)?.min(PYTHON_TABLE_LIMIT);
        Some(Code::new(
            self.string(self.word(code, layout.code_name)?)?,
            self.string(self.word(code, layout.code_file)?)?,
            self.word(code, layout.code_first_line)? as u32,
            &self.bytes(table.wrapping_add(layout.bytes_data.into()), size)?,
            layout.minor,
        ))
    }

    fn string(&mut self, string: u64) -> Option<String> {
        let layout = self.layout;
        let flags = self.word(string, layout.string_state)? >> layout.string_kind_bit;
        let (width, is_compact, is_ascii) = (flags & 7, flags & 8 != 0, flags & 16 != 0);
        let characters = match (is_compact, is_ascii) {
            (true, true) => string.wrapping_add(layout.string_ascii.into()),
            (true, false) => string.wrapping_add(layout.string_compact.into()),
            (false, _) => self.word(string, layout.string_compact)?,
        };
        let size = self
            .word(string, layout.string_length)?
            .checked_mul(width)?;
        let bytes = self.bytes(characters, size.min(PYTHON_NAME_LIMIT))?;
        Some(code::string(&bytes, width))
    }

    fn bytes(&mut self, address: u64, size: u64) -> Option<Vec<u8>> {
        self.bytes_left = self.bytes_left.checked_sub(size)?;
        let mut bytes = vec![0; size as usize];
        self.memory.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }
}
