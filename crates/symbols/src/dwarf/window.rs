//! A section that is read in parts, when they are needed.

use std::borrow::Cow;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, OnceLock};

use rootward_elf::{ElfFile, FileOffset, NAME_LIMIT, Source, c_string};

use super::Error;
use crate::limits::{SECTION_LIMIT, read_section};

/// A file's size and time of last change.
type Stamp = (u64, i64, i64);

#[derive(Clone)]
enum Backing {
    File(Source, Stamp),
    Memory(Arc<Vec<u8>>),
}

/// A run of bytes in a file or in memory. An absent section is an empty one.
#[derive(Clone)]
pub(super) struct Window {
    backing: Backing,
    start: u64,
    pub size: u64,
    whole: OnceLock<Vec<u8>>,
}

impl Default for Window {
    fn default() -> Self {
        Self::from(Vec::new())
    }
}

impl From<Vec<u8>> for Window {
    fn from(bytes: Vec<u8>) -> Self {
        Self {
            start: 0,
            size: bytes.len() as u64,
            backing: Backing::Memory(Arc::new(bytes)),
            whole: OnceLock::new(),
        }
    }
}

impl Window {
    /// A compressed section has to be held whole; any other stays in its file.
    pub fn of_section(elf: &ElfFile, name: &str) -> Result<Self, Error> {
        let Some(section) = elf.section(name) else {
            return Ok(Self::default());
        };
        if section.flags & object::elf::SHF_COMPRESSED.0 != 0 {
            return Ok(read_section(elf, section)?.into());
        }
        let stamp = stamp(elf.source())?;
        let file = Self {
            backing: Backing::File(elf.source().clone(), stamp),
            size: stamp.0,
            ..Self::default()
        };
        file.part(section.offset.0, section.size)
    }

    pub fn part(&self, offset: u64, size: u64) -> Result<Self, Error> {
        if offset.saturating_add(size) > self.size {
            return Err(Error::OutOfBounds);
        }
        Ok(Self {
            backing: self.backing.clone(),
            start: self.start + offset,
            size,
            whole: OnceLock::new(),
        })
    }

    /// Up to `size` bytes at `offset`.
    pub fn read(&self, offset: u64, size: u64) -> Result<Cow<'_, [u8]>, Error> {
        let size = size.min(self.size.checked_sub(offset).ok_or(Error::OutOfBounds)?);
        let start = self.start + offset;
        match &self.backing {
            Backing::Memory(bytes) => Ok(bytes[start as usize..][..size as usize].into()),
            Backing::File(source, at_first) => {
                let bytes = match size as usize {
                    small @ ..=NAME_LIMIT => {
                        let mut bytes = vec![0; small];
                        (source.read_into(FileOffset(start), &mut bytes)).map(|()| bytes)
                    }
                    _ => source.read(FileOffset(start), size, SECTION_LIMIT),
                };
                // If the file was overwritten, the old offsets would give wrong names.
                if stamp(source)? != *at_first {
                    return Err(Error::Changed);
                }
                Ok(bytes?.into())
            }
        }
    }

    /// All of the bytes, which are then kept.
    pub fn whole(&self) -> Result<&[u8], Error> {
        if let Some(bytes) = self.whole.get() {
            return Ok(bytes);
        }
        Ok(match self.read(0, self.size)? {
            Cow::Borrowed(bytes) => bytes,
            Cow::Owned(bytes) => self.whole.get_or_init(|| bytes),
        })
    }

    /// The size of the unit or line program at `offset`, with its length field.
    pub fn record_size(&self, offset: u64) -> Result<u64, Error> {
        use gimli::Reader;
        let bytes = self.read(offset, 12)?;
        let (length, format) = super::slice(&bytes).read_initial_length()?;
        Ok((length as u64).saturating_add(format.initial_length_size().into()))
    }

    pub fn string(&self, offset: u64) -> Result<String, Error> {
        for size in [512, NAME_LIMIT as u64] {
            if let Some(bytes) = c_string(&self.read(offset, size)?, 0) {
                return Ok(String::from_utf8_lossy(bytes).into_owned());
            }
        }
        Ok(String::new())
    }
}

fn stamp(source: &Source) -> Result<Stamp, rootward_elf::Error> {
    Ok(match source {
        Source::File(file) => {
            let metadata = file.metadata()?;
            (metadata.len(), metadata.mtime(), metadata.mtime_nsec())
        }
        Source::Memory(bytes) => (bytes.len() as u64, 0, 0),
    })
}
