//! Names such as `memcpy@plt` for PLT stubs, which no symbol table lists.

use std::ops::Range;

use object::{LittleEndian as LE, elf};
use rootward_elf::{ElfFile, Relocation, Section, c_string};
use rustc_hash::FxHashMap;

use crate::arch::{self, Callee};
use crate::limits::read_section;
use crate::symbol_table::{SymbolTable, read_table, section_of_kind, symbols_in};

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];
const PLT_LIMIT: u64 = 16 << 20;

/// What a relocation puts in a slot.
#[derive(Clone, Copy)]
enum Target {
    /// An offset in the dynamic strings.
    Named(u32),
    /// The result of the IFUNC resolver at this address.
    Resolver(u64),
}

#[derive(Default)]
pub(crate) struct Stubs {
    /// Sorted.
    stubs: Vec<(Range<u64>, Target)>,
    strings: Vec<u8>,
}

/// The sections that hold stubs.
pub(crate) fn sections(file: &ElfFile) -> impl Iterator<Item = &Section> {
    SECTIONS.iter().filter_map(|name| file.section(name))
}

impl Stubs {
    pub fn read(file: &ElfFile) -> Self {
        let Some(architecture) = file.architecture() else {
            return Self::default();
        };
        let table = section_of_kind(file, elf::SHT_DYNSYM.0);
        let table = table.and_then(|table| read_table(file, table).ok());
        let (symbols, strings) = table.unwrap_or_default();
        let target = |relocation: &elf::Rela64<LE>| {
            let kind = relocation.r_type(LE, false);
            match architecture.relocation(kind)? {
                Relocation::Resolved => Some(Target::Resolver(
                    relocation.r_addend.get(LE).cast_unsigned(),
                )),
                Relocation::Import => {
                    let symbol = symbols_in(&symbols).get(relocation.r_sym(LE, false) as usize)?;
                    Some(Target::Named(symbol.st_name.get(LE)))
                }
            }
        };
        let tables = [".rela.plt", ".rela.dyn", ".rela.iplt"].map(|name| {
            let bytes = file.section(name).map(|s| read_section(file, s));
            bytes.and_then(Result::ok).unwrap_or_default()
        });
        let tables: [&[elf::Rela64<LE>]; 3] = (tables.each_ref())
            .map(|bytes| object::slice_from_all_bytes(bytes).unwrap_or_default());
        let slots: FxHashMap<_, _> = (tables.iter().copied().flatten())
            .filter_map(|relocation| Some((relocation.r_offset.get(LE), target(relocation)?)))
            .collect();

        let mut stubs = Vec::new();
        for section in sections(file) {
            let code = file.section_bytes(section, PLT_LIMIT).unwrap_or_default();
            let mut at = 0;
            while let Some(rest) = code.get(at..) {
                let start = section.address.0.wrapping_add(at as u64);
                let (size, callee) = arch::plt_stub(architecture, rest, start);
                let target = callee.and_then(|callee| match callee {
                    Callee::Slot(address) => slots.get(&address).copied(),
                    Callee::Relocation(index) => target(tables[0].get(index as usize)?),
                });
                stubs.extend(target.map(|t| (start..start.saturating_add(size as u64), t)));
                at += size;
            }
        }
        stubs.sort_unstable_by_key(|(extent, _)| extent.start);
        Self { stubs, strings }
    }

    /// The symbol that the stub at `address` calls.
    pub fn callee(&self, address: u64, symbols: &SymbolTable) -> Option<String> {
        let after = self.stubs.partition_point(|stub| stub.0.start <= address);
        let (extent, target) = &self.stubs[after.checked_sub(1)?];
        let name = match *target {
            Target::Named(at) => String::from_utf8_lossy(c_string(&self.strings, at as usize)?),
            Target::Resolver(resolver) => symbols.indirect_name(resolver)?,
        };
        (extent.contains(&address) && !name.is_empty()).then(|| name.into_owned())
    }
}
