//! Python's greenlets share their thread's stack, by copying parts of it to the heap and back. The
//! frames above a greenlet's entry belong to whichever greenlet ran there last, so following the
//! CFI past the entry gives false callers.

use memchr::memmem;
use object::{LittleEndian as LE, elf};
use rootward_elf::ElfFile;

use super::span::{CodeMap, Fixed, Origin, Span};

/// The most that is read of a symbol or string table. greenlet's take a hundredth of this.
const TABLE_LIMIT: u64 = 4 << 20;
/// Substrings of the functions' mangled names, in greenlet 2 and later.
const FUNCTIONS: [(&str, Fixed); 3] = [
    ("UserGreenlet15inner_bootstrap", Fixed::Root),
    ("slp_restore_state", Fixed::DeadEnd),
    ("copy_heap_to_stack", Fixed::DeadEnd),
];

/// A greenlet's entry, and the code that runs while its stack is half restored.
pub(super) fn find(file: &ElfFile, code: &CodeMap) -> Vec<Span> {
    let bytes = |name| {
        let section = file.section(name);
        (section.and_then(|it| file.section_bytes(it, TABLE_LIMIT).ok())).unwrap_or_default()
    };
    if memmem::find(&bytes(".dynstr"), b"PyInit__greenlet\0").is_none() {
        return Vec::new();
    }
    let mut found = Vec::new();
    for (table, names) in [(".dynsym", ".dynstr"), (".symtab", ".strtab")] {
        let (table, names) = (bytes(table), bytes(names));
        let symbols = object::slice_from_all_bytes::<elf::Sym64<LE>>(&table).unwrap_or_default();
        found.extend(symbols.iter().filter_map(|symbol| {
            let name = names.get(symbol.st_name.get(LE) as usize..)?;
            let name = name[..name.len().min(256)]
                .split(|&byte| byte == 0)
                .next()?;
            let is_named = |(part, _): &&(&str, _)| memmem::find(name, part.as_bytes()).is_some();
            let (_, fixed) = FUNCTIONS.iter().find(is_named)?;
            let (start, size) = (symbol.st_value.get(LE), symbol.st_size.get(LE));
            code.span(start, size, Origin::Fixed(*fixed))
        }));
    }
    found
}
