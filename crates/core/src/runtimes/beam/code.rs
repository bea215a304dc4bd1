//! Finds a function and its module from an address in their code. The emulator's own table of
//! modules has no symbol, but each function starts with its name, and each module with a list of
//! its functions: see `ErtsCodeInfo` and `BeamCodeHeader`.

use std::collections::BTreeMap;
use std::sync::Arc;

use rootward_unwind::state::BLOCK_SIZE;
use rustc_hash::FxHashSet;

use super::abi::BeamQuestion;
use super::frames::{frame_sizes, stubs_start};
use super::terms::is_atom;
use crate::runtimes::memory::Memory;

/// The most bytes of a module's code. The largest in OTP have 3 MB.
const MODULE_LIMIT: u64 = 32 << 20;
/// Where an `ErtsCodeInfo` has the module's name, and where the code after it starts.
const NAMES: u64 = 16;
const INFO_SIZE: u64 = 40;
/// The word of a header that points to the table of lines, and the most words before its list.
const LINE_TABLE: u64 = 9;
const HEADER_WORDS: u64 = 32;
const MOST_LINES: u64 = 1 << 20;
/// The most bytes that are kept of one process's code.
const CACHE_LIMIT: usize = 16 << 20;

/// The modules and the functions that were read lately, by their starts.
#[derive(Default)]
pub(super) struct Code {
    modules: BTreeMap<u64, Arc<Module>>,
    functions: BTreeMap<u64, Arc<Function>>,
    /// The pages in which a search has found no function, each with the atom before it.
    searched: FxHashSet<[u64; 4]>,
    size: usize,
}

struct Module {
    /// The address of its list, which has each function's start and then the last one's end.
    list: u64,
    starts: Vec<u64>,
    line_table: Option<u64>,
}

pub(super) struct Function {
    end: u64,
    /// In a module's last function, where the code that all of them share starts.
    stubs: Option<u64>,
    /// The atoms of its module and itself, and its arity.
    pub(super) names: [u64; 3],
    frame_sizes: Vec<(u64, u32)>,
    /// Where each line's code starts, with its file's index in the top byte and its number.
    lines: Vec<(u64, u32)>,
    /// The address of its module's list of files.
    files: u64,
}

/// The words before an address with their addresses, from the last down, while they can be read.
fn words_before(memory: &Memory, end: u64) -> impl Iterator<Item = (u64, u64)> {
    let (end, size) = (end & !7, BLOCK_SIZE as u64);
    let pages = (end.saturating_sub(MODULE_LIMIT) / size..end.div_ceil(size)).rev();
    let pages = pages.map_while(move |page| {
        let words = memory.read::<[u64; BLOCK_SIZE / 8]>(page * size)?;
        let words = words.into_iter().enumerate().rev();
        Some(words.map(move |(index, word)| (page * size + 8 * index as u64, word)))
    });
    pages.flatten().filter(move |it| it.0 < end)
}

impl Code {
    /// The function that was asked about, which is `None` in the emulator's shared code. The outer
    /// `None` means that it has gone.
    pub(super) fn function(
        &mut self,
        memory: &Memory,
        address: u64,
        asked: &BeamQuestion,
    ) -> Option<Option<Arc<Function>>> {
        if self.size > CACHE_LIMIT {
            *self = Self::default();
        }
        let is_same =
            asked.atom == 0 || memory.read(asked.atom.wrapping_sub(8)) == Some(asked.names);
        memory.read::<u8>(address).filter(|_| is_same)?;
        let Some((module, index)) = self.module(memory, address, asked) else {
            return Some(None);
        };
        let (start, end) = (module.starts[index], module.starts[index + 1]);
        let names = memory.read(start + NAMES)?;
        let known = self.functions.get(&start);
        if known.is_none_or(|it| (it.names, it.end) != (names, end)) {
            let function = Function::read(memory, &module, index)?;
            self.size += function.size();
            self.functions.insert(start, function.into());
        }
        let is_own = |it: &&Arc<Function>| it.stubs.is_none_or(|stubs| address < stubs);
        Some(self.functions.get(&start).filter(is_own).cloned())
    }

    /// A module, and the index of its function at an address.
    fn module(
        &mut self,
        memory: &Memory,
        address: u64,
        asked: &BeamQuestion,
    ) -> Option<(Arc<Module>, usize)> {
        let holding = |module: &Arc<Module>| {
            let index = module
                .starts
                .partition_point(|&it| it <= address)
                .checked_sub(1)?;
            let bounds = *module.starts[index..].first_chunk::<2>()?;
            let is_there = memory.read(module.list + 8 * index as u64) == Some(bounds);
            is_there.then(|| (module.clone(), index))
        };
        let known = self.modules.range(..=address).next_back();
        known.and_then(|it| holding(it.1)).or_else(|| {
            let place = [
                address / BLOCK_SIZE as u64,
                asked.atom,
                asked.names[0],
                asked.names[1],
            ];
            (!self.searched.contains(&place)).then_some(())?;
            let found = Module::before(memory, address)
                .map(Arc::new)
                .and_then(|module| {
                    self.size += size_of_val(&module.starts[..]);
                    self.modules.insert(module.list, module.clone());
                    holding(&module)
                });
            if found.is_none() {
                self.size += size_of_val(&place);
                self.searched.insert(place);
            }
            found
        })
    }
}

impl Module {
    /// The one that has the last function before an address.
    fn before(memory: &Memory, address: u64) -> Option<Self> {
        let mut before = words_before(memory, address);
        let start = before.find_map(|(at, word)| {
            let [other, _, name, arity] =
                memory.read::<[u64; 4]>(is_atom(word).then(|| at - 8)?)?;
            (!is_atom(other) && is_atom(name) && arity < 256).then(|| at.checked_sub(NAMES))?
        })?;
        let (slot, _) = before.find(|it| it.1 == start)?;
        let mut later = start;
        let earlier =
            before.take_while(|&(_, it)| it > slot && it < std::mem::replace(&mut later, it));
        let list = slot - 8 * earlier.count() as u64;
        // Headers grow from release to release, but start with the count of functions.
        (LINE_TABLE + 1..HEADER_WORDS).find_map(|words| {
            let header = list.checked_sub(8 * words)?;
            let count = memory
                .read::<u64>(header)
                .filter(|it| (1..MOST_LINES).contains(it))?;
            let bytes = memory.bytes(list, 8 * (count + 2))?;
            let mut starts =
                Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
            let is_code = |word: u64| word.wrapping_sub(list) < MODULE_LIMIT;
            let is_list = !is_code(starts.pop()?)
                && starts.is_sorted()
                && starts.iter().copied().all(is_code);
            is_list.then(|| Self {
                list,
                starts,
                line_table: memory.read(header + 8 * LINE_TABLE),
            })
        })
    }
}

impl Function {
    fn read(memory: &Memory, module: &Module, index: usize) -> Option<Self> {
        let (start, end, table) = (
            module.starts[index],
            module.starts[index + 1],
            module.line_table,
        );
        let code = memory.bytes(start + INFO_SIZE, end.checked_sub(start + INFO_SIZE)?)?;
        let is_last = index + 2 == module.starts.len();
        Some(Self {
            end,
            stubs: is_last
                .then(|| stubs_start(start + INFO_SIZE, &code))
                .flatten(),
            names: memory.read(start + NAMES)?,
            frame_sizes: frame_sizes(start + INFO_SIZE, &code),
            lines: table
                .and_then(|it| lines(memory, it, index as u64))
                .unwrap_or_default(),
            files: table.and_then(|it| memory.read(it)).unwrap_or(0),
        })
    }

    fn size(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.lines[..]) + size_of_val(&self.frame_sizes[..])
    }

    /// How many words its frame has when it gets to an instruction.
    pub(super) fn frame_size(&self, address: u64) -> u32 {
        last_at(&self.frame_sizes, address)
    }

    /// The address of the term that names its file at an instruction, and its line or 0.
    ///
    /// Only calls and operations that can fail have lines. So any instruction but a call has one only
    /// if it lies between two of those on the same line.
    pub(super) fn source(&self, address: u64, is_call: bool) -> (u64, u32) {
        let place = last_at(&self.lines, address);
        let next = self
            .lines
            .get(self.lines.partition_point(|it| it.0 <= address));
        let is_sure = is_call || next.is_some_and(|it| it.1 == place);
        let file = self.files.wrapping_add(8 * u64::from(place >> 24));
        (file, if is_sure { place & 0xff_ffff } else { 0 })
    }
}

fn last_at(changes: &[(u64, u32)], address: u64) -> u32 {
    let before = &changes[..changes.partition_point(|it| it.0 <= address)];
    before.last().map_or(0, |it| it.1)
}

/// Reads a function's part of a `BeamCodeLineTab`.
fn lines(memory: &Memory, table: u64, index: u64) -> Option<Vec<(u64, u32)>> {
    let [_, width, places, first] = memory.read::<[u64; 4]>(table)?;
    let [start, end] = memory.read::<[u64; 2]>(table.wrapping_add(24 + 8 * index))?;
    let width = Some(u64::from(width as u32)).filter(|it| [2, 4].contains(it))?;
    let count = Some(end.checked_sub(start)? / 8).filter(|&it| it < MOST_LINES)?;
    let skipped = start.checked_sub(first)? / 8;
    let places = memory.bytes(places.wrapping_add(skipped * width), count * width)?;
    let places = places
        .chunks(width as usize)
        .map(|bytes| (bytes.iter().rev()).fold(0, |high, &byte| high << 8 | u32::from(byte)));
    let starts = memory.bytes(start, 8 * count)?;
    let starts = starts.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    Some(starts.zip(places).collect())
}
