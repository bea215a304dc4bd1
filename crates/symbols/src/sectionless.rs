//! Finds the dynamic symbols of a file that has no section headers, as the loader does.

use object::{LittleEndian as LE, elf};
use rootward_elf::{ElfAddress, ElfFile};

use crate::limits::SECTION_LIMIT;

/// The raw entries and the strings.
pub(crate) fn dynamic_symbols(file: &ElfFile) -> Option<(Vec<u8>, Vec<u8>)> {
    let mut segments = file.segments().iter();
    let dynamic = segments.find(|segment| segment.kind == elf::PT_DYNAMIC.0)?;
    let read = |offset, size| file.source().read(offset, size, SECTION_LIMIT).ok();
    let bytes = read(dynamic.offset, dynamic.size)?;
    let entries = object::slice_from_all_bytes::<elf::Dyn64<LE>>(&bytes).ok()?;
    let value = |tag: elf::DynamicTag| {
        let entry = entries.iter().find(|entry| entry.d_tag.get(LE) == tag)?;
        Some(entry.d_val.get(LE))
    };
    // No tag gives the symbol table's length, so it is taken to end where the next of these starts.
    let neighbours = [
        elf::DT_STRTAB,
        elf::DT_VERSYM,
        elf::DT_GNU_HASH,
        elf::DT_HASH,
    ];
    let start = value(elf::DT_SYMTAB)?;
    let later = neighbours.into_iter().filter_map(value);
    let size = later.filter(|&address| address > start).min()? - start;
    let at = |address| file.offset_of(ElfAddress(address));
    Some((
        read(at(start)?, size - size % size_of::<elf::Sym64<LE>>() as u64)?,
        read(at(value(elf::DT_STRTAB)?)?, value(elf::DT_STRSZ)?)?,
    ))
}
