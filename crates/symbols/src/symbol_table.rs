//! The code symbols of `.symtab`, `.dynsym` and MiniDebugInfo, merged.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::Read;
use std::ops::Range;

use object::{LittleEndian as LE, elf};
use rootward_elf::{ElfFile, Error, Section, c_string, inflation_limit};

use crate::demangle::without_version;
use crate::function_bounds::FunctionBounds;
use crate::limits::read_section;
use crate::range_map::RangeMap;
use crate::sectionless::dynamic_symbols;

const MINI_DEBUG_INFO_LIMIT: u64 = 256 << 20;

struct Symbol {
    start: u64,
    /// Equal to `start` for a label, which is a symbol with no size, as assembly often has.
    end: u64,
    /// Where its section ends.
    section_end: u64,
    strings: u8,
    name: u32,
    local: bool,
    weak: bool,
    /// A version kept only for old programs, such as `cfree`.
    superseded: bool,
    /// An IFUNC resolver: its code only chooses an implementation of the function of this name.
    indirect: bool,
    /// Whether it is from a table that lists every function. Only then can a label be assumed to
    /// reach to the next symbol.
    among_all: bool,
}

/// Collects the symbols of several files.
#[derive(Default)]
pub(crate) struct Builder {
    symbols: Vec<Symbol>,
    strings: Vec<Vec<u8>>,
    complete: bool,
}

impl Builder {
    /// Adds the exported symbols.
    pub fn add_dynamic(&mut self, file: &ElfFile) -> Result<(), Error> {
        let Some(table) = section_of_kind(file, elf::SHT_DYNSYM.0) else {
            if let Some(table) = dynamic_symbols(file).filter(|_| file.sections().is_empty()) {
                self.add(file, table, &[], false);
            }
            return Ok(());
        };
        let versions = section_of_kind(file, elf::SHT_GNU_VERSYM.0);
        let versions = versions.and_then(|s| read_section(file, s).ok());
        self.add(
            file,
            read_table(file, table)?,
            &versions.unwrap_or_default(),
            false,
        );
        Ok(())
    }

    /// Adds `.symtab`, or else the compressed one in `.gnu_debugdata`, unless one was added before.
    pub fn add_full(&mut self, file: &ElfFile) -> Result<(), Error> {
        if self.complete {
            return Ok(());
        }
        let packed = file.section(".gnu_debugdata");
        let file = match (section_of_kind(file, elf::SHT_SYMTAB.0), packed) {
            (None, Some(packed)) => &unpack(&file.section_bytes(packed, MINI_DEBUG_INFO_LIMIT)?)?,
            _ => file,
        };
        if let Some(table) = section_of_kind(file, elf::SHT_SYMTAB.0) {
            self.add(file, read_table(file, table)?, &[], true);
            self.complete = true;
        }
        Ok(())
    }

    fn add(&mut self, file: &ElfFile, table: (Vec<u8>, Vec<u8>), versions: &[u8], among_all: bool) {
        let (entries, strings) = table;
        for (index, entry) in symbols_in(&entries).iter().enumerate() {
            let Some(code) = code_around(file, entry) else {
                continue;
            };
            let (start, size) = (entry.st_value.get(LE), entry.st_size.get(LE));
            let section_end = code.end;
            let name = entry.st_name.get(LE);
            let spelling = strings.get(name as usize..).unwrap_or_default();
            let is_code = match entry.st_type() {
                elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
                elf::STT_NOTYPE | elf::STT_OBJECT => !is_marker(spelling),
                _ => false,
            };
            let named = spelling.first().is_some_and(|&byte| byte != 0);
            if is_code && named && code.contains(&start) {
                self.symbols.push(Symbol {
                    start,
                    end: start.saturating_add(size).min(section_end),
                    section_end,
                    strings: self.strings.len() as u8,
                    name,
                    local: entry.st_bind() == elf::STB_LOCAL,
                    weak: entry.st_bind() == elf::STB_WEAK,
                    superseded: versions.get(index * 2 + 1).is_some_and(|v| v & 0x80 != 0),
                    indirect: entry.st_type() == elf::STT_GNU_IFUNC,
                    among_all,
                });
            }
        }
        self.strings.push(strings);
    }

    pub fn build(mut self) -> SymbolTable {
        // Aliases become neighbours, and a symbol inside another comes after it.
        self.symbols.sort_by_key(|s| (s.start, Reverse(s.end)));
        self.symbols.shrink_to_fit();
        let mut extents = Vec::<(Range<u64>, u32)>::new();
        for (symbol, index) in self.symbols.iter().zip(0..) {
            let extent = symbol.start..symbol.end;
            if !extent.is_empty() && extents.last().is_none_or(|last| last.0 != extent) {
                extents.push((extent, index));
            }
        }
        SymbolTable {
            sized: RangeMap::new(&extents),
            symbols: self.symbols,
            strings: self.strings,
            complete: self.complete,
        }
    }
}

/// A set of aliases, as the index of the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SymbolId(u32);

pub(crate) struct SymbolTable {
    symbols: Vec<Symbol>,
    strings: Vec<Vec<u8>>,
    sized: RangeMap<u32>,
    /// Whether local functions are listed too.
    pub complete: bool,
}

impl SymbolTable {
    /// The symbol whose extent holds `address`.
    pub fn find<'a>(
        &self,
        address: u64,
        bounds: impl FnOnce() -> &'a FunctionBounds,
    ) -> Option<SymbolId> {
        let index = self
            .sized
            .get(address)
            .or_else(|| self.label(address, bounds));
        index.map(SymbolId)
    }

    /// The sizeless symbol that covers `address`. One reaches to the next symbol, the end of its
    /// section or the next boundary of an FDE.
    fn label<'a>(&self, address: u64, bounds: impl FnOnce() -> &'a FunctionBounds) -> Option<u32> {
        let after = self.symbols.partition_point(|s| s.start <= address);
        let start = self.symbols[after.checked_sub(1)?].start;
        let first = self.symbols.partition_point(|s| s.start < start);
        let label = &self.symbols[first];
        if self.sized.get(start).is_some() || address >= label.section_end {
            return None;
        }
        let bounds = bounds();
        // A signal trampoline's FDE starts one byte before its label.
        let owns_fde = bounds.function(start).is_some_and(|f| start - f.start <= 1);
        let bounded = owns_fde || self.symbols[after - 1].among_all;
        (bounded && bounds.span(start).contains(&address)).then_some(first as u32)
    }

    /// The first symbol that starts after `address`.
    pub fn after(&self, address: u64) -> Option<SymbolId> {
        let index = self.symbols.partition_point(|s| s.start <= address);
        (index < self.symbols.len()).then_some(SymbolId(index as u32))
    }

    /// The extent of the symbol with a size that holds `address`.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        self.sized.get(address).map(|_| self.sized.span(address))
    }

    /// The symbols that have a size.
    pub fn extents(&self) -> impl Iterator<Item = (Range<u64>, SymbolId)> {
        (self.symbols.iter())
            .filter_map(|s| Some((s.start..s.end, SymbolId(self.sized.get(s.start)?))))
    }

    /// Every symbol's start and spelling, and whether it is an IFUNC resolver.
    pub fn all(&self) -> impl Iterator<Item = (u64, Cow<'_, str>, bool)> {
        self.symbols.iter().filter_map(|symbol| {
            let spelling = c_string(
                &self.strings[usize::from(symbol.strings)],
                symbol.name as usize,
            )?;
            Some((
                symbol.start,
                String::from_utf8_lossy(spelling),
                symbol.indirect,
            ))
        })
    }

    /// Among a symbol's aliases, the one that programmers know.
    pub fn name(&self, id: SymbolId) -> Cow<'_, str> {
        let rest = &self.symbols[id.0 as usize..];
        let same = |s: &&Symbol| (s.start, s.end) == (rest[0].start, rest[0].end);
        self.best(rest.iter().take_while(same)).unwrap_or_default()
    }

    /// The names at a symbol's address that may be distinct functions and not aliases. A weak
    /// symbol is taken for an alias in C, but not in C++, where inline functions are weak.
    pub fn neighbours(&self, id: SymbolId) -> impl Iterator<Item = Cow<'_, str>> {
        let rest = &self.symbols[id.0 as usize..];
        let same = |s: &&Symbol| (s.start, s.end) == (rest[0].start, rest[0].end);
        rest.iter().take_while(same).filter_map(|symbol| {
            let strings = &self.strings[usize::from(symbol.strings)];
            let spelling = String::from_utf8_lossy(c_string(strings, symbol.name as usize)?);
            let is_alias = symbol.weak && !spelling.starts_with("_Z") || symbol.superseded;
            let is_label = symbol.start == symbol.end;
            (!is_alias && !is_label && !symbol.indirect && !spelling.contains('@'))
                .then_some(spelling)
        })
    }

    /// The name of the IFUNC symbol whose resolver is at `address`.
    pub fn indirect_name(&self, address: u64) -> Option<Cow<'_, str>> {
        let rest = &self.symbols[self.symbols.partition_point(|s| s.start < address)..];
        let here = rest.iter().take_while(|s| s.start == address);
        self.best(here.filter(|s| s.indirect))
    }

    fn best<'a>(&self, aliases: impl Iterator<Item = &'a Symbol>) -> Option<Cow<'_, str>> {
        let ranked = aliases.filter_map(|symbol| {
            let strings = &self.strings[usize::from(symbol.strings)];
            let spelling = String::from_utf8_lossy(c_string(strings, symbol.name as usize)?);
            let name = without_version(&spelling);
            let superseded =
                symbol.superseded || spelling.contains('@') && !spelling.contains("@@");
            // Do not penalize `__vdso_`: in a stack, a plain `clock_gettime` would look
            // like libc's.
            let public = name.strip_prefix("__vdso_").unwrap_or(name);
            let underscores = public.bytes().take_while(|&byte| byte == b'_').count();
            let rank = (
                symbol.indirect,
                symbol.local,
                superseded,
                underscores,
                symbol.weak,
            );
            Some((rank, name.len(), spelling))
        });
        ranked.min().map(|(_, _, spelling)| spelling)
    }
}

/// The address range of the executable section that holds a symbol. In a file without sections,
/// that of the segment.
fn code_around(file: &ElfFile, symbol: &elf::Sym64<LE>) -> Option<Range<u64>> {
    let extent = |start: u64, size| start..start.saturating_add(size);
    let index = usize::from(symbol.st_shndx.get(LE).0);
    if file.sections().is_empty() && index != 0 {
        let code = file.loaded_segments().filter(|segment| segment.executable);
        let mut code = code.map(|segment| extent(segment.address.0, segment.size));
        return code.find(|code| code.contains(&symbol.st_value.get(LE)));
    }
    let section = file.sections().get(index)?;
    (section.flags & elf::SHF_EXECINSTR.0 != 0).then(|| extent(section.address.0, section.size))
}

/// The raw entries and the strings of a symbol table.
pub(crate) fn read_table(file: &ElfFile, table: &Section) -> Result<(Vec<u8>, Vec<u8>), Error> {
    let strings = file.sections().get(table.link as usize);
    let strings = strings.ok_or_else(|| Error::Malformed("a symbol table has no names".into()))?;
    Ok((read_section(file, table)?, read_section(file, strings)?))
}

pub(crate) fn symbols_in(entries: &[u8]) -> &[elf::Sym64<LE>] {
    object::slice_from_all_bytes(entries).unwrap_or_default()
}

pub(crate) fn section_of_kind(file: &ElfFile, kind: u32) -> Option<&Section> {
    file.sections().iter().find(|section| section.kind == kind)
}

/// Whether a symbol only marks a position, as assemblers and linkers emit, and is no function.
fn is_marker(spelling: &[u8]) -> bool {
    let prefixes = [
        ".",
        "$",
        "__start_",
        "__stop_",
        "etext\0",
        "_etext\0",
        "__etext\0",
    ];
    prefixes.iter().any(|p| spelling.starts_with(p.as_bytes()))
        || c_string(spelling, 0).is_some_and(is_ghcs_block)
}

/// GHC's LLVM backend gives each block of a procedure a made-up name, such as `c4e5_info` or
/// `_c4e5`, and every name a twin that ends in `$def`.
fn is_ghcs_block(name: &[u8]) -> bool {
    let is_made_up = |stem: &[u8]| {
        matches!(stem, [b'c' | b's' | b'r', unique @ ..] if (2..=5).contains(&unique.len())
            && unique.iter().all(u8::is_ascii_alphanumeric))
    };
    let is_bare = matches!(name, [b'_', b'c', b'0'..=b'9', ..]) && is_made_up(&name[1..]);
    name.ends_with(b"$def") || is_bare || name.strip_suffix(b"_info").is_some_and(is_made_up)
}

fn unpack(packed: &[u8]) -> Result<ElfFile, Error> {
    let memory_kb = (MINI_DEBUG_INFO_LIMIT >> 10) as u32;
    let mut bytes = Vec::new();
    lzma_rust2::XzReader::new_mem_limit(packed, false, memory_kb)
        .take(MINI_DEBUG_INFO_LIMIT.min(inflation_limit(packed.len() as u64)))
        .read_to_end(&mut bytes)?;
    ElfFile::parse(bytes)
}
