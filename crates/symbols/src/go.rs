//! Functions, inlined calls and lines from Go's pclntab, which stripping leaves in place.
//!
//! The layouts are those of `moduledata`, `_func` and `inlinedCall` in Go's runtime, from 1.18 on.

use std::ops::Range;

use gimli::Reader;
use object::{LittleEndian as LE, elf};
use rootward_elf::{ElfAddress, ElfFile, FileOffset, Section};

use crate::Frame;
use crate::limits::{SECTION_LIMIT, c_string, read_section};

/// The indexes of words in `moduledata`. A slice takes three: address, length and capacity.
mod word {
    pub const NAMES: usize = 1;
    pub const UNIT_FILES: usize = 4;
    pub const FILES: usize = 7;
    pub const VALUES: usize = 10;
    pub const FUNCTIONS: usize = 13;
    pub const INDEX_LENGTH: usize = 17;
    pub const TEXT: usize = 22;
    /// `gofunc` is one of these. It moves between releases that share one magic number.
    pub const FUNCTION_DATA: std::ops::Range<usize> = 38..48;
}

/// The offsets of fields in `_func`.
mod field {
    pub const NAME: usize = 4;
    pub const FILE_TABLE: usize = 20;
    pub const LINE_TABLE: usize = 24;
    pub const TABLE_COUNT: usize = 28;
    pub const UNIT: usize = 32;
}

const INLINE_INDEX_TABLE: usize = 2;
const INLINE_TREE_DATA: usize = 3;
const INLINE_LIMIT: usize = 256;
/// The most steps that the tables may take for one address.
const STEP_LIMIT: usize = 4 << 20;

/// What differs between Go 1.18 and Go 1.20.
#[derive(Clone, Copy)]
struct Layout {
    function_size: usize,
    call_size: usize,
    /// The offset of an inlined call's name. The address of its call site follows.
    call_name: usize,
    instruction_size: u64,
}

pub(crate) struct GoTable {
    layout: Layout,
    text: u64,
    names: Vec<u8>,
    unit_files: Vec<u8>,
    files: Vec<u8>,
    values: Vec<u8>,
    /// Pairs of an entry and an offset in this same table, sorted by entry; then the `_func`s.
    functions: Vec<u8>,
    count: usize,
    /// Holds the trees of inlined calls.
    function_data: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Function<'a> {
    entry: u64,
    size: u64,
    record: &'a [u8],
}

impl GoTable {
    /// Starts from `moduledata`, since an external linker may leave pclntab without a section.
    pub fn read(file: &ElfFile) -> Option<Self> {
        let section = file.section(".go.module").or(file.section(".noptrdata"))?;
        let words = relocated_words(file, section)?;
        let (module, layout) = (words.windows(word::FUNCTION_DATA.end))
            .filter(|w| (64..=128).contains(&w[word::NAMES].wrapping_sub(w[0])))
            .filter(|w| w[word::NAMES + 1] == w[word::NAMES + 2])
            .take(1000)
            .find_map(|w| Some((w, layout(&read_at(file, w[0], 8)?)?)))?;
        let slice =
            |at: usize, size: u64| read_at(file, module[at], module[at + 1].checked_mul(size)?);
        let functions = slice(word::FUNCTIONS, 1)?;
        let mut table = Self {
            layout,
            text: module[word::TEXT],
            names: slice(word::NAMES, 1)?,
            // Some releases give this slice's length in bytes, so it is taken from the next one's start.
            unit_files: read_at(
                file,
                module[word::UNIT_FILES],
                module[word::FILES].checked_sub(module[word::UNIT_FILES])?,
            )?,
            files: slice(word::FILES, 1)?,
            values: slice(word::VALUES, 1)?,
            count: (module[word::INDEX_LENGTH] as usize).min(functions.len() / 8),
            functions,
            function_data: Vec::new(),
        };
        let mut candidates = module[word::FUNCTION_DATA].iter();
        let base = candidates.find(|&&base| table.has_trees_at(file, base));
        table.function_data = base
            .and_then(|&at| rest_of_section(file, at))
            .unwrap_or_default();
        Some(table)
    }

    /// The frames at `address`, innermost first.
    pub fn frames(&self, address: u64) -> Option<Vec<Frame>> {
        let offset = address.checked_sub(self.text)?;
        let function = self.function_at(offset)?;
        let own_name = self.name(u32_at(function.record, field::NAME)?)?;
        let mut at = offset.checked_sub(function.entry)?;
        let mut frames = Vec::new();
        let mut steps = 0..STEP_LIMIT;
        while frames.len() < INLINE_LIMIT {
            let mut value = |table: Option<usize>| self.value(table?, at, &mut steps);
            // The line table ends with the function, so padding gets no name.
            let line = value(u32_at(function.record, field::LINE_TABLE))?;
            let file = value(u32_at(function.record, field::FILE_TABLE));
            let file = file.and_then(|file| self.file(function, file));
            let call = value(self.inline_table(function));
            let call = call.map(|call| self.call(function, call));
            if call == Some(None) {
                // Without the tree, the position would be that of a function we cannot name.
                return Some(vec![frame(own_name, None, 0)]);
            }
            let Some((name, site)) = call.flatten() else {
                frames.push(frame(own_name, file, line));
                return Some(frames);
            };
            frames.push(frame(name, file, line));
            at = site;
        }
        None
    }

    /// Every function's address and name.
    pub fn functions(&self) -> impl Iterator<Item = (u64, String)> {
        (0..self.count).filter_map(|index| {
            let function = self.function(index)?;
            let name = self.name(u32_at(function.record, field::NAME)?)?;
            let name = String::from_utf8_lossy(name).into_owned();
            Some((self.text.wrapping_add(function.entry), name))
        })
    }

    /// Whether some call of the function of this name was inlined.
    pub fn inlines(&self, name: &str) -> bool {
        let mut steps = 0..16 * STEP_LIMIT;
        let mut functions = (0..self.count).filter_map(|index| self.function(index));
        functions.any(|function| {
            let calls = self.inline_table(function).into_iter();
            let calls = calls.flat_map(|table| self.runs(table)).zip(&mut steps);
            let mut calls = calls.filter_map(|((call, _), _)| self.call(function, call?));
            calls.any(|(callee, _)| callee == name.as_bytes())
        })
    }

    /// The addresses of the function that holds one.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        let function = self.function_at(address.checked_sub(self.text)?)?;
        let start = self.text.checked_add(function.entry)?;
        Some(start..start.checked_add(function.size)?)
    }

    fn function_at(&self, offset: u64) -> Option<Function<'_>> {
        let index = &self.functions.as_chunks::<8>().0[..self.count];
        let after =
            index.partition_point(|pair| u32_at(pair, 0).is_some_and(|e| e as u64 <= offset));
        self.function(after.checked_sub(1)?)
    }

    fn function(&self, index: usize) -> Option<Function<'_>> {
        // The last pair only marks where the text ends.
        let pairs = self.functions[..self.count * 8].get(index * 8..)?;
        let entry = u32_at(pairs, 0)? as u64;
        Some(Function {
            entry,
            size: (u32_at(pairs, 8)? as u64).checked_sub(entry)?,
            record: self.functions.get(u32_at(pairs, 4)?..)?,
        })
    }

    /// A name's offset must be the start of a string.
    fn name(&self, offset: usize) -> Option<&[u8]> {
        let is_start = offset == 0 || *self.names.get(offset - 1)? == 0;
        c_string(&self.names, offset).filter(|name| is_start && !name.is_empty())
    }

    fn file(&self, function: Function<'_>, index: usize) -> Option<&[u8]> {
        let index = u32_at(function.record, field::UNIT)? + index;
        c_string(&self.files, u32_at(&self.unit_files, index * 4)?)
    }

    fn inline_table(&self, function: Function<'_>) -> Option<usize> {
        let count = u32_at(function.record, field::TABLE_COUNT)?;
        u32_at(
            function.record,
            self.layout.function_size + INLINE_INDEX_TABLE * 4,
        )
        .filter(|_| INLINE_INDEX_TABLE < count)
    }

    /// The offset of a function's tree of inlined calls in `function_data`.
    fn tree(&self, function: Function<'_>) -> Option<usize> {
        let tables = u32_at(function.record, field::TABLE_COUNT)?;
        let count = usize::from(*function.record.get(self.layout.function_size - 1)?);
        u32_at(
            function.record,
            self.layout.function_size + (tables + INLINE_TREE_DATA) * 4,
        )
        .filter(|&offset| INLINE_TREE_DATA < count && offset != u32::MAX as usize)
    }

    /// The callee's name and the call site, relative to the function's entry.
    fn call(&self, function: Function<'_>, index: usize) -> Option<(&[u8], u64)> {
        let start = self.tree(function)? + index * self.layout.call_size;
        self.decode_call(function, self.function_data.get(start..)?)
    }

    fn decode_call(&self, function: Function<'_>, call: &[u8]) -> Option<(&[u8], u64)> {
        let name = self.name(u32_at(call, self.layout.call_name)?)?;
        let site = u32_at(call, self.layout.call_name + 4)? as u64;
        (site < function.size).then_some((name, site))
    }

    /// Whether the first calls of many trees make sense, if `base` is `gofunc`.
    fn has_trees_at(&self, file: &ElfFile, base: u64) -> bool {
        let functions = (0..self.count).filter_map(|index| self.function(index));
        let trees = functions.filter_map(|function| Some((function, self.tree(function)?)));
        trees.take(32).all(|(function, tree)| {
            let call = read_at(
                file,
                base.wrapping_add(tree as u64),
                self.layout.call_size as u64,
            );
            call.is_some_and(|call| {
                u32_at(&call, self.layout.call_name) != Some(0)
                    && self.decode_call(function, &call).is_some()
            })
        })
    }

    fn value(&self, table: usize, at: u64, steps: &mut impl Iterator) -> Option<usize> {
        let mut runs = self.runs(table).zip(steps).map(|(run, _)| run);
        runs.find(|&(_, end)| end > at)?.0
    }

    /// A table's values, each with where it ends. It holds pairs of a change in value, zigzag coded,
    /// and the distance that it holds for.
    fn runs(&self, table: usize) -> impl Iterator<Item = (Option<usize>, u64)> {
        let bytes = self.values.get(table..).filter(|_| table != 0);
        let mut reader = gimli::EndianSlice::new(bytes.unwrap_or_default(), gimli::LittleEndian);
        let (mut value, mut end) = (-1_i32, 0_u64);
        std::iter::from_fn(move || {
            let change = (reader.read_uleb128_u32().ok()).filter(|&c| c != 0 || end == 0)?;
            value = value.wrapping_add(((change >> 1) ^ (change & 1).wrapping_neg()).cast_signed());
            let length = u64::from(reader.read_uleb128_u32().ok()?);
            end = end.saturating_add(length * self.layout.instruction_size);
            Some((value.try_into().ok(), end))
        })
    }
}

fn frame(name: &[u8], file: Option<&[u8]>, line: usize) -> Frame {
    let name = String::from_utf8_lossy(name).into_owned();
    Frame {
        system_name: name.clone(),
        name,
        file: String::from_utf8_lossy(file.unwrap_or_default()).into_owned(),
        line: line as u32,
    }
}

fn layout(header: &[u8]) -> Option<Layout> {
    let &[version, 0xff, 0xff, 0xff, 0, 0, instruction_size, 8] = header else {
        return None;
    };
    let (function_size, call_size, call_name) = match version {
        0xf0 => (40, 20, 12),
        0xf1 => (44, 16, 4),
        _ => return None,
    };
    Some(Layout {
        function_size,
        call_size,
        call_name,
        instruction_size: instruction_size.into(),
    })
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
}

fn read_at(file: &ElfFile, address: u64, size: u64) -> Option<Vec<u8>> {
    let offset = file.offset_of(ElfAddress(address))?;
    file.source().read(offset, size, SECTION_LIMIT).ok()
}

fn rest_of_section(file: &ElfFile, address: u64) -> Option<Vec<u8>> {
    let loaded = file.sections().iter().filter(|s| s.address.0 != 0);
    loaded
        .filter(|s| s.kind != elf::SHT_NOBITS.0)
        .find_map(|section| {
            let within = address
                .checked_sub(section.address.0)
                .filter(|&w| w < section.size)?;
            let offset = FileOffset(section.offset.0.checked_add(within)?);
            Some(
                file.source()
                    .read(offset, section.size - within, SECTION_LIMIT)
                    .ok(),
            )
        })?
}

/// In a position-independent file, a pointer's value may be in its relocation alone.
fn relocated_words(file: &ElfFile, section: &Section) -> Option<Vec<u64>> {
    let bytes = read_section(file, section).ok()?;
    let mut words: Vec<_> = bytes
        .as_chunks()
        .0
        .iter()
        .map(|w| u64::from_le_bytes(*w))
        .collect();
    let table = file.section(".rela.dyn").or(file.section(".rela"));
    let table = table.and_then(|table| read_section(file, table).ok());
    let table = table.unwrap_or_default();
    for relocation in object::slice_from_all_bytes::<elf::Rela64<LE>>(&table).unwrap_or_default() {
        let within = relocation.r_offset.get(LE).wrapping_sub(section.address.0);
        if let Some(word) = words.get_mut((within / 8) as usize) {
            *word = relocation.r_addend.get(LE).cast_unsigned();
        }
    }
    Some(words)
}
