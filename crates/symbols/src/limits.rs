//! Reads that are bounded, whatever a file claims.

use rootward_elf::{ElfFile, Error, Section, inflation_limit};

/// The most that is held in memory of any one section.
pub(crate) const SECTION_LIMIT: u64 = 2 << 30;
/// The most that one file's compressed DWARF may take, all of which is held in memory.
const INFLATED_LIMIT: u64 = 4 << 30;

/// A section's bytes, decompressed.
pub(crate) fn read_section(elf: &ElfFile, section: &Section) -> Result<Vec<u8>, Error> {
    elf.section_bytes(section, SECTION_LIMIT)
}

/// Refuses sections that are too large together once decompressed. They may share their bytes.
pub(crate) fn check_inflation<'a>(
    elf: &ElfFile,
    sections: impl Iterator<Item = &'a Section>,
) -> Result<(), Error> {
    let sizes = sections.filter_map(|section| elf.inflated_size(section));
    let size = sizes.fold(0, u64::saturating_add);
    let limit = INFLATED_LIMIT.min(inflation_limit(elf.source().size()?));
    if size > limit {
        return Err(Error::TooLarge { size, limit });
    }
    Ok(())
}
