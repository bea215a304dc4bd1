//! Reads objects from V8's heap. The collector may move any of them meanwhile, so each is checked
//! for its type.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::layout::Layout;
use crate::runtimes::memory::Memory;

/// An array has its length and then its elements, and a string its length and then its parts.
const ARRAY_LENGTH: u64 = 8;
const STRING_LENGTH: u64 = 12;
pub(super) const CONTENTS: u64 = 16;
/// In a string's instance type: see instance-type.h.
const REPRESENTATION: u64 = 7;
const SEQUENTIAL: u64 = 0;
const CONCATENATED: u64 = 1;
const EXTERNAL: u64 = 2;
const SLICED: u64 = 3;
const THIN: u64 = 5;
const ONE_BYTE: u64 = 8;
const UNCACHED: u64 = 16;
/// The most pieces that a string is put together from.
const MOST_PIECES: usize = 4096;
/// One function's tables have at most a few hundred kilobytes.
const TABLE_LIMIT: u64 = 2 << 20;
const NAME_LIMIT: u64 = 1024;

/// A tagged pointer.
pub(super) type Object = u64;

/// A run of a string's characters: their address, how many, and the size of each.
pub(super) struct Piece(u64, u64, u64);

#[derive(Clone, Copy)]
pub(super) struct Heap<'a> {
    pub(super) memory: &'a Memory,
    pub(super) layout: &'a Layout,
    pub(super) map_types: &'a RefCell<MapTypes>,
}

/// The instance types of the maps that were met lately. The maps of the types that we look for are
/// V8's own, which stay where they are for as long as their isolate lives.
pub(super) type MapTypes = FxHashMap<Object, u64>;

impl Heap<'_> {
    pub(super) fn field(&self, object: Object, offset: u64) -> Option<u64> {
        self.memory.read(address(object, offset)?)
    }

    pub(super) fn integer(&self, object: Object, offset: u64) -> Option<i32> {
        let word = self.field(object, offset).filter(|&it| it as u32 == 0)?;
        Some((word >> 32) as i32)
    }

    pub(super) fn type_of(&self, object: Object) -> Option<u64> {
        let (map, mut known) = (self.field(object, 0)?, self.map_types.borrow_mut());
        if let Some(&kind) = known.get(&map) {
            return Some(kind);
        }
        let kind = self.memory.number(address(map, self.layout.map_type)?, 2)?;
        known.insert(map, kind);
        Some(kind)
    }

    pub(super) fn of_type(&self, object: Object, wanted: u64) -> Option<Object> {
        (self.type_of(object)? == wanted).then_some(object)
    }

    /// An array's element, be it a weak reference or not.
    pub(super) fn element(&self, array: Object, index: u64) -> Option<Object> {
        let length = u64::try_from(self.integer(array, ARRAY_LENGTH)?).ok()?;
        (index < length).then(|| Some(self.field(array, CONTENTS + 8 * index)? & !2))?
    }

    /// The bytes of an array whose contents start at `offset`.
    pub(super) fn bytes(&self, array: Object, offset: u64) -> Option<Vec<u8>> {
        let length = u64::try_from(self.integer(array, ARRAY_LENGTH)?).ok()?;
        self.memory.bytes(
            address(array, offset)?,
            Some(length).filter(|&it| it <= TABLE_LIMIT)?,
        )
    }

    /// A short string, if it reads the same twice.
    pub(super) fn name(&self, string: Object) -> Option<String> {
        let read = || {
            let mut units = Vec::new();
            self.characters(string, NAME_LIMIT, |unit| units.push(unit))?;
            Some(String::from_utf16_lossy(&units))
        };
        read().filter(|first| read().as_ref() == Some(first))
    }

    /// Gives each of a string's first `limit` UTF-16 units to `take`.
    pub(super) fn characters(
        &self,
        string: Object,
        limit: u64,
        mut take: impl FnMut(u16),
    ) -> Option<()> {
        for Piece(start, count, width) in self.pieces(string, limit)? {
            let bytes = self.memory.bytes(start, count * width)?;
            match width {
                1 => bytes.into_iter().for_each(|it| take(it.into())),
                _ => bytes
                    .as_chunks()
                    .0
                    .iter()
                    .for_each(|&it| take(u16::from_ne_bytes(it))),
            }
        }
        Some(())
    }

    fn length(&self, string: Object) -> Option<u64> {
        self.memory.number(address(string, STRING_LENGTH)?, 4)
    }

    fn pieces(&self, string: Object, limit: u64) -> Option<Vec<Piece>> {
        // Each is a string, and the range of it that is wanted.
        let mut wanted = vec![(string, 0, self.length(string)?.min(limit))];
        let mut pieces = Vec::new();
        for _ in 0..MOST_PIECES {
            let Some((string, start, end)) = wanted.pop() else {
                return Some(pieces);
            };
            let kind = self
                .type_of(string)
                .filter(|&it| it < self.layout.types.first_non_string)?;
            let part = |index: u64| self.field(string, CONTENTS + 8 * index);
            let first = match kind & REPRESENTATION {
                _ if start >= end => continue,
                SEQUENTIAL => address(string, CONTENTS)?,
                // The resource has the pointer then, after its own table of virtual functions.
                EXTERNAL if kind & UNCACHED != 0 => self.memory.read(part(0)?.checked_add(8)?)?,
                EXTERNAL => part(1)?,
                CONCATENATED => {
                    let split = self.length(part(0)?)?;
                    wanted.push((
                        part(1)?,
                        start.saturating_sub(split),
                        end.saturating_sub(split),
                    ));
                    wanted.push((part(0)?, start, end.min(split)));
                    continue;
                }
                SLICED | THIN => {
                    let shift = if kind & REPRESENTATION == SLICED {
                        part(1)? >> 32
                    } else {
                        0
                    };
                    wanted.push((part(0)?, start + shift, end + shift));
                    continue;
                }
                _ => return None,
            };
            let width = if kind & ONE_BYTE == 0 { 2 } else { 1 };
            pieces.push(Piece(first.checked_add(start * width)?, end - start, width));
        }
        None
    }
}

fn address(object: Object, offset: u64) -> Option<u64> {
    (object & 7 == 1).then(|| (object - 1).checked_add(offset))?
}
