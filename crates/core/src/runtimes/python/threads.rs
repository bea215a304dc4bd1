//! Reads the name of a `threading.Thread` from its attributes, as CPython's dictobject.c and
//! pycore_dict.h lay those out.

use super::abi::PythonLayout;
use super::code;
use crate::runtimes::memory::Memory;

/// In a type of 3.10, where its objects have their dictionaries.
const DICT_OFFSET: u64 = 288;
/// The words of a class among which it has the keys that its objects share.
const CLASS_WORDS: std::ops::Range<u64> = 104..120;
const SPLIT: u8 = 2;
const MOST_ATTRIBUTES: u64 = 512;
const LONGEST_NAME: u64 = 256;

pub(super) struct Objects<'a> {
    pub(super) memory: &'a Memory,
    pub(super) layout: &'a PythonLayout,
}

/// A dictionary's keys, each with its value or with 0 if the values are elsewhere.
type Entries = Vec<(u64, u64)>;

impl Objects<'_> {
    pub(super) fn thread_name(&self, thread: u64) -> Option<String> {
        let (entries, values) = self.attributes(thread)?;
        let find = |name| {
            let mut keys = entries.iter();
            keys.position(|it| self.string(it.0).is_some_and(|it| it == name))
        };
        // 3.10 does not tell this class's method from others of its name.
        find("_ident")?;
        let index = find("_name")?;
        self.string(match values {
            0 => entries[index].1,
            _ => self.word(values, 8 * index as u64)?,
        })
    }

    /// An object's keys, and the address of its values or 0.
    fn attributes(&self, object: u64) -> Option<(Entries, u64)> {
        let (header, minor) = (u64::from(self.layout.bytes_size), self.layout.minor);
        let class = self.word(object, header - 8)?;
        let before = |distance: u64| self.word(object, distance.wrapping_neg());
        // From 3.13, an array of values starts with its size.
        let skipped = if minor >= 13 { 8 } else { 0 };
        let (dictionary, values) = match minor {
            10 => (self.word(object, self.word(class, DICT_OFFSET)?)?, 0),
            11 => (before(24)?, before(32)?),
            12 => Some(before(24)?).map(|it| {
                if it & 1 == 0 {
                    (it, 0)
                } else {
                    (0, it.wrapping_add(1))
                }
            })?,
            // Without the GIL, headers are larger and have no links for the collector before them.
            _ => (
                before(if header > 16 { 8 } else { 24 })?,
                object + header + skipped,
            ),
        };
        if dictionary != 0 {
            let values = self.word(dictionary, header + 24)?;
            let values = if values == 0 {
                0
            } else {
                values.wrapping_add(skipped)
            };
            return Some((self.entries(self.word(dictionary, header + 16)?)?, values));
        }
        let keys = CLASS_WORDS.filter_map(|index| self.word(class, 8 * index));
        let mut shared = keys.filter(|&it| self.word(it, 10).is_some_and(|it| it as u8 == SPLIT));
        let has_names = |it: &Entries| it.first().is_some_and(|it| self.string(it.0).is_some());
        Some((
            shared.find_map(|it| self.entries(it).filter(has_names))?,
            values,
        ))
    }

    fn entries(&self, keys: u64) -> Option<Entries> {
        let [_, second, _, fourth, fifth] = self.memory.read::<[u64; 5]>(keys)?;
        let [_, index_logarithm, kind, ..] = second.to_le_bytes();
        let (start, count, words) = match self.layout.minor {
            10 => (40 + (second << u8::from(second > 0xff) & 0xffff), fifth, 3),
            _ => (
                32 + (1 << (index_logarithm & 15)),
                fourth,
                if kind == 0 { 3 } else { 2 },
            ),
        };
        let size = 8 * words * Some(count).filter(|&it| it <= MOST_ATTRIBUTES)?;
        let bytes = self.memory.bytes(keys.wrapping_add(start), size)?;
        let entries = bytes.as_chunks::<8>().0.chunks_exact(words as usize);
        let pairs = entries.filter_map(|it| it.last_chunk().copied());
        Some(
            pairs
                .map(|it: [_; 2]| it.map(u64::from_le_bytes).into())
                .collect(),
        )
    }

    fn string(&self, string: u64) -> Option<String> {
        let layout = self.layout;
        let flags = self.word(string, layout.string_state.into())? >> layout.string_kind_bit;
        let width = Some(flags & 7).filter(|it| [1, 2, 4].contains(it) && flags & 8 != 0)?;
        let length = self
            .word(string, layout.string_length.into())?
            .min(LONGEST_NAME);
        let is_ascii = flags & 16 != 0;
        let start = if is_ascii {
            layout.string_ascii
        } else {
            layout.string_compact
        };
        let bytes = self
            .memory
            .bytes(string.wrapping_add(start.into()), length * width)?;
        Some(code::string(&bytes, width))
    }

    fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.memory.read(base.wrapping_add(offset))
    }
}
