//! Where functions start and end, from call frame information. Stripped files keep it.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EndianSlice, LittleEndian, UnwindSection};
use rootward_elf::{ElfAddress, ElfFile};

use crate::limits::{SECTION_LIMIT, read_section};
use crate::range_map::RangeMap;

/// The extent of each FDE.
#[derive(Default)]
pub struct FunctionBounds {
    /// Each FDE gets a distinct value, only so that adjacent ranges are not merged.
    functions: RangeMap<u32>,
}

impl FunctionBounds {
    /// Reads the FDEs of `files`, which are one program and its debug file.
    pub fn read<'a>(files: impl Iterator<Item = &'a ElfFile>) -> Self {
        let mut ranges = Vec::new();
        for elf in files {
            if let Some(section) = elf.section(".debug_frame")
                && let Ok(bytes) = read_section(elf, section)
            {
                let mut frames = gimli::DebugFrame::new(&bytes, LittleEndian);
                frames.set_address_size(8);
                collect(&frames, &BaseAddresses::default(), &mut ranges);
            }
            if let Some((address, bytes)) = eh_frame(elf) {
                let bases = BaseAddresses::default().set_eh_frame(address);
                collect(
                    &gimli::EhFrame::new(&bytes, LittleEndian),
                    &bases,
                    &mut ranges,
                );
            }
        }
        Self {
            functions: RangeMap::new(&ranges),
        }
    }

    /// The function that holds `address`.
    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        self.functions.get(address).map(|_| self.span(address))
    }

    /// The function that holds `address`, or else the gap between two functions.
    pub fn span(&self, address: u64) -> Range<u64> {
        self.functions.span(address)
    }
}

fn eh_frame(elf: &ElfFile) -> Option<(u64, Vec<u8>)> {
    if let Some(section) = elf.section(".eh_frame") {
        return Some((section.address.0, read_section(elf, section).ok()?));
    }
    if !elf.sections().is_empty() {
        return None;
    }
    let kind = object::elf::PT_GNU_EH_FRAME.0;
    let header = elf.segments().iter().find(|segment| segment.kind == kind)?;
    let bytes = elf
        .source()
        .read(header.offset, header.size.min(32), 32)
        .ok()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(header.address.0);
    let header = gimli::EhFrameHdr::new(&bytes, LittleEndian)
        .parse(&bases, 8)
        .ok()?;
    let address = header.eh_frame_ptr().direct().ok()?;
    let bytes = elf.rest_of_segment(ElfAddress(address), SECTION_LIMIT)?;
    Some((address, bytes))
}

fn collect<'a, S: UnwindSection<EndianSlice<'a, LittleEndian>>>(
    section: &S,
    bases: &BaseAddresses,
    ranges: &mut Vec<(Range<u64>, u32)>,
) {
    let mut cies = rustc_hash::FxHashMap::default();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        match entry {
            CieOrFde::Cie(cie) => drop(cies.insert(cie.offset(), cie)),
            CieOrFde::Fde(partial) => {
                let fde = partial.parse(|_, _, offset| {
                    let cie = cies.get(&gimli::UnwindOffset::into(offset)).cloned();
                    cie.ok_or(gimli::Error::UnsupportedOffset)
                });
                // Linkers leave the entries of discarded code at address 0.
                if let Some(fde) = fde.ok().filter(|fde| fde.initial_address() != 0) {
                    ranges.push((
                        fde.initial_address()..fde.end_address(),
                        ranges.len() as u32,
                    ));
                }
            }
        }
    }
}
