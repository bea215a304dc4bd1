//! Finds the static probes that a file declares in `.note.stapsdt`.

use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::NoteIterator;
use rootward_elf::{ElfAddress, ElfFile, FileOffset, Section};
use rootward_kernel::{SemaphoreRepair, UserSite};
use wildmatch::WildMatch;

use super::user::ProbedFile;
use crate::Error;
use crate::support::suggestions;

const LARGEST_NOTES: u64 = 16 << 20;

/// One site of a probe.
#[derive(Clone)]
pub(super) struct Declared {
    /// `PROVIDER:NAME`.
    pub(super) name: String,
    pub(super) site: UserSite,
    pub(super) arguments: String,
}

/// Every site of the probes `PROVIDER:NAME`, or `NAME`, in order of name.
pub(super) fn named(file: &ProbedFile, wanted: &str) -> Result<Vec<Declared>, Error> {
    let (declared, pattern) = (
        declared(&file.elf).unwrap_or_default(),
        WildMatch::new(wanted),
    );
    let is_wanted = |it: &&Declared| {
        let bare = it.name.split_once(':').map(|(_, bare)| bare);
        pattern.matches(&it.name) || bare.is_some_and(|bare| pattern.matches(bare))
    };
    let mut found = Vec::from_iter(declared.iter().filter(is_wanted).cloned());
    found.sort_unstable_by(|a, b| (&a.name, a.site).cmp(&(&b.name, b.site)));
    found.dedup_by_key(|it| it.site.offset);
    if !found.is_empty() {
        return Ok(found);
    }
    let hint = match (
        suggestions(wanted, declared.iter().map(|it| &it.name)),
        declared.first(),
    ) {
        (_, None) => ", nor any other".into(),
        (hint, Some(Declared { name: example, .. })) if hint.is_empty() => {
            format!("; `readelf -n` lists those it has, such as {example}")
        }
        (hint, _) => hint,
    };
    Err(Error::input(format!(
        "{} has no USDT probe {wanted}{hint}",
        file.path.display()
    )))
}

/// Finds the semaphores that the kernel would increment in the wrong place. It uses the first
/// writable mapping of the semaphore's file page (see `find_ref_ctr_vma()`), and lld and mold may
/// map that page twice, first as the end of the RELRO segment.
pub(super) fn repairs(elf: &ElfFile, sites: &[UserSite]) -> Result<Vec<SemaphoreRepair>, Error> {
    let page = rustix::param::page_size() as u64;
    let is_shadowed = |semaphore: &u64| {
        let writable = elf.loaded_segments().filter(|segment| segment.writable);
        (writable.map(|segment| segment.offset.0.saturating_add(segment.size)))
            .any(|end| (semaphore / page * page + 1..=*semaphore).contains(&end))
    };
    let mut semaphores = Vec::from_iter(sites.iter().map(|site| site.semaphore));
    semaphores.retain(is_shadowed);
    semaphores.sort_unstable();
    let repairs = semaphores.chunk_by(u64::eq).map(|same| {
        let start = first_code(elf)?;
        let semaphore = elf.address_of(FileOffset(same[0]))?;
        Some(SemaphoreRepair {
            site: elf.offset_of(start)?.0,
            distance: (semaphore.0.wrapping_sub(start.0) as i64).try_into().ok()?,
            count: same.len().try_into().ok()?,
        })
    });
    repairs.collect::<Option<_>>().ok_or_else(|| {
        Error::input(
            "the kernel cannot switch this probe on, since its semaphore shares a page with another \
             segment: link the file with `-z separate-loadable-segments`",
        )
    })
}

/// Code that runs once the file is relocated, before its other code does.
fn first_code(elf: &ElfFile) -> Option<ElfAddress> {
    let initializer = elf.section(".init").map(|section| section.address);
    initializer.or(Some(elf.entry()).filter(|entry| entry.0 != 0))
}

fn declared(elf: &ElfFile) -> Option<Vec<Declared>> {
    let bytes = elf
        .section_bytes(elf.section(".note.stapsdt")?, LARGEST_NOTES)
        .ok()?;
    let notes = NoteIterator::<FileHeader64<LittleEndian>>::new(LittleEndian, 4, &bytes).ok()?;
    let notes = notes
        .map_while(Result::ok)
        .filter(|note| note.name() == b"stapsdt");
    let base = elf.section(".stapsdt.base");
    let sites = notes.filter_map(|note| parse(elf, base, note.desc()));
    Some(sites.collect())
}

/// Three addresses, then the provider, the name and the arguments, each ended by a zero.
fn parse(elf: &ElfFile, base: Option<&Section>, note: &[u8]) -> Option<Declared> {
    let (addresses, text) = note.split_at_checked(24)?;
    let address = |index: usize| u64::from_le_bytes(addresses.as_chunks().0[index]);
    let (site, linked_base, semaphore) = (address(0), address(1), address(2));
    // Prelinking moves a file and leaves its notes as they were.
    let shift = base.map_or(0, |base| base.address.0.wrapping_sub(linked_base));
    let offset = |address: u64| Some(elf.offset_of(ElfAddress(address.wrapping_add(shift)))?.0);

    let mut words = text.split(|&byte| byte == 0).map(String::from_utf8_lossy);
    let site = UserSite {
        offset: offset(site)?,
        semaphore: if semaphore == 0 {
            0
        } else {
            offset(semaphore)?
        },
    };
    Some(Declared {
        name: format!("{}:{}", words.next()?, words.next()?),
        site,
        arguments: words.next().unwrap_or_default().into(),
    })
}

/// Reads a file's notes.
#[cfg(fuzzing)]
pub fn fuzz_usdt(elf: &ElfFile) {
    for each in declared(elf).unwrap_or_default() {
        super::fields::Scope::of_usdt("", &each.arguments);
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    /// Guards against a search of the sections for each note, which would take a minute here.
    #[test]
    fn many_notes_among_many_sections_are_read() {
        const NOTES: u64 = 300_000;
        const SECTIONS: u64 = 65_000;
        let note = [
            &b"\x08\0\0\0\x1c\0\0\0\x03\0\0\0stapsdt\0"[..],
            &[0; 24],
            b"a\0b\0",
        ]
        .concat();
        let (names_at, notes_at, notes_size) = (120, 136, NOTES * note.len() as u64);
        let header: [u64; 8] = [
            0x01_0102_464c_457f,
            0,
            0,
            0,
            64,
            notes_at + notes_size,
            0,
            SECTIONS << 32 | 1,
        ];
        let segment: [u64; 7] = [1, 0, 0, 0, 1, 1, 1];
        let sections: [[u64; 8]; 2] = [
            [0, 0, 0, names_at, 16, 0, 0, 0],
            [1, 0, 0, notes_at, notes_size, 0, 0, 0],
        ];
        let file = [
            header.as_bytes(),
            segment.as_bytes(),
            b"\0.note.stapsdt\0\0",
            &note.repeat(NOTES as usize),
            sections.as_bytes(),
            &vec![0; 64 * SECTIONS as usize],
        ];
        let elf = ElfFile::parse(file.concat()).unwrap();
        assert_eq!(declared(&elf).unwrap().len() as u64, NOTES);
    }
}
