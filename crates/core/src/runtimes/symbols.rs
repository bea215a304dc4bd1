//! Finds the functions, variables and thread-local variables that a runtime, a locator or a probe asks for.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::ops::Range;

use memchr::memmem;
use object::elf::{self, Rela64, Sym64};
use object::{LittleEndian as LE, Pod};
use rootward_elf::{ElfAddress, ElfFile, FileOffset, Relocation, Section};
use rootward_unwind::state::{TLS_BY_DESCRIPTOR, TLS_BY_MODULE, TLS_BY_OFFSET, TLS_FIXED};
use zerocopy::FromBytes;

use crate::arch::tls;

const SECTION_LIMIT: u64 = 1 << 30;
#[cfg(target_arch = "x86_64")]
const NAMES_LIMIT: u64 = 64 << 20;
const LONGEST_NAME: usize = 256;

struct Table {
    entries: Vec<Sym64<LE>>,
    strings: Vec<u8>,
}

pub(crate) struct Symbols<'a> {
    elf: &'a ElfFile,
    dynamic: Option<Table>,
    full: Option<Table>,
}

impl<'a> Symbols<'a> {
    pub(crate) fn read(elf: &'a ElfFile) -> Self {
        let table = |name| {
            let section = elf.section(name)?;
            let strings = elf.sections().get(section.link as usize)?;
            Some(Table {
                entries: entries(elf, section)?,
                strings: elf.section_bytes(strings, SECTION_LIMIT).ok()?,
            })
        };
        let (dynamic, full) = (table(".dynsym"), table(".symtab"));
        Self { elf, dynamic, full }
    }

    /// A function's code, with the parts that a compiler split off or cloned, such as `run.cold`.
    pub(super) fn function(&self, name: &str) -> Result<Vec<Range<FileOffset>>, String> {
        let parts = self.defined(name, b"\0.").filter_map(|symbol| {
            let start = self.elf.offset_of(ElfAddress(symbol.st_value.get(LE)))?;
            let end = FileOffset(start.0.checked_add(symbol.st_size.get(LE))?);
            (symbol.st_type() == elf::STT_FUNC && start < end).then_some(start..end)
        });
        let mut parts = Vec::from_iter(parts);
        parts.sort_by_key(|part| part.start);
        parts.dedup();
        (!parts.is_empty())
            .then_some(parts)
            .ok_or_else(|| self.lacks("function", name))
    }

    /// The same, with the part that it is entered by first.
    #[allow(dead_code, reason = "any runtime may be removed")]
    pub(super) fn whole_function(&self, name: &str) -> Result<Vec<Range<FileOffset>>, String> {
        let (mut parts, entry) = (self.function(name)?, ElfAddress(self.address(name)?));
        parts.sort_by_key(|part| Some(part.start) != self.elf.offset_of(entry));
        Ok(parts)
    }

    pub(crate) fn address(&self, name: &str) -> Result<u64, String> {
        self.value("symbol", name, false)
    }

    /// The ELF address of a function that is no IFUNC.
    pub(crate) fn entry(&self, name: &str) -> Option<u64> {
        let mut functions = self.defined(name, b"\0");
        Some(
            functions
                .find(|it| it.st_type() == elf::STT_FUNC)?
                .st_value
                .get(LE),
        )
    }

    /// Whether the dynamic loader can bind other files to this symbol of the file's.
    pub(crate) fn exports(&self, name: &str) -> bool {
        self.exported(name)
            .any(|(rest, address)| rest.is_empty() && address != 0)
    }

    /// Whether the file needs one of these symbols of another's. A weak reference does not count.
    pub(crate) fn imports(&self, wanted: &BTreeSet<String>) -> bool {
        self.dynamic.iter().any(|table| {
            let needed = table.entries.iter().filter(|it| {
                it.st_shndx.get(LE) == elf::SHN_UNDEF && it.st_bind() != elf::STB_WEAK
            });
            let mut names = needed.filter_map(|it| {
                CStr::from_bytes_until_nul(table.strings.get(it.st_name.get(LE) as usize..)?).ok()
            });
            names.any(|it| wanted.contains(&*it.to_string_lossy()))
        })
    }

    /// The name of the function that the loader puts in a slot, or else its ELF address.
    pub(crate) fn bound_to(&self, slot: ElfAddress) -> Option<Result<String, u64>> {
        let tables = [".rela.plt", ".rela.dyn"]
            .map(|name| entries::<Rela64<LE>>(self.elf, self.elf.section(name)?));
        let mut all = tables.iter().flatten().flatten();
        let relocation = all.find(|it| it.r_offset.get(LE) == slot.0)?;
        let kind = self
            .elf
            .architecture()?
            .relocation(relocation.r_type(LE, false));
        match (kind, relocation.r_sym(LE, false)) {
            (None, 0) => Some(Err(relocation.r_addend.get(LE) as u64)),
            (Some(Relocation::Import), index) => {
                let table = self.dynamic.as_ref()?;
                let start = table.entries.get(index as usize)?.st_name.get(LE) as usize;
                let name = CStr::from_bytes_until_nul(table.strings.get(start..)?).ok()?;
                Some(Ok(name.to_string_lossy().into()))
            }
            _ => None,
        }
    }

    /// The ELF addresses of a variable.
    #[allow(dead_code, reason = "any runtime may be removed")]
    pub(super) fn object(&self, name: &str) -> Option<Range<u64>> {
        let symbol = self.defined(name, b"\0").next()?;
        let start = symbol.st_value.get(LE);
        Some(start..start.checked_add(symbol.st_size.get(LE))?)
    }

    /// The exported symbols whose names begin so, each with the rest of its name and its address.
    pub(super) fn exported(&self, start: &str) -> impl Iterator<Item = (String, u64)> {
        self.dynamic.iter().flat_map(move |table| {
            table.entries.iter().filter_map(move |symbol| {
                let spelled = table.strings.get(symbol.st_name.get(LE) as usize..)?;
                let rest = CStr::from_bytes_until_nul(spelled.strip_prefix(start.as_bytes())?);
                let rest = rest.ok().filter(|it| it.count_bytes() < LONGEST_NAME)?;
                Some((rest.to_string_lossy().into(), symbol.st_value.get(LE)))
            })
        })
    }

    /// How BPF finds a thread-local variable: one of the `TLS_*` kinds, and its constant.
    pub(super) fn thread_local(&self, name: &str) -> Result<(u32, u64), String> {
        let offset = self.value("thread-local variable", name, true)?;
        let fixed = self.block_from_thread_pointer();
        let fixed = fixed.map(|block| (TLS_FIXED, offset.wrapping_add_signed(block)));
        fixed.or_else(|| self.by_relocation(offset)).ok_or_else(|| {
            format!("{name} cannot be found in a thread; build with -ftls-model=initial-exec")
        })
    }

    /// The symbols whose name is `name` and then one of `endings`.
    fn defined(&self, name: &str, endings: &[u8]) -> impl Iterator<Item = &Sym64<LE>> {
        self.dynamic
            .iter()
            .chain(&self.full)
            .flat_map(move |table| {
                table.entries.iter().filter(move |symbol| {
                    let spelled = table.strings.get(symbol.st_name.get(LE) as usize..);
                    let next = spelled.and_then(|it| it.strip_prefix(name.as_bytes())?.first());
                    symbol.st_shndx.get(LE) != elf::SHN_UNDEF
                        && next.is_some_and(|it| endings.contains(it))
                })
            })
    }

    /// Prefers a global symbol. A static one is used only if it is unique, since several source
    /// files may each define the name.
    fn value(&self, sort: &str, name: &str, thread_local: bool) -> Result<u64, String> {
        let all = self.defined(name, b"\0");
        let all = all.filter(|symbol| (symbol.st_type() == elf::STT_TLS) == thread_local);
        let (local, global): (Vec<&Sym64<LE>>, _) =
            all.partition(|symbol| symbol.st_bind() == elf::STB_LOCAL);
        match (&global[..], &local[..]) {
            ([symbol, ..], _) | ([], [symbol]) => Ok(symbol.st_value.get(LE)),
            ([], []) => Err(self.lacks(sort, name)),
            _ => Err(format!("that file has several static symbols {name}")),
        }
    }

    fn lacks(&self, sort: &str, name: &str) -> String {
        let stripped = self.full.is_none().then_some(", and is stripped");
        format!(
            "that file has no {sort} {name}{}",
            stripped.unwrap_or_default()
        )
    }

    /// How far from the thread pointer an executable's TLS block starts. `None` for a shared
    /// library, whose block lies wherever the dynamic loader puts it.
    fn block_from_thread_pointer(&self) -> Option<i64> {
        let mut segments = self.elf.segments().iter();
        let block = segments.find(|it| it.kind == elf::PT_TLS.0)?;
        // Of files with a dynamic section, only executables have DT_DEBUG, static PIEs included.
        let tags = self
            .elf
            .section(".dynamic")
            .map(|it| entries::<[object::U64<LE>; 2]>(self.elf, it));
        const DT_DEBUG: u64 = 21;
        if tags.is_some_and(|tags| {
            tags.iter()
                .flatten()
                .all(|[tag, _]| tag.get(LE) != DT_DEBUG)
        }) {
            return None;
        }
        tls::executable_block(block)
    }

    /// Locates a library's thread-local variable through a GOT entry that the loader fills in. The
    /// entry of any variable that the library defines will do, since they share one TLS block.
    fn by_relocation(&self, offset: u64) -> Option<(u32, u64)> {
        let dynamic = self.dynamic.as_ref()?;
        let is_glibc = dynamic.strings.windows(6).any(|text| text == b"GLIBC_");
        let tables = [".rela.dyn", ".rela.plt"].into_iter();
        let tables =
            tables.filter_map(|name| entries::<Rela64<LE>>(self.elf, self.elf.section(name)?));
        tables.flatten().find_map(|relocation| {
            let index = relocation.r_sym(LE, false) as usize;
            let symbol = dynamic.entries.get(index)?;
            if index != 0 && symbol.st_shndx.get(LE) == elf::SHN_UNDEF {
                return None;
            }
            let entry = u64::from(u32::try_from(relocation.r_offset.get(LE)).ok()?) << 32;
            let its_offset = symbol
                .st_value
                .get(LE)
                .wrapping_add_signed(relocation.r_addend.get(LE));
            let (kind, offset) = match relocation.r_type(LE, false) {
                tls::OFFSET_RELOCATION => (TLS_BY_OFFSET, offset.wrapping_sub(its_offset)),
                tls::DESCRIPTOR_RELOCATION if is_glibc => {
                    let offset = offset.wrapping_sub(its_offset) as u32;
                    return Some((
                        TLS_BY_DESCRIPTOR,
                        entry.checked_add(8 << 32)? | u64::from(offset),
                    ));
                }
                tls::MODULE_RELOCATION if is_glibc => (TLS_BY_MODULE, offset),
                _ => return None,
            };
            Some((kind, entry | u64::from(offset as u32)))
        })
    }
}

/// Whether a file exports or imports a name that holds one of these.
pub(crate) fn mentions(elf: &ElfFile, names: &[&str]) -> bool {
    let all = elf.dynamic_names();
    names
        .iter()
        .any(|it| memmem::find(&all, it.as_bytes()).is_some())
}

/// Whether a section has one of these texts.
#[cfg(target_arch = "x86_64")]
pub(super) fn contains(elf: &ElfFile, section: &str, texts: &[&str]) -> bool {
    let bytes = elf.section(section);
    let bytes = bytes.and_then(|it| elf.section_bytes(it, NAMES_LIMIT).ok());
    bytes.is_some_and(|all| {
        texts
            .iter()
            .any(|it| memmem::find(&all, it.as_bytes()).is_some())
    })
}

/// The value that a file holds for an ELF address.
pub(super) fn initial_value<T: FromBytes>(elf: &ElfFile, address: u64) -> Option<T> {
    let (offset, size) = (elf.offset_of(ElfAddress(address))?, size_of::<T>() as u64);
    T::read_from_bytes(&elf.source().read(offset, size, size).ok()?).ok()
}

fn entries<T: Pod>(elf: &ElfFile, section: &Section) -> Option<Vec<T>> {
    let bytes = elf.section_bytes(section, SECTION_LIMIT).ok()?;
    Some(object::slice_from_all_bytes(&bytes).ok()?.to_vec())
}
