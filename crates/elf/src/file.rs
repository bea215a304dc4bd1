//! A file's headers, and reads by section or address.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use object::elf;
use object::{CompressedData, CompressionFormat, LittleEndian as LE, Pod};

use crate::{Architecture, ElfAddress, Error, FileOffset, Source};

/// The most that a header table or the section names may take.
const HEADERS_LIMIT: u64 = 16 << 20;
/// Bounds the linear search that translates each address. Real files have under twenty.
const PROGRAM_HEADERS_LIMIT: u16 = 1024;
/// The highest compression ratio accepted for data that inflates past [`ANY_RATIO_SIZE`] bytes.
const RATIO_LIMIT: u64 = 200;
const ANY_RATIO_SIZE: u64 = 16 << 20;

/// The largest decompressed size that is accepted for `stored_size` compressed bytes.
pub fn inflation_limit(stored_size: u64) -> u64 {
    stored_size.saturating_mul(RATIO_LIMIT).max(ANY_RATIO_SIZE)
}

/// A program header.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    /// `PT_LOAD` and so on.
    pub kind: u32,
    /// Whether it is mapped executable.
    pub executable: bool,
    /// Whether it is mapped writable.
    pub writable: bool,
    /// Where it starts in the file.
    pub offset: FileOffset,
    /// Where it starts in memory.
    pub address: ElfAddress,
    /// How many of its bytes the file holds.
    pub size: u64,
    /// How many bytes it takes in memory.
    pub memory_size: u64,
    /// Its alignment.
    pub align: u64,
}

/// A section header.
#[derive(Clone, Debug)]
pub struct Section {
    /// Its name, such as `.text`.
    pub name: String,
    /// `SHT_PROGBITS` and so on.
    pub kind: u32,
    /// The `SHF_*` bits.
    pub flags: u64,
    /// Where it starts in the file.
    pub offset: FileOffset,
    /// Where it starts in memory, or 0.
    pub address: ElfAddress,
    /// Its size as stored.
    pub size: u64,
    /// The index of a related section.
    pub link: u32,
}

/// A 64-bit ELF file whose headers have been read.
#[derive(Clone, Debug)]
pub struct ElfFile {
    source: Source,
    architecture: Option<Architecture>,
    entry: ElfAddress,
    segments: Vec<Segment>,
    sections: Vec<Section>,
    dynamic_names: Arc<Mutex<Weak<Vec<u8>>>>,
}

impl ElfFile {
    /// Reads the headers. Broken section headers count as none, since the loader ignores them too.
    pub fn parse(source: impl Into<Source>) -> Result<Self, Error> {
        let source = source.into();
        let header = table::<elf::FileHeader64<LE>>(&source, 0, 1).map_err(|_| Error::NotElf64)?[0];
        if !object::bytes_of(&header).starts_with(b"\x7fELF\x02\x01") {
            return Err(Error::NotElf64);
        }
        Ok(Self {
            architecture: Architecture::of(header.e_machine.get(LE)),
            entry: ElfAddress(header.e_entry.get(LE)),
            segments: segments(&source, &header)?,
            sections: sections(&source, &header).unwrap_or_default(),
            dynamic_names: Arc::default(),
            source,
        })
    }

    /// The names of what it exports and imports, or none. They can take megabytes, so they are
    /// read again only if no earlier result is still held.
    pub fn dynamic_names(&self) -> Arc<Vec<u8>> {
        const LIMIT: u64 = 64 << 20;
        let mut held = self
            .dynamic_names
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let read = || self.section_bytes(self.section(".dynstr")?, LIMIT).ok();
        let names = held
            .upgrade()
            .unwrap_or_else(|| read().unwrap_or_default().into());
        *held = Arc::downgrade(&names);
        names
    }

    /// The file's bytes.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The CPU that its code is for, if rootward can read such code.
    pub fn architecture(&self) -> Option<Architecture> {
        self.architecture
    }

    /// Where execution starts, or 0 in most libraries.
    pub fn entry(&self) -> ElfAddress {
        self.entry
    }

    /// The program headers, up to 1,024.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The segments that the loader maps.
    pub fn loaded_segments(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|s| s.kind == elf::PT_LOAD.0)
    }

    /// Every section header, in index order.
    pub fn sections(&self) -> &[Section] {
        &self.sections
    }

    /// The section of this name, if the file holds its bytes.
    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections
            .iter()
            .find(|s| s.name == name && s.kind != elf::SHT_NOBITS.0)
    }

    /// The size that a section claims to have once decompressed, if it is compressed.
    pub fn inflated_size(&self, section: &Section) -> Option<u64> {
        let is_compressed = section.flags & elf::SHF_COMPRESSED.0 != 0;
        let header = is_compressed
            .then(|| table::<elf::CompressionHeader64<LE>>(&self.source, section.offset.0, 1));
        Some(header?.ok()?[0].ch_size.get(LE))
    }

    /// A section's bytes, decompressed. More than `limit` bytes are refused, as are more than the
    /// [`inflation_limit`].
    pub fn section_bytes(&self, section: &Section, limit: u64) -> Result<Vec<u8>, Error> {
        let stored = self.source.read(section.offset, section.size, limit)?;
        if section.flags & elf::SHF_COMPRESSED.0 == 0 {
            return Ok(stored);
        }
        let (header, data) = object::from_bytes::<elf::CompressionHeader64<LE>>(&stored)
            .map_err(|()| Error::Malformed("a compressed section has no header".into()))?;
        let size = header.ch_size.get(LE);
        let limit = limit.min(inflation_limit(section.size));
        if size > limit {
            return Err(Error::TooLarge { size, limit });
        }
        crate::source::afford(size)?;
        let format = match header.ch_type.get(LE) {
            elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
            elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
            _ => CompressionFormat::Unknown,
        };
        let compressed = CompressedData {
            format,
            data,
            uncompressed_size: size,
        };
        Ok(compressed.decompress()?.into_owned())
    }

    /// The address at which a byte of the file is loaded.
    pub fn address_of(&self, offset: FileOffset) -> Option<ElfAddress> {
        self.loaded_segments().find_map(|segment| {
            let within = offset.0.checked_sub(segment.offset.0)?;
            (within < segment.size).then(|| ElfAddress(segment.address.0.wrapping_add(within)))
        })
    }

    /// Up to `limit` bytes from `address` to its segment's end, for a table of no stated size.
    pub fn rest_of_segment(&self, address: ElfAddress, limit: u64) -> Option<Vec<u8>> {
        let size = self.loaded_segments().find_map(|segment| {
            let within = address.0.checked_sub(segment.address.0)?;
            segment.size.checked_sub(within).filter(|&rest| rest > 0)
        })?;
        let offset = self.offset_of(address)?;
        self.source.read(offset, size.min(limit), limit).ok()
    }

    /// Where the file holds the byte that is loaded at `address`.
    pub fn offset_of(&self, address: ElfAddress) -> Option<FileOffset> {
        self.loaded_segments().find_map(|segment| {
            let within = address.0.checked_sub(segment.address.0)?;
            (within < segment.size).then(|| FileOffset(segment.offset.0.wrapping_add(within)))
        })
    }
}

fn table<T: Pod>(source: &Source, offset: u64, count: u64) -> Result<Vec<T>, Error> {
    let size = count.saturating_mul(size_of::<T>() as u64);
    let bytes = source.read(FileOffset(offset), size, HEADERS_LIMIT)?;
    object::slice_from_all_bytes(&bytes)
        .map(<[T]>::to_vec)
        .map_err(|()| Error::Malformed("a header table is cut short".into()))
}

fn segments(source: &Source, header: &elf::FileHeader64<LE>) -> Result<Vec<Segment>, Error> {
    let (offset, count) = (header.e_phoff.get(LE), header.e_phnum.get(LE));
    let count = count.min(PROGRAM_HEADERS_LIMIT);
    let headers = table::<elf::ProgramHeader64<LE>>(source, offset, count.into())?;
    let segments = headers.iter().map(|header| Segment {
        kind: header.p_type.get(LE).0,
        executable: header.p_flags.get(LE).0 & elf::PF_X.0 != 0,
        writable: header.p_flags.get(LE).0 & elf::PF_W.0 != 0,
        offset: FileOffset(header.p_offset.get(LE)),
        address: ElfAddress(header.p_vaddr.get(LE)),
        size: header.p_filesz.get(LE),
        memory_size: header.p_memsz.get(LE),
        align: header.p_align.get(LE),
    });
    Ok(segments.collect())
}

fn sections(source: &Source, header: &elf::FileHeader64<LE>) -> Result<Vec<Section>, Error> {
    let (offset, count) = (header.e_shoff.get(LE), header.e_shnum.get(LE));
    let headers = table::<elf::SectionHeader64<LE>>(source, offset, count.into())?;
    let Some(names) = headers.get(usize::from(header.e_shstrndx.get(LE).0)) else {
        return Ok(Vec::new());
    };
    let (offset, size) = (names.sh_offset.get(LE), names.sh_size.get(LE));
    let names = source.read(FileOffset(offset), size, HEADERS_LIMIT)?;
    let name_at = |start: u32| {
        let rest = names.get(start as usize..).unwrap_or_default();
        let name = rest[..rest.len().min(255)].split(|&byte| byte == 0).next();
        String::from_utf8_lossy(name.unwrap_or_default()).into_owned()
    };
    let sections = headers.iter().map(|header| Section {
        name: name_at(header.sh_name.get(LE)),
        kind: header.sh_type.get(LE).0,
        flags: header.sh_flags.get(LE).0,
        offset: FileOffset(header.sh_offset.get(LE)),
        address: ElfAddress(header.sh_addr.get(LE)),
        size: header.sh_size.get(LE),
        link: header.sh_link.get(LE),
    });
    Ok(sections.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn program_headers_past_the_limit_are_left_out() {
        let mut bytes = vec![0; 64 + 56 * 60_000];
        bytes[..6].copy_from_slice(b"\x7fELF\x02\x01");
        bytes[32] = 64;
        bytes[56..58].copy_from_slice(&60_000_u16.to_le_bytes());
        assert_eq!(ElfFile::parse(bytes).unwrap().segments().len(), 1024);
    }
}
