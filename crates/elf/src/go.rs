//! Go's pclntab: each function's name, frame sizes, lines and inlined calls. Stripping leaves it.
//!
//! The layouts are those of `moduledata`, `_func` and `inlinedCall` in Go's `runtime` package, from
//! 1.18 on.

use gimli::Reader;
use object::{LittleEndian as LE, elf};

use crate::{ElfAddress, ElfFile, FileOffset, Section, c_string};

/// The most that is read of each part of the table, and of any one name.
const PART_LIMIT: u64 = 2 << 30;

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
    pub const RECOVERY: usize = 12;
    pub const FRAME_SIZE_TABLE: usize = 16;
    pub const FILE_TABLE: usize = 20;
    pub const LINE_TABLE: usize = 24;
    pub const TABLE_COUNT: usize = 28;
    pub const UNIT: usize = 32;
}

const INLINE_INDEX_TABLE: usize = 2;
const INLINE_TREE_DATA: usize = 3;
/// `flag` is this many bytes before the end of `_func`, and `nfuncdata` is its last byte.
const FLAGS_FROM_END: usize = 3;

/// What differs between Go 1.18 and Go 1.20.
#[derive(Clone, Copy)]
struct Layout {
    function_size: usize,
    call_size: usize,
    /// The offset of an inlined call's name. The address of its call site follows.
    call_name: usize,
    instruction_size: u64,
}

/// A program's table of Go functions.
pub struct Pclntab {
    layout: Layout,
    text: u64,
    names: Vec<u8>,
    unit_files: Vec<u8>,
    files: Vec<u8>,
    values: Vec<u8>,
    /// Pairs of an entry and an offset in this same table, sorted by entry; then the `_func`s.
    functions: Vec<u8>,
    count: usize,
    /// The addresses at which the trees of inlined calls may start.
    tree_bases: Vec<u64>,
    /// Those trees, once they have been read.
    function_data: Vec<u8>,
}

/// One function's entry in the table.
#[derive(Clone, Copy)]
pub struct Function<'a> {
    table: &'a Pclntab,
    record: &'a [u8],
    /// Where its code starts.
    pub address: u64,
    /// Its size in bytes, with the padding that follows it.
    pub size: u64,
}

/// A value, and the offset in its function at which it stops holding.
pub type Run = (i32, u64);

impl Pclntab {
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
        Some(Self {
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
            tree_bases: module[word::FUNCTION_DATA].into(),
            function_data: Vec::new(),
        })
    }

    /// Also reads the trees of inlined calls, which only naming needs.
    pub fn with_inlined_calls(mut self, file: &ElfFile) -> Self {
        let mut bases = self.tree_bases.iter().copied();
        let base = bases.find(|&base| self.has_trees_at(file, base));
        self.function_data = base
            .and_then(|at| rest_of_section(file, at))
            .unwrap_or_default();
        self
    }

    /// Feeds a hash with all that the functions' addresses, names and frame sizes come from.
    pub fn feed_hash(&self, feed: &mut impl FnMut(&[u8])) {
        let numbers = [self.text, self.count as u64].map(u64::to_le_bytes);
        for part in [
            numbers.as_flattened(),
            &self.names,
            &self.values,
            &self.functions,
        ] {
            feed(part);
        }
    }

    /// Every function with its index, in order of address.
    pub fn functions(&self) -> impl Iterator<Item = (usize, Function<'_>)> {
        (0..self.count).filter_map(|index| Some((index, self.function(index)?)))
    }

    /// The function that holds an address.
    pub fn function_at(&self, address: u64) -> Option<Function<'_>> {
        let offset = address.checked_sub(self.text)?;
        let index = &self.functions.as_chunks::<8>().0[..self.count];
        let after =
            index.partition_point(|pair| u32_at(pair, 0).is_some_and(|e| e as u64 <= offset));
        self.function(after.checked_sub(1)?)
    }

    /// The function with this index.
    pub fn function(&self, index: usize) -> Option<Function<'_>> {
        // The last pair only marks where the text ends.
        let pairs = self.functions[..self.count * 8].get(index * 8..)?;
        let entry = u32_at(pairs, 0)? as u64;
        Some(Function {
            table: self,
            record: self.functions.get(u32_at(pairs, 4)?..)?,
            address: self.text.checked_add(entry)?,
            size: (u32_at(pairs, 8)? as u64).checked_sub(entry)?,
        })
    }

    /// A name's offset must be the start of a string.
    fn name(&self, offset: usize) -> Option<&[u8]> {
        let is_start = offset == 0 || *self.names.get(offset - 1)? == 0;
        c_string(&self.names, offset).filter(|name| is_start && !name.is_empty())
    }

    /// Whether the first calls of many trees make sense, if `base` is `gofunc`.
    fn has_trees_at(&self, file: &ElfFile, base: u64) -> bool {
        let trees = self
            .functions()
            .filter_map(|(_, it)| Some((it, it.tree()?)));
        trees.take(32).all(|(function, tree)| {
            let call = read_at(
                file,
                base.wrapping_add(tree as u64),
                self.layout.call_size as u64,
            );
            call.is_some_and(|call| {
                u32_at(&call, self.layout.call_name) != Some(0)
                    && function.decode_call(&call).is_some()
            })
        })
    }

    /// A table holds pairs of a zigzag-coded change in value and the distance that it holds for, as
    /// Go's `runtime.step` reads them.
    fn runs(&self, table: Option<usize>) -> impl Iterator<Item = Run> {
        let bytes = table
            .filter(|&at| at != 0)
            .and_then(|at| self.values.get(at..));
        let mut reader = gimli::EndianSlice::new(bytes.unwrap_or_default(), gimli::LittleEndian);
        let (mut value, mut end) = (-1_i32, 0_u64);
        std::iter::from_fn(move || {
            let change = (reader.read_uleb128_u32().ok()).filter(|&c| c != 0 || end == 0)?;
            value = value.wrapping_add(((change >> 1) ^ (change & 1).wrapping_neg()).cast_signed());
            let length = u64::from(reader.read_uleb128_u32().ok()?);
            end = end.saturating_add(length * self.layout.instruction_size);
            Some((value, end))
        })
        .fuse()
    }
}

impl<'a> Function<'a> {
    /// Its name, such as `main.(*Server).handle`.
    pub fn name(self) -> Option<&'a [u8]> {
        self.table.name(u32_at(self.record, field::NAME)?)
    }

    /// Whether its name is this one. Unlike [`name`](Self::name), it reads no further than that.
    pub fn is_named(self, name: &str) -> bool {
        let own = u32_at(self.record, field::NAME).and_then(|at| self.table.names.get(at..));
        let rest = own.and_then(|own| own.strip_prefix(name.as_bytes()));
        rest.is_some_and(|rest| rest.first() == Some(&0))
    }

    /// Whether Go's own tracebacks end at it: `FuncFlagTopFrame`.
    pub fn is_outermost(self) -> bool {
        self.flags() & 1 != 0
    }

    /// Whether it may switch stacks: `FuncFlagSPWrite`.
    pub fn writes_stack_pointer(self) -> bool {
        self.flags() & 2 != 0
    }

    /// Whether it was written in assembly: `FuncFlagAsm`.
    pub fn is_assembly(self) -> bool {
        self.flags() & 4 != 0
    }

    /// Whether an offset is in the call of `deferreturn` at which it goes on after a recovery.
    pub fn recovers_at(self, offset: u64) -> bool {
        // A call takes five bytes where instructions vary in length.
        let size = match self.table.layout.instruction_size {
            1 => 5,
            fixed => fixed,
        };
        let call = u32_at(self.record, field::RECOVERY).filter(|&it| it != 0);
        call.is_some_and(|it| offset.wrapping_sub(it as u64) < size)
    }

    /// How far the stack pointer lies below its value at entry. C that Go's linker took in has none.
    pub fn frame_sizes(self) -> impl Iterator<Item = Run> {
        self.table
            .runs(u32_at(self.record, field::FRAME_SIZE_TABLE))
    }

    /// The source lines of its code.
    pub fn lines(self) -> impl Iterator<Item = Run> {
        self.table.runs(u32_at(self.record, field::LINE_TABLE))
    }

    /// The indexes of its code's source files, for [`file`](Self::file).
    pub fn files(self) -> impl Iterator<Item = Run> {
        self.table.runs(u32_at(self.record, field::FILE_TABLE))
    }

    /// The indexes of the innermost inlined calls, for [`call`](Self::call). Its own code has -1.
    pub fn calls(self) -> impl Iterator<Item = Run> {
        let count = u32_at(self.record, field::TABLE_COUNT).unwrap_or(0);
        let table = u32_at(
            self.record,
            self.table.layout.function_size + INLINE_INDEX_TABLE * 4,
        );
        self.table
            .runs(table.filter(|_| INLINE_INDEX_TABLE < count))
    }

    /// The path of a source file.
    pub fn file(self, index: usize) -> Option<&'a [u8]> {
        let index = u32_at(self.record, field::UNIT)? + index;
        c_string(
            &self.table.files,
            u32_at(&self.table.unit_files, index * 4)?,
        )
    }

    /// An inlined callee's name, and the offset of its call in this function.
    pub fn call(self, index: usize) -> Option<(&'a [u8], u64)> {
        let start = self.tree()? + index * self.table.layout.call_size;
        self.decode_call(self.table.function_data.get(start..)?)
    }

    fn flags(self) -> u8 {
        let at = self.table.layout.function_size - FLAGS_FROM_END;
        self.record.get(at).copied().unwrap_or(0)
    }

    /// The offset of its tree of inlined calls in `function_data`.
    fn tree(self) -> Option<usize> {
        let size = self.table.layout.function_size;
        let tables = u32_at(self.record, field::TABLE_COUNT)?;
        let count = usize::from(*self.record.get(size - 1)?);
        u32_at(self.record, size + (tables + INLINE_TREE_DATA) * 4)
            .filter(|&offset| INLINE_TREE_DATA < count && offset != u32::MAX as usize)
    }

    fn decode_call(self, call: &[u8]) -> Option<(&'a [u8], u64)> {
        let name = self
            .table
            .name(u32_at(call, self.table.layout.call_name)?)?;
        let site = u32_at(call, self.table.layout.call_name + 4)? as u64;
        (site < self.size).then_some((name, site))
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
    file.source().read(offset, size, PART_LIMIT).ok()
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
                    .read(offset, section.size - within, PART_LIMIT)
                    .ok(),
            )
        })?
}

/// In a position-independent file, a pointer's value may be in its relocation alone.
fn relocated_words(file: &ElfFile, section: &Section) -> Option<Vec<u64>> {
    let bytes = file.section_bytes(section, PART_LIMIT).ok()?;
    let mut words: Vec<_> = bytes
        .as_chunks()
        .0
        .iter()
        .map(|w| u64::from_le_bytes(*w))
        .collect();
    let table = file.section(".rela.dyn").or(file.section(".rela"));
    let table = table.and_then(|table| file.section_bytes(table, PART_LIMIT).ok());
    let table = table.unwrap_or_default();
    for relocation in object::slice_from_all_bytes::<elf::Rela64<LE>>(&table).unwrap_or_default() {
        let within = relocation.r_offset.get(LE).wrapping_sub(section.address.0);
        if let Some(word) = words.get_mut((within / 8) as usize) {
            *word = relocation.r_addend.get(LE).cast_unsigned();
        }
    }
    Some(words)
}
