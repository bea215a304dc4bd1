//! Where a file's bytes come from.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::{Error, FileOffset};

const BLOCK: usize = 1 << 16;

/// The bytes of a file: on disk, or in memory as the vDSO's are.
#[derive(Clone, Debug)]
pub enum Source {
    /// An open regular file.
    File(Arc<File>),
    /// A copy in memory.
    Memory(Arc<[u8]>),
}

impl Source {
    /// The present size in bytes.
    pub fn size(&self) -> Result<u64, Error> {
        Ok(match self {
            Self::File(file) => file.metadata()?.len(),
            Self::Memory(bytes) => bytes.len() as u64,
        })
    }

    /// Fills `buffer` from `offset`, or fails.
    pub fn read_into(&self, offset: FileOffset, buffer: &mut [u8]) -> Result<(), Error> {
        match self {
            Self::File(file) => file.read_exact_at(buffer, offset.0)?,
            Self::Memory(bytes) => buffer.copy_from_slice(
                bytes
                    .get(offset.0 as usize..)
                    .and_then(|rest| rest.get(..buffer.len()))
                    .ok_or_else(past_the_end)?,
            ),
        }
        Ok(())
    }

    /// Reads `size` bytes. A size over `limit` or past the end is refused before any allocation,
    /// as is one that there is no memory for.
    pub fn read(&self, offset: FileOffset, size: u64, limit: u64) -> Result<Vec<u8>, Error> {
        if offset.0.saturating_add(size) > self.size()? {
            return Err(past_the_end());
        }
        if size > limit {
            return Err(Error::TooLarge { size, limit });
        }
        afford(size)?;
        let mut bytes = vec![0; size as usize];
        self.read_into(offset, &mut bytes)?;
        Ok(bytes)
    }

    /// Passes all the bytes to `each`, a block at a time.
    pub fn read_all(&self, mut each: impl FnMut(&[u8])) -> Result<(), Error> {
        let size = self.size()?;
        let mut buffer = vec![0; BLOCK];
        for offset in (0..size).step_by(BLOCK) {
            let block = &mut buffer[..(size - offset).min(BLOCK as u64) as usize];
            self.read_into(FileOffset(offset), block)?;
            each(block);
        }
        Ok(())
    }
}

/// Asks for twice `size`, to leave room for what is built from the bytes, such as an unwind table.
pub(crate) fn afford(size: u64) -> Result<(), Error> {
    let is_granted = rootward_memory::can_afford(size.saturating_mul(2));
    is_granted.then_some(()).ok_or(Error::LowMemory(size))
}

fn past_the_end() -> Error {
    Error::Malformed("it points past its own end".into())
}

impl From<File> for Source {
    fn from(file: File) -> Self {
        Self::File(Arc::new(file))
    }
}

impl From<Vec<u8>> for Source {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Memory(bytes.into())
    }
}
