//! Switches on the BPF functions that only some recordings want.
//!
//! Older kernels verify every function that a program refers to, even where a constant rules the
//! call out. So the objects call a stub, `NAME__off`, and libbpf leaves out `NAME` and whatever
//! only it calls. Switching on points those calls' relocations at `NAME`.

use std::borrow::Cow;

use rootward_elf::ElfFile;

const STAND_IN: &[u8] = b"__off";
const SECTION_LIMIT: u64 = 16 << 20;
const SYMBOL_SIZE: usize = 24;
const RELOCATION_SIZE: usize = 16;
/// Where a relocation has the index of its symbol.
const SYMBOL_IN_RELOCATION: usize = 12;

/// Our own object, with Python's functions switched on if they are wanted.
pub(crate) fn switched(object: &[u8], python: bool) -> Cow<'_, [u8]> {
    if !python {
        return object.into();
    }
    let switched = switch_on(object, b"rw_python_");
    switched
        .expect("the functions are compiled into the object")
        .into()
}

fn switch_on(object: &[u8], prefix: &[u8]) -> Option<Vec<u8>> {
    let elf = ElfFile::parse(object.to_vec()).ok()?;
    let table = elf.section(".symtab")?;
    let symbols = elf.section_bytes(table, SECTION_LIMIT).ok()?;
    let strings = elf.sections().get(table.link as usize)?;
    let strings = elf.section_bytes(strings, SECTION_LIMIT).ok()?;
    let names = symbols.as_chunks::<SYMBOL_SIZE>().0.iter().map(|symbol| {
        let start = u32::from_le_bytes(*symbol.first_chunk()?) as usize;
        strings.get(start..)?.split(|&byte| byte == 0).next()
    });
    let names = names.collect::<Option<Vec<_>>>()?;

    let mut switched = object.to_vec();
    let calls = elf.section(".rel.text")?;
    let calls = &mut switched[calls.offset.0 as usize..][..calls.size as usize];
    for relocation in calls.as_chunks_mut::<RELOCATION_SIZE>().0 {
        let symbol = relocation[SYMBOL_IN_RELOCATION..].first_chunk_mut()?;
        let called = names.get(u32::from_le_bytes(*symbol) as usize)?;
        if let Some(wanted) = called.strip_suffix(STAND_IN)
            && wanted.starts_with(prefix)
        {
            *symbol = (names.iter().position(|name| *name == wanted)? as u32).to_le_bytes();
        }
    }
    Some(switched)
}
