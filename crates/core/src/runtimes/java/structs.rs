//! HotSpot's description of its own structures, which it keeps for debuggers: see vmStructs.cpp.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::runtimes::memory::Memory;
use crate::runtimes::symbols::Symbols;

/// Real tables have under a thousand entries, of 48 bytes.
const MOST_ENTRIES: u64 = 1 << 14;
const LARGEST_ENTRY: u64 = 256;

/// The ELF addresses of the variables that lead to one table: its address, its stride, and the
/// offset of each column.
pub(super) struct Table<const COLUMNS: usize>(u64, u64, [u64; COLUMNS]);

pub(super) struct Tables {
    fields: Table<6>,
    types: Table<2>,
}

struct Field {
    /// Its offset, or the address of a static one.
    place: u64,
    kind: String,
}

/// A JVM's memory, read by the names of its fields.
pub(super) struct Vm {
    pub(super) memory: Arc<Memory>,
    /// By `Type::field`.
    fields: FxHashMap<String, Field>,
    sizes: FxHashMap<String, u64>,
}

impl Tables {
    pub(super) fn find(symbols: &Symbols<'_>) -> Result<Self, String> {
        let columns = [
            "TypeName",
            "FieldName",
            "TypeString",
            "IsStatic",
            "Offset",
            "Address",
        ];
        Ok(Self {
            fields: Table::find(symbols, "Struct", columns)?,
            types: Table::find(symbols, "Type", ["TypeName", "Size"])?,
        })
    }
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    fn find(symbols: &Symbols<'_>, of: &str, names: [&str; COLUMNS]) -> Result<Self, String> {
        let address = |part: &str| symbols.address(&format!("gHotSpotVM{of}{part}"));
        let mut columns = [0; COLUMNS];
        for (column, name) in columns.iter_mut().zip(names) {
            *column = address(&format!("Entry{name}Offset"))?;
        }
        Ok(Self(address("s")?, address("EntryArrayStride")?, columns))
    }

    /// Each row's words, up to the one whose first is 0.
    fn rows(&self, memory: &Memory, load_bias: u64) -> Option<Vec<[u64; COLUMNS]>> {
        let variable = |address: u64| memory.read::<u64>(address.wrapping_add(load_bias));
        let (start, stride) = (variable(self.0)?, variable(self.1)?.min(LARGEST_ENTRY));
        let (columns, mut rows) = (self.2.map(variable), Vec::new());
        for index in 0..MOST_ENTRIES {
            let (entry, mut row) = (
                memory.bytes(start.wrapping_add(index * stride), stride)?,
                [0; COLUMNS],
            );
            for (word, column) in row.iter_mut().zip(columns) {
                *word = u64::from_ne_bytes(*entry.get(column? as usize..)?.first_chunk()?);
            }
            if row[0] == 0 {
                return Some(rows);
            }
            rows.push(row);
        }
        None
    }
}

impl Vm {
    pub(super) fn read(memory: Arc<Memory>, tables: &Tables, load_bias: u64) -> Option<Self> {
        let mut strings = FxHashMap::default();
        let mut string = |at| {
            strings
                .entry(at)
                .or_insert_with(|| memory.c_string(at))
                .clone()
        };
        let (mut fields, mut sizes) = (FxHashMap::default(), FxHashMap::default());
        for [owner, name, kind, is_static, offset, address] in
            tables.fields.rows(&memory, load_bias)?
        {
            let field = Field {
                place: if is_static as u32 != 0 {
                    address
                } else {
                    offset
                },
                kind: string(kind).unwrap_or_default(),
            };
            fields.insert(format!("{}::{}", string(owner)?, string(name)?), field);
        }
        for [name, size] in tables.types.rows(&memory, load_bias)? {
            sizes.insert(string(name)?, size);
        }
        Some(Self {
            memory,
            fields,
            sizes,
        })
    }

    /// A field's offset, or a static one's address. `names` lists its spellings, split by `|`.
    pub(super) fn place(&self, names: &str) -> Option<u64> {
        Some(self.find(names)?.place)
    }

    pub(super) fn has(&self, names: &str) -> bool {
        self.find(names).is_some()
    }

    /// A field's type.
    pub(super) fn kind(&self, names: &str) -> Option<&str> {
        Some(&self.find(names)?.kind)
    }

    pub(super) fn size_of(&self, kind: &str) -> Option<u64> {
        self.sizes.get(kind).copied()
    }

    /// The value of a number or a pointer in the structure at `base`, whose width its type gives.
    pub(super) fn get(&self, base: u64, names: &str) -> Option<u64> {
        let Field { place, kind } = self.find(names)?;
        let kind = kind
            .trim_start_matches("const ")
            .trim_start_matches("volatile ");
        let size = if kind.contains('*') {
            8
        } else {
            self.size_of(kind)?
        };
        self.memory.number(base.wrapping_add(*place), size as usize)
    }

    pub(super) fn global(&self, names: &str) -> Option<u64> {
        self.get(0, names)
    }

    /// The address of each of the JVM's options, by name.
    pub(super) fn flags(&self) -> Option<FxHashMap<String, u64>> {
        let stride = self
            .size_of("JVMFlag")
            .or(self.size_of("Flag"))?
            .min(LARGEST_ENTRY);
        let first = self.global("JVMFlag::flags|Flag::flags")?;
        let count = self.global("JVMFlag::numFlags|Flag::numFlags")?;
        let address = self.place("JVMFlag::_addr|Flag::_addr")?;
        let flags = (0..count.min(MOST_ENTRIES)).filter_map(|index| {
            let flag = first.wrapping_add(index * stride);
            let name = self
                .memory
                .c_string(self.get(flag, "JVMFlag::_name|Flag::_name")?)?;
            Some((name, self.memory.read(flag.wrapping_add(address))?))
        });
        Some(flags.collect())
    }

    fn find(&self, names: &str) -> Option<&Field> {
        names.split('|').find_map(|name| self.fields.get(name))
    }
}
