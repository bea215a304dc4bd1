//! The DWARF sections of one file, and the units in them.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::Arc;

use gimli::{Abbreviations, DebugAbbrev, DebugAbbrevOffset, DebugInfo, LittleEndian, UnitType};
use rootward_elf::ElfFile;

use super::Error;
use super::window::Window;
use crate::limits::check_inflation;

const UNITS_LIMIT: usize = 4 << 20;
/// No unit header is longer.
const HEADER_SIZE: u64 = 48;
/// In the order of [`Sections`].
const SECTION_NAMES: [&str; 11] = [
    "info",
    "abbrev",
    "line",
    "str",
    "line_str",
    "str_offsets",
    "addr",
    "ranges",
    "rnglists",
    "loc",
    "loclists",
];

/// The index of the image of the debug file itself.
pub(super) const MAIN: u16 = 0;
/// The index of the image of dwz's supplementary file. Higher indexes are split units.
pub(super) const SHARED: u16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum SectionId {
    Info,
    Line,
    Str,
    LineStr,
}

/// The position of a string or a DIE. Tables hold these, so only the names that are shown get read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub image: u16,
    pub section: SectionId,
    pub offset: u32,
}

impl Place {
    pub fn new(image: u16, section: SectionId, offset: u64) -> Option<Self> {
        Some(Self {
            image,
            section,
            offset: offset.try_into().ok()?,
        })
    }
}

/// What a unit's header says.
#[derive(Clone)]
pub(super) struct UnitSpan {
    pub bytes: Range<u64>,
    pub abbreviations: u64,
    pub may_hold_code: bool,
}

/// The sections that symbolization needs. Those only for types and variables are never read.
#[derive(Clone, Default)]
pub(super) struct Sections {
    pub info: Window,
    pub abbrev: Window,
    pub line: Window,
    pub str: Window,
    pub line_str: Window,
    pub str_offsets: Window,
    pub addr: Window,
    pub ranges: Window,
    pub rnglists: Window,
    pub loc: Window,
    pub loclists: Window,
}

impl Sections {
    /// `suffix` is `.dwo` in split files, and else empty.
    pub fn of(elf: &ElfFile, suffix: &str) -> Result<Self, Error> {
        let names = SECTION_NAMES.map(|name| format!(".debug_{name}{suffix}"));
        check_inflation(elf, names.iter().filter_map(|name| elf.section(name)))?;
        let [
            info,
            abbrev,
            line,
            str,
            line_str,
            str_offsets,
            addr,
            ranges,
            rnglists,
            loc,
            loclists,
        ] = names.map(|name| Window::of_section(elf, &name));
        Ok(Self {
            info: info?,
            abbrev: abbrev?,
            line: line?,
            str: str?,
            line_str: line_str?,
            str_offsets: str_offsets?,
            addr: addr?,
            ranges: ranges?,
            rnglists: rnglists?,
            loc: loc?,
            loclists: loclists?,
        })
    }
}

#[derive(Default)]
pub(super) struct Image {
    pub sections: Sections,
    pub units: Vec<UnitSpan>,
    /// Sorted. A table of abbreviations ends where the next starts.
    table_starts: Vec<u64>,
    /// The last abbreviation table parsed. Units that dwz or LTO wrote share one table.
    last_table: RefCell<Option<(u64, Arc<Abbreviations>)>>,
    /// The remaining work budget. Units can share tables and lists, so a small crafted file could
    /// otherwise cause endless work.
    work_left: Cell<u64>,
}

impl Image {
    pub fn new(sections: Sections) -> Result<Self, Error> {
        let mut units = Vec::new();
        let mut start = 0;
        while start < sections.info.size {
            let size = sections.info.record_size(start)?;
            let end = start.saturating_add(size);
            if end > sections.info.size || units.len() == UNITS_LIMIT {
                return Err(Error::OutOfBounds);
            }
            let mut bytes = sections
                .info
                .read(start, size.min(HEADER_SIZE))?
                .into_owned();
            let header = header_of_prefix(&mut bytes)?;
            units.push(UnitSpan {
                bytes: start..end,
                abbreviations: header.debug_abbrev_offset().0 as u64,
                may_hold_code: !matches!(
                    header.type_(),
                    UnitType::Partial | UnitType::Type { .. } | UnitType::SplitType { .. }
                ),
            });
            start = end;
        }
        let mut table_starts: Vec<_> = units.iter().map(|unit| unit.abbreviations).collect();
        table_starts.sort_unstable();
        let Sections {
            info,
            abbrev,
            line,
            ranges,
            rnglists,
            ..
        } = &sections;
        let size: u64 = [info, abbrev, line, ranges, rnglists]
            .iter()
            .map(|s| s.size)
            .sum();
        Ok(Self {
            work_left: Cell::new(16 * size + (4 << 20)),
            sections,
            units,
            table_starts,
            last_table: RefCell::default(),
        })
    }

    /// Charges bytes, attributes or ranges to the file's work budget, and fails once
    /// that is used up.
    pub fn spend(&self, work: u64) -> Result<(), Error> {
        let left = self.work_left.get().checked_sub(work);
        self.work_left.set(left.unwrap_or(0));
        left.map(drop).ok_or(Error::TooCostly)
    }

    /// The index of the unit that holds `offset`.
    pub fn unit_at(&self, offset: u64) -> Option<usize> {
        let index = self.units.partition_point(|unit| unit.bytes.end <= offset);
        (index < self.units.len()).then_some(index)
    }

    pub fn abbreviations(&self, start: u64) -> Result<Arc<Abbreviations>, Error> {
        if let Some((last, table)) = &*self.last_table.borrow()
            && *last == start
        {
            return Ok(table.clone());
        }
        let next = self.table_starts.partition_point(|&other| other <= start);
        let end = self.table_starts.get(next).copied().unwrap_or(u64::MAX);
        let bytes = self.sections.abbrev.read(start, end - start)?;
        self.spend(bytes.len() as u64 / 8)?;
        let table = DebugAbbrev::new(&bytes, LittleEndian).abbreviations(DebugAbbrevOffset(0))?;
        let table = Arc::new(table);
        self.last_table.replace(Some((start, table.clone())));
        Ok(table)
    }

    pub fn string(&self, place: Place) -> Result<String, Error> {
        let section = match place.section {
            SectionId::Info => &self.sections.info,
            SectionId::Line => &self.sections.line,
            SectionId::Str => &self.sections.str,
            SectionId::LineStr => &self.sections.line_str,
        };
        section.string(place.offset.into())
    }
}

/// Parses a unit's header from its first bytes alone, by overwriting its length field
/// to match them.
pub(super) fn header_of_prefix(
    bytes: &mut [u8],
) -> Result<gimli::UnitHeader<super::Slice<'_>>, Error> {
    let size = bytes.len() as u64;
    match bytes {
        [0xff, 0xff, 0xff, 0xff, rest @ ..] if size >= 12 => {
            rest[..8].copy_from_slice(&(size - 12).to_le_bytes());
        }
        _ if size >= 4 => bytes[..4].copy_from_slice(&(size - 4).to_le_bytes()[..4]),
        _ => {}
    }
    (DebugInfo::new(bytes, LittleEndian).units().next()?).ok_or(Error::OutOfBounds)
}
