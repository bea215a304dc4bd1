//! Takes little-endian fields off the front of a record, and never reads past its end.

use super::damaged;
use crate::Error;

/// `PATH_MAX`. Text is limited since a name is copied for each of its samples or frames.
const MAX_TEXT_BYTES: usize = 4096;

#[derive(Clone, Copy)]
pub(super) struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    pub fn take(&mut self, count: u64) -> Result<&'a [u8], Error> {
        let taken = usize::try_from(count)
            .ok()
            .and_then(|count| self.0.split_off(..count));
        taken.ok_or_else(|| damaged("a field runs past the end of its record or section"))
    }

    /// What is left once `count` bytes are passed over.
    pub fn after(mut self, count: u64) -> Result<Self, Error> {
        self.take(count).map(|_| self)
    }

    fn number<const SIZE: usize>(&mut self) -> Result<[u8; SIZE], Error> {
        let mut number = [0; SIZE];
        number.copy_from_slice(self.take(SIZE as u64)?);
        Ok(number)
    }

    pub fn u16(&mut self) -> Result<u16, Error> {
        self.number().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Error> {
        self.number().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, Error> {
        self.number().map(u64::from_le_bytes)
    }

    /// All that is left, as words.
    pub fn words(self) -> impl Iterator<Item = u64> {
        self.0.as_chunks().0.iter().copied().map(u64::from_le_bytes)
    }

    /// All that is left, up to a NUL.
    pub fn text(self) -> String {
        let text = &self.0[..self.0.len().min(MAX_TEXT_BYTES)];
        let text = text.split(|&byte| byte == 0).next();
        String::from_utf8_lossy(text.unwrap_or_default()).into_owned()
    }

    /// A length, and that much padded text.
    pub fn sized_text(&mut self) -> Result<String, Error> {
        let length = self.u32()?;
        Ok(Bytes(self.take(length.into())?).text())
    }
}
