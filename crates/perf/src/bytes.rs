//! Takes little-endian fields off the front of a record, and never reads past its end.

/// `PATH_MAX`. Text is limited since a name is copied for each of its samples or frames.
const MAX_TEXT_BYTES: usize = 4096;

/// What is wrong with some of perf's data.
#[derive(Clone, Copy, Debug)]
pub struct Damaged(pub &'static str);

/// The bytes that are still to be read.
#[derive(Clone, Copy)]
pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    /// The next `count` bytes.
    pub fn take(&mut self, count: u64) -> Result<&'a [u8], Damaged> {
        let taken = usize::try_from(count)
            .ok()
            .and_then(|count| self.0.split_off(..count));
        taken.ok_or(Damaged(
            "a field runs past the end of its record or section",
        ))
    }

    /// What is left once `count` bytes are passed over.
    pub fn after(mut self, count: u64) -> Result<Self, Damaged> {
        self.take(count).map(|_| self)
    }

    fn number<const SIZE: usize>(&mut self) -> Result<[u8; SIZE], Damaged> {
        let mut number = [0; SIZE];
        number.copy_from_slice(self.take(SIZE as u64)?);
        Ok(number)
    }

    /// The next 2 bytes, as a number.
    pub fn u16(&mut self) -> Result<u16, Damaged> {
        self.number().map(u16::from_le_bytes)
    }

    /// The next 4 bytes, as a number.
    pub fn u32(&mut self) -> Result<u32, Damaged> {
        self.number().map(u32::from_le_bytes)
    }

    /// The next 8 bytes, as a number.
    pub fn u64(&mut self) -> Result<u64, Damaged> {
        self.number().map(u64::from_le_bytes)
    }

    /// All that is left, as words.
    pub fn words(self) -> impl Iterator<Item = u64> {
        self.0.as_chunks().0.iter().copied().map(u64::from_le_bytes)
    }

    /// All that is left, up to a NUL.
    pub fn until_nul(self) -> &'a [u8] {
        let text = &self.0[..self.0.len().min(MAX_TEXT_BYTES)];
        text.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// The same, as text.
    pub fn text(self) -> String {
        String::from_utf8_lossy(self.until_nul()).into_owned()
    }

    /// A length, and that much padded text.
    pub fn sized_text(&mut self) -> Result<String, Damaged> {
        let length = self.u32()?;
        Ok(Bytes(self.take(length.into())?).text())
    }
}
