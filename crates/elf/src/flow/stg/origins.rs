//! The maps from info tables to source that `-finfo-table-map` emits, as in GHC's `IPE.h`.
//!
//! Each module has a constructor in `.init_array` that registers its map with the runtime. The maps
//! are found through those, so stripped files work too.

use crate::flow::image::Image;
use crate::{ElfAddress, ElfFile, FileOffset};

/// The most tables that are kept of one file.
const TABLES_LIMIT: u64 = 16 << 20;
const CONSTRUCTORS_LIMIT: u64 = 1 << 20;
/// The sizes of GHC 9.6's entries, which start with their table's address, and of their header.
const INLINE_ENTRY: u64 = 40;
const INLINE_HEADER: u64 = 24;
/// The sizes of GHC 9.8's entries, which name their module, and of 9.10's, whose header names it.
const LONG_ENTRY: u64 = 32;
const SHORT_ENTRY: u64 = 24;
const TEXT_LIMIT: usize = 2048;

/// Where in the source an info table's code came from. A field that GHC did not know is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The table's own name, such as `sat_s1Rh_info`.
    pub table: String,
    /// The binding that the code lies in.
    pub binding: String,
    /// Its module.
    pub module: String,
    /// Its source file.
    pub file: String,
    /// Its first line, or 0.
    pub line: u32,
}

/// All the maps in a file.
pub struct Origins {
    elf: ElfFile,
    maps: Vec<Map>,
    /// Each table's offset, the index of its map, and its index in that map. Sorted.
    tables: Vec<(FileOffset, u32, u32)>,
}

/// One module's map.
struct Map {
    count: u64,
    /// Where the tables' addresses are, and how far apart.
    addresses: (u64, u64),
    /// Where the entries' fields are, and how far apart.
    entries: (u64, u64),
    strings: u64,
    /// Where the module's name is in `strings`, unless each entry says.
    module: u32,
}

impl Origins {
    /// Finds the uncompressed maps of GHC 9.6 to 9.10. Most files have none.
    pub fn read(elf: &ElfFile) -> Self {
        let mut image = Image::new(elf);
        let list = elf.section(".init_array");
        let list = list.and_then(|list| elf.section_bytes(list, 8 * CONSTRUCTORS_LIMIT).ok());
        let (mut maps, mut tables) = (Vec::new(), Vec::new());
        // Maps do not overlap, so the file's size bounds their total number of entries.
        let mut room = (elf.source().size().unwrap_or(0) / SHORT_ENTRY).min(TABLES_LIMIT);
        for &constructor in list.unwrap_or_default().as_chunks().0 {
            let constructor = u64::from_le_bytes(constructor);
            let header = (elf.architecture())
                .and_then(|it| it.stg().first_argument(&mut image, constructor));
            let map = header.and_then(|header| Map::read(&mut image, header));
            let Some(map) = map.filter(|map| map.count <= room) else {
                continue;
            };
            room -= map.count;
            let (first, stride) = map.addresses;
            tables.extend((0..map.count).filter_map(|index| {
                let table = word(&mut image, first.checked_add(index * stride)?)?;
                let table = Some(table).filter(|&table| table != 0 && image.is_code(table))?;
                let place = elf.offset_of(ElfAddress(table))?;
                Some((place, maps.len() as u32, index as u32))
            }));
            maps.push(map);
        }
        tables.sort_unstable();
        let elf = elf.clone();
        Self { elf, maps, tables }
    }

    /// The origin of the entry or the return point at `code`.
    pub fn get(&self, code: FileOffset) -> Option<Origin> {
        let found = self.tables.binary_search_by_key(&code, |table| table.0);
        let (_, map, index) = self.tables[found.ok()?];
        let (map, mut image) = (&self.maps[map as usize], Image::new(&self.elf));
        let (first, stride) = map.entries;
        let entry = first.checked_add(u64::from(index) * stride)?;
        let mut field = |at: u64| {
            image
                .array(entry.checked_add(4 * at)?)
                .map(u32::from_le_bytes)
        };
        let starts = match stride {
            SHORT_ENTRY => [field(0)?, field(3)?, map.module, field(4)?, field(5)?],
            _ => [field(0)?, field(3)?, field(4)?, field(5)?, field(6)?],
        };
        let [table, binding, module, file, span] = starts.map(|start| {
            let places = (u64::from(start)..).take(TEXT_LIMIT);
            let bytes = places.map_while(|at| image.array(map.strings.checked_add(at)?));
            let bytes = Vec::from_iter(bytes.map(|[byte]| byte).take_while(|&byte| byte != 0));
            String::from_utf8_lossy(&bytes).into_owned()
        });
        // `43:59-81`, or `(43,59)-(45,7)`.
        let line = span.trim_start_matches('(').split([':', ',']).next();
        Some(Origin {
            table,
            binding,
            module,
            file,
            line: line.and_then(|line| line.parse().ok()).unwrap_or(0),
        })
    }
}

impl Map {
    fn read(image: &mut Image, header: u64) -> Option<Self> {
        let mut field = |number: u64| word(image, header.checked_add(8 * number)?);
        let (next, second, count) = (field(0)?, field(1)?, field(2)?);
        match second {
            _ if next != 0 || !(1..=TABLES_LIMIT).contains(&count) => None,
            // From GHC 9.8 on, the second word is a flag: 1 if the entries and strings
            // are compressed.
            0 => {
                let size = field(5)?;
                let mut strides = [SHORT_ENTRY, LONG_ENTRY].into_iter();
                Some(Self {
                    count,
                    addresses: (field(3)?, 8),
                    entries: (field(4)?, strides.find(|each| each * count == size)?),
                    strings: field(6)?,
                    module: field(8).map_or(0, |names| (names >> 32) as u32),
                })
            }
            1 => None,
            strings => Some(Self {
                count,
                addresses: (header + INLINE_HEADER, INLINE_ENTRY),
                entries: (header + INLINE_HEADER + 8, INLINE_ENTRY),
                strings,
                module: 0,
            }),
        }
    }
}

fn word(image: &mut Image, address: u64) -> Option<u64> {
    image.array(address).map(u64::from_le_bytes)
}
