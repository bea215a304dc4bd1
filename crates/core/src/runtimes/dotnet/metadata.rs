//! Names methods from an assembly's metadata, as ECMA-335 lays that out in II.22 and II.24. It reads
//! only the rows that it needs, through a function, since the metadata is in another process.

const TYPE_DEF: usize = 0x02;
const METHOD_DEF: usize = 0x06;
const NESTED_CLASS: usize = 0x29;
const MOST_NESTING: usize = 16;
const LONGEST_NAME: u64 = 512;

/// A column: a number of so many bytes, an index into the heap that has this bit in the header, or
/// an index into one of these tables, with so many bits that say which.
#[derive(Clone, Copy)]
enum Column {
    Fixed(u64),
    Heap(u8),
    Index(u32, &'static [usize]),
}
use Column::{Fixed, Heap, Index};

const STRING: Column = Heap(1);
const GUID: Column = Heap(2);
const BLOB: Column = Heap(4);
const TYPE: Column = Index(0, &[TYPE_DEF]);
const FIELD: Column = Index(0, &[0x04]);
const METHOD: Column = Index(0, &[METHOD_DEF]);
const PARAMETER: Column = Index(0, &[0x08]);
const EVENT: Column = Index(0, &[0x14]);
const PROPERTY: Column = Index(0, &[0x17]);
const ANY_TYPE: Column = Index(2, &[0x02, 0x01, 0x1b]);
const ANY_METHOD: Column = Index(1, &[0x06, 0x0a]);
const IMPLEMENTATION: Column = Index(2, &[0x26, 0x23, 0x27]);
const ATTRIBUTED: Column = Index(
    5,
    &[
        0x06, 0x04, 0x01, 0x02, 0x08, 0x09, 0x0a, 0x00, 0x0e, 0x17, 0x14, 0x11, 0x1a, 0x1b, 0x20,
        0x23, 0x26, 0x27, 0x28, 0x2a, 0x2c, 0x2b,
    ],
);

/// Each table's columns, by its number. Rows have no other way to be found than past all before.
const TABLES: [&[Column]; NESTED_CLASS + 1] = [
    &[Fixed(2), STRING, GUID, GUID, GUID],
    &[Index(2, &[0x00, 0x1a, 0x23, 0x01]), STRING, STRING],
    &[Fixed(4), STRING, STRING, ANY_TYPE, FIELD, METHOD],
    &[FIELD],
    &[Fixed(2), STRING, BLOB],
    &[METHOD],
    &[Fixed(8), STRING, BLOB, PARAMETER],
    &[PARAMETER],
    &[Fixed(4), STRING],
    &[TYPE, ANY_TYPE],
    &[Index(3, &[0x02, 0x01, 0x1a, 0x06, 0x1b]), STRING, BLOB],
    &[Fixed(2), Index(2, &[0x04, 0x08, 0x17]), BLOB],
    &[ATTRIBUTED, Index(3, &[0x06, 0x0a]), BLOB],
    &[Index(1, &[0x04, 0x08]), BLOB],
    &[Fixed(2), Index(2, &[0x02, 0x06, 0x20]), BLOB],
    &[Fixed(6), TYPE],
    &[Fixed(4), FIELD],
    &[BLOB],
    &[TYPE, EVENT],
    &[EVENT],
    &[Fixed(2), STRING, ANY_TYPE],
    &[TYPE, PROPERTY],
    &[PROPERTY],
    &[Fixed(2), STRING, BLOB],
    &[Fixed(2), METHOD, Index(1, &[0x14, 0x17])],
    &[TYPE, ANY_METHOD, ANY_METHOD],
    &[STRING],
    &[BLOB],
    &[Fixed(2), Index(1, &[0x04, 0x06]), STRING, Index(0, &[0x1a])],
    &[Fixed(4), FIELD],
    &[Fixed(8)],
    &[Fixed(4)],
    &[Fixed(16), BLOB, STRING, STRING],
    &[Fixed(4)],
    &[Fixed(12)],
    &[Fixed(12), BLOB, STRING, STRING, BLOB],
    &[Fixed(4), Index(0, &[0x23])],
    &[Fixed(12), Index(0, &[0x23])],
    &[Fixed(4), STRING, BLOB],
    &[Fixed(8), STRING, STRING, IMPLEMENTATION],
    &[Fixed(8), STRING, IMPLEMENTATION],
    &[TYPE, TYPE],
];

/// Gives so many bytes at an address.
pub(super) type Read<'a> = &'a dyn Fn(u64, u64) -> Option<Vec<u8>>;

pub(super) struct Metadata {
    pub(super) strings: std::ops::Range<u64>,
    first_row: u64,
    wide_heaps: u8,
    counts: [u32; 64],
}

fn number(read: Read<'_>, address: u64, size: u64) -> Option<u64> {
    let bytes = read(address, size)?.into_iter().rev();
    Some(bytes.fold(0, |high, byte| high << 8 | u64::from(byte)))
}

impl Metadata {
    /// `root` is the address of its signature.
    pub(super) fn read(read: Read<'_>, root: u64) -> Option<Self> {
        let mut at = root + 20 + number(read, root + 12, 4)?;
        let (mut strings, mut tables) = (None, None);
        for _ in 0..number(read, at - 2, 2)?.min(16) {
            let start = root + number(read, at, 4)?;
            let name = read(at + 8, 16)?;
            let name = name.split(|&byte| byte == 0).next()?;
            match name {
                b"#Strings" => strings = Some(start..start + number(read, at + 4, 4)?),
                b"#~" => tables = Some(start),
                _ => {}
            }
            at += 8 + (name.len() as u64 + 1).next_multiple_of(4);
        }
        let (present, mut at) = (number(read, tables? + 8, 8)?, tables? + 24);
        let mut counts = [0; 64];
        for table in (0..64).filter(|table| present >> table & 1 != 0) {
            counts[table] = number(read, at, 4)? as u32;
            at += 4;
        }
        Some(Self {
            strings: strings?,
            first_row: at,
            wide_heaps: number(read, tables? + 6, 1)? as u8,
            counts,
        })
    }

    /// `Namespace.Class.Method`, for a row of the table of methods.
    pub(super) fn method(&self, read: Read<'_>, row: u32) -> Option<String> {
        let text = |table, row, column| self.string(read, self.cell(read, table, row, column)?);
        let mut name = text(METHOD_DEF, row, 1)?;
        let mut class = self.last_up_to(read, TYPE_DEF, 5, row)?;
        for _ in 0..MOST_NESTING {
            name = format!("{}.{name}", text(TYPE_DEF, class, 1)?);
            let nesting = self.last_up_to(read, NESTED_CLASS, 0, class);
            match nesting.filter(|&it| self.cell(read, NESTED_CLASS, it, 0) == Some(class)) {
                Some(nesting) => class = self.cell(read, NESTED_CLASS, nesting, 1)?,
                None => break,
            }
        }
        let namespace = text(TYPE_DEF, class, 2)?;
        Some(match namespace.is_empty() {
            true => name,
            false => format!("{namespace}.{name}"),
        })
    }

    /// In a table that is sorted by a column, the last row that has at most this value there.
    fn last_up_to(&self, read: Read<'_>, table: usize, column: usize, value: u32) -> Option<u32> {
        let (mut low, mut high) = (0, self.counts[table]);
        while low < high {
            let middle = high - (high - low) / 2;
            match self.cell(read, table, middle, column)? <= value {
                true => low = middle,
                false => high = middle - 1,
            }
        }
        (low > 0).then_some(low)
    }

    /// Rows count from 1.
    fn cell(&self, read: Read<'_>, table: usize, row: u32, column: usize) -> Option<u32> {
        let size = |columns: &[Column]| columns.iter().map(|it| self.width(*it)).sum::<u64>();
        let row = row.checked_sub(1).filter(|&it| it < self.counts[table])?;
        let before = (0..table).map(|it| size(TABLES[it]) * u64::from(self.counts[it]));
        let columns = TABLES[table];
        let offset =
            before.sum::<u64>() + size(columns) * u64::from(row) + size(&columns[..column]);
        Some(number(read, self.first_row + offset, self.width(columns[column]))? as u32)
    }

    fn width(&self, column: Column) -> u64 {
        let is_wide = match column {
            Fixed(size) => return size,
            Heap(bit) => self.wide_heaps & bit != 0,
            Index(bits, tables) => tables.iter().any(|&it| self.counts[it] >> (16 - bits) != 0),
        };
        if is_wide { 4 } else { 2 }
    }

    fn string(&self, read: Read<'_>, index: u32) -> Option<String> {
        let start = self.strings.start + u64::from(index);
        let bytes = read(
            start,
            self.strings.end.checked_sub(start)?.min(LONGEST_NAME),
        )?;
        Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..Default::default() })]

        #[test]
        fn any_tables_give_a_short_name_or_none(
            bytes in prop::collection::vec(0..4u8, 600),
            counts in prop::collection::vec(0..3u32, 64),
            row in 0..4u32,
        ) {
            let read = |at: u64, size: u64| Some(bytes.get(at as usize..)?.get(..size as usize)?.into());
            let counts = counts.try_into().unwrap();
            let metadata = Metadata { strings: 0..600, first_row: 0, wide_heaps: 0, counts };
            prop_assert!(metadata.method(&read, row).is_none_or(|it| it.len() < 20 * 512));
        }
    }
}
