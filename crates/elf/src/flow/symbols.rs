//! What symbols and relocations tell of control flow.

use std::ops::Range;

use object::{LittleEndian as LE, Pod, elf};
use rustc_hash::FxHashSet;

use crate::{ElfFile, Relocation, Section};

/// Larger symbol and relocation tables are skipped, which only makes the graph less certain.
const TABLE_LIMIT: u64 = 64 << 20;
const NAME_LIMIT: usize = 128;

/// Library functions that never return, besides those that [`never_returns`] matches by pattern.
const NEVER_RETURN: &str = "abort exit _exit _Exit quick_exit thrd_exit pthread_exit \
    __pthread_unwind_next err errx verr verrx longjmp _longjmp siglongjmp __longjmp_chk \
    __assert __assert_fail __assert_perror_fail __stack_chk_fail __chk_fail __fortify_fail \
    __libc_fatal __libc_start_main _dl_fatal_printf _dl_signal_error _dl_signal_exception \
    _Unwind_Resume __cxa_throw __cxa_rethrow __cxa_bad_cast __cxa_bad_typeid \
    __cxa_call_unexpected __cxa_call_terminate __cxa_throw_bad_array_new_length _ZSt9terminatev";

#[derive(Debug, Default)]
pub(super) struct Symbols {
    /// Entry addresses, sorted. Local symbols are left out, since they include `.cold` parts, which
    /// are not function entries.
    functions: Vec<u64>,
    /// The GOT slots of imports that never return.
    dead_end_slots: FxHashSet<u64>,
}

impl Symbols {
    pub fn read(elf: &ElfFile) -> Self {
        let mut symbols = Self::default();
        for name in [".dynsym", ".symtab"] {
            let bytes = bytes_of(elf, elf.section(name));
            let functions = records::<elf::Sym64<LE>>(&bytes).iter().filter(|symbol| {
                symbol.st_type() == elf::STT_FUNC
                    && symbol.st_bind() != elf::STB_LOCAL
                    && symbol.st_shndx.get(LE) != elf::SHN_UNDEF
            });
            (symbols.functions).extend(functions.map(|symbol| symbol.st_value.get(LE)));
            if name == ".dynsym" {
                symbols.dead_end_slots = dead_end_slots(elf, records(&bytes));
            }
        }
        symbols.functions.sort_unstable();
        symbols.functions.dedup();
        symbols
    }

    pub fn functions_in(&self, span: &Range<u64>) -> &[u64] {
        let before = |limit| self.functions.partition_point(|&start| start < limit);
        &self.functions[before(span.start)..before(span.end)]
    }

    pub fn is_dead_end(&self, slot: u64) -> bool {
        self.dead_end_slots.contains(&slot)
    }
}

fn dead_end_slots(elf: &ElfFile, symbols: &[elf::Sym64<LE>]) -> FxHashSet<u64> {
    let names = bytes_of(elf, elf.section(".dynstr"));
    let listed: FxHashSet<&[u8]> = NEVER_RETURN.split(' ').map(str::as_bytes).collect();
    let mut slots = FxHashSet::default();
    for section in [".rela.plt", ".rela.dyn"] {
        for relocation in records::<elf::Rela64<LE>>(&bytes_of(elf, elf.section(section))) {
            let kind = relocation.r_type(LE, false);
            if elf.architecture().and_then(|it| it.relocation(kind)) != Some(Relocation::Import) {
                continue;
            }
            let name = (symbols.get(relocation.r_sym(LE, false) as usize))
                .and_then(|symbol| names.get(symbol.st_name.get(LE) as usize..))
                .and_then(|rest| rest[..rest.len().min(NAME_LIMIT)].split(|&b| b == 0).next());
            if name.is_some_and(|name| listed.contains(name) || never_returns(name)) {
                slots.insert(relocation.r_offset.get(LE));
            }
        }
    }
    slots
}

/// Guesses from a part of the name. That is enough, since a wrong guess only drops an edge.
fn never_returns(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name);
    ["__throw_", "_assert_fail", "fatal", "Fatal", "panic"]
        .iter()
        .any(|part| name.contains(part))
}

fn bytes_of(elf: &ElfFile, section: Option<&Section>) -> Vec<u8> {
    let bytes = section.and_then(|section| elf.section_bytes(section, TABLE_LIMIT).ok());
    bytes.unwrap_or_default()
}

fn records<T: Pod>(bytes: &[u8]) -> &[T] {
    object::slice_from_all_bytes(bytes).unwrap_or_default()
}
