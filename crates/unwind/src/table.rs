//! A file's rules by offset, in the compact form that the walker searches.

use std::fmt;
use std::ops::Range;

use rootward_elf::FileOffset;
use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, IntoBytes};

use crate::rule::{RULE_UNKNOWN, Rule, TABLE_PAGE_BITS, TableHeader};

const HEADER_WORDS: usize = size_of::<TableHeader>() / 4;
const RULE_WORDS: usize = size_of::<Rule>() / 4;
const INDEX_BITS: u32 = u32::BITS - TABLE_PAGE_BITS;
const INDEX_MASK: u32 = (1 << INDEX_BITS) - 1;
const PAGE_MASK: u64 = (1 << TABLE_PAGE_BITS) - 1;
const UNKNOWN: Rule = Rule::of_kind(RULE_UNKNOWN);

/// The most rows in a table. libLLVM has a million.
const ROW_LIMIT: usize = 1 << 24;
/// The most distinct rules in a table. libLLVM has about a thousand.
const RULE_LIMIT: usize = 1 << 17;
/// Rows lie in the file's first 16 GiB, which bounds the index.
const OFFSET_LIMIT: u64 = 1 << 34;

/// Why rows do not make a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A row has a lower offset than the previous one.
    #[error("the unwind row at {0:#x} is out of order")]
    OutOfOrder(u64),
    /// A row lies too far into the file.
    #[error("the unwind row at {0:#x} lies past the limit of {OFFSET_LIMIT:#x}")]
    TooFar(u64),
    /// There are too many rows.
    #[error("the file has more than {ROW_LIMIT} unwind rows")]
    TooManyRows,
    /// There are too many distinct rules.
    #[error("the file has more than {RULE_LIMIT} distinct unwind rules")]
    TooManyRules,
}

/// A file's rules by offset, laid out as [`TableHeader`] describes.
///
/// It holds up to 16 million rows and 131,072 distinct rules, in the first 16 GiB of a file.
#[derive(Clone, PartialEq, Eq)]
pub struct Table {
    words: Vec<u32>,
}

impl Table {
    /// Builds a table from rows in ascending order. Of two rows at one offset the later counts.
    ///
    /// A row holds until the next, so a gap needs a row of [`RULE_UNKNOWN`]. End with such a row
    /// too, or the last rule holds to the end of its page.
    pub fn from_rows(rows: impl IntoIterator<Item = (FileOffset, Rule)>) -> Result<Self, Error> {
        let mut builder = Builder::default();
        for (offset, rule) in rows {
            builder.push(offset, rule)?;
        }
        Ok(builder.finish())
    }

    /// Rebuilds a table from [`words`](Self::words), if every index in it is in
    /// bounds and in order.
    pub(crate) fn from_words(words: Vec<u32>) -> Option<Self> {
        let parts = Parts::split(&words)?;
        let is_page = |bounds: &[u32]| {
            let rows = parts.rows.get(bounds[0] as usize..bounds[1] as usize);
            rows.is_some_and(|rows| rows.is_sorted_by(|a, b| a >> INDEX_BITS < b >> INDEX_BITS))
        };
        let highest_rule = parts.rows.iter().map(|row| row & INDEX_MASK).max();
        let is_sound = parts.index.first() == Some(&0)
            && parts.index.last() == Some(&(parts.rows.len() as u32))
            && parts.index.windows(2).all(is_page)
            && highest_rule.is_none_or(|index| (index as usize) < parts.rules.len());
        is_sound.then_some(Self { words })
    }

    /// The table as the walker reads it.
    pub fn words(&self) -> &[u32] {
        &self.words
    }

    /// The rule for the code at `offset`.
    pub fn lookup(&self, offset: FileOffset) -> Rule {
        self.parts().lookup(offset)
    }

    /// Every row, in order. No two neighbours have the same rule.
    pub fn rows(&self) -> impl Iterator<Item = (FileOffset, Rule)> + '_ {
        let parts = self.parts();
        let pages = parts.index.windows(2).zip(parts.first_page..);
        pages.flat_map(move |(bounds, page)| {
            let rows = &parts.rows[bounds[0] as usize..bounds[1] as usize];
            rows.iter()
                .map(move |&row| (row_offset(page, row), parts.rule(row)))
        })
    }

    /// The run of [`RULE_UNKNOWN`] that holds `offset`, if one does. The run before the first row
    /// starts at 0, and the one after the last ends at `u64::MAX`.
    pub fn gap_around(&self, offset: FileOffset) -> Option<Range<FileOffset>> {
        let parts = self.parts();
        if parts.lookup(offset).kind != RULE_UNKNOWN {
            return None;
        }
        let count = parts.rows_up_to(offset);
        let start = match count.checked_sub(1) {
            None => FileOffset(0),
            Some(row) if parts.rule(parts.rows[row]).kind == RULE_UNKNOWN => parts.offset_of(row),
            Some(_) => parts.end(),
        };
        let end = match count < parts.rows.len() {
            true => parts.offset_of(count),
            false => FileOffset(u64::MAX),
        };
        Some(start..end)
    }

    fn parts(&self) -> Parts<'_> {
        Parts::split(&self.words).expect("a table's words are checked when it is made")
    }
}

impl Default for Table {
    fn default() -> Self {
        Builder::default().finish()
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Parts { rows, rules, .. } = self.parts();
        write!(f, "Table({} rows, {} rules)", rows.len(), rules.len())
    }
}

#[derive(Clone, Copy)]
struct Parts<'a> {
    first_page: u64,
    index: &'a [u32],
    rows: &'a [u32],
    rules: &'a [Rule],
}

impl<'a> Parts<'a> {
    fn split(words: &'a [u32]) -> Option<Self> {
        let (header, rest) = words.split_at_checked(HEADER_WORDS)?;
        let header = TableHeader::read_from_bytes(header.as_bytes()).ok()?;
        let (index, rest) = rest.split_at_checked(header.page_count as usize + 1)?;
        let (rows, rules) = rest.split_at_checked(header.row_count as usize)?;
        Some(Self {
            first_page: header.first_page.into(),
            index,
            rows,
            rules: <[Rule]>::ref_from_bytes(rules.as_bytes()).ok()?,
        })
    }

    fn end(&self) -> FileOffset {
        FileOffset((self.first_page + self.index.len() as u64 - 1) << TABLE_PAGE_BITS)
    }

    fn rule(&self, row: u32) -> Rule {
        self.rules[(row & INDEX_MASK) as usize]
    }

    fn offset_of(&self, row: usize) -> FileOffset {
        let page = self.index.partition_point(|&before| before as usize <= row) - 1;
        row_offset(self.first_page + page as u64, self.rows[row])
    }

    /// How many rows start at or before `offset`.
    fn rows_up_to(&self, offset: FileOffset) -> usize {
        let Some(page) = (offset.0 >> TABLE_PAGE_BITS).checked_sub(self.first_page) else {
            return 0;
        };
        let Some(&[first, end]) = self.index.get(page as usize..page as usize + 2) else {
            return self.rows.len();
        };
        let within = (offset.0 & PAGE_MASK) as u32;
        let rows = &self.rows[first as usize..end as usize];
        first as usize + rows.partition_point(|row| row >> INDEX_BITS <= within)
    }

    fn lookup(&self, offset: FileOffset) -> Rule {
        match self.rows_up_to(offset).checked_sub(1) {
            Some(row) if offset < self.end() => self.rule(self.rows[row]),
            _ => UNKNOWN,
        }
    }
}

fn row_offset(page: u64, row: u32) -> FileOffset {
    FileOffset(page << TABLE_PAGE_BITS | u64::from(row >> INDEX_BITS))
}

/// Packs rows as they come, so that building takes little more memory than the table.
#[derive(Default)]
pub(crate) struct Builder {
    first_page: u64,
    index: Vec<u32>,
    rows: Vec<u32>,
    rules: Vec<Rule>,
    rule_indices: FxHashMap<[u32; RULE_WORDS], u32>,
    /// The newest row, which another at its offset may still replace.
    pending: Option<(FileOffset, Rule)>,
}

impl Builder {
    /// Adds a row. After an error the rows before it still make a table.
    pub(crate) fn push(&mut self, offset: FileOffset, rule: Rule) -> Result<(), Error> {
        if offset.0 >= OFFSET_LIMIT {
            self.pending = self.pending.map(|(last, _)| (last, UNKNOWN));
            return Err(Error::TooFar(offset.0));
        }
        match self.pending {
            Some((last, _)) if offset < last => return Err(Error::OutOfOrder(offset.0)),
            Some((last, rule)) if offset > last => self.pack(last, rule),
            _ => {}
        }
        let room = match (self.rows.len(), self.rules.len()) {
            (ROW_LIMIT.., _) => Err(Error::TooManyRows),
            (_, RULE_LIMIT..) => Err(Error::TooManyRules),
            _ => Ok(()),
        };
        let is_known = room.is_ok() && rule.kind != RULE_UNKNOWN;
        self.pending = Some((offset, if is_known { rule } else { UNKNOWN }));
        room
    }

    fn pack(&mut self, offset: FileOffset, rule: Rule) {
        let previous = self.rows.last();
        if rule == previous.map_or(UNKNOWN, |row| self.rules[(row & INDEX_MASK) as usize]) {
            return;
        }
        let page = offset.0 >> TABLE_PAGE_BITS;
        if self.rows.is_empty() {
            self.first_page = page;
        }
        let pages = (page - self.first_page) as usize + 1;
        self.index.resize(pages, self.rows.len() as u32);
        let entry = self.rule_indices.entry(zerocopy::transmute!(rule));
        let index = *entry.or_insert_with(|| {
            self.rules.push(rule);
            self.rules.len() as u32 - 1
        });
        let within = (offset.0 & PAGE_MASK) as u32;
        self.rows.push(within << INDEX_BITS | index);
    }

    pub(crate) fn finish(mut self) -> Table {
        if let Some((offset, rule)) = self.pending {
            self.pack(offset, rule);
            // A last row that was merged with the previous one must still cover its own page.
            if rule.kind != RULE_UNKNOWN {
                let pages = ((offset.0 >> TABLE_PAGE_BITS) - self.first_page) as usize + 1;
                self.index.resize(pages, self.rows.len() as u32);
            }
        }
        let header = TableHeader {
            first_page: self.first_page as u32,
            page_count: self.index.len() as u32,
            row_count: self.rows.len() as u32,
        };
        self.index.push(header.row_count);
        let mut words = self.rows;
        words.reserve_exact(HEADER_WORDS + self.index.len() + self.rules.len() * RULE_WORDS);
        let header: [u32; HEADER_WORDS] = zerocopy::transmute!(header);
        words.splice(..0, header.into_iter().chain(self.index));
        for rule in self.rules {
            let rule: [u32; RULE_WORDS] = zerocopy::transmute!(rule);
            words.extend(rule);
        }
        words.shrink_to_fit();
        Table { words }
    }
}
