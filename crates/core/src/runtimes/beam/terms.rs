//! Reads the atoms and the strings that name Erlang's code.

use super::abi::{BEAM_ATOM, BEAM_ATOM_MASK};
use crate::runtimes::memory::Memory;

/// In an `Atom`: its length in bytes, and the pointer to those or to a binary that holds them.
const ATOM_LENGTH: u64 = 24;
const ATOM_TEXT: u64 = 32;
const SEGMENT_BITS: u64 = 10;
const TAG_MASK: u64 = 3;
const LIST: u64 = 1;
const BOXED: u64 = 2;
const SMALL: u64 = 15;
const NIL: u64 = 0x3b;
const LONGEST_STRING: usize = 1024;

pub(super) struct Terms<'a> {
    pub(super) memory: &'a Memory,
    /// The address of the pointer to the atom table's segments.
    pub(super) segments: u64,
}

pub(super) fn is_atom(term: u64) -> bool {
    term & BEAM_ATOM_MASK == BEAM_ATOM
}

impl Terms<'_> {
    /// `None` unless the table's first atom reads as what it always is.
    pub(super) fn atom(&self, term: u64) -> Option<String> {
        let index = is_atom(term).then_some(term >> 6)?;
        let is_binary = [false, true]
            .into_iter()
            .find(|&is_binary| self.text(0, is_binary).is_some_and(|it| it == "false"))?;
        self.text(index, is_binary)
    }

    /// A list of characters, or `None` if its memory now holds anything else.
    pub(super) fn string(&self, mut term: u64) -> Option<String> {
        let mut text = String::new();
        while term & TAG_MASK == LIST && text.len() < LONGEST_STRING {
            let [head, tail] = self.memory.read::<[u64; 2]>(term - LIST)?;
            let number = (head & SMALL == SMALL).then_some(head >> 4)?;
            text.push(char::from_u32(number.try_into().ok()?)?);
            term = tail;
        }
        (term == NIL || term & TAG_MASK == LIST).then_some(text)
    }

    /// From OTP 28 on, an atom's text is a binary.
    fn text(&self, index: u64, is_binary: bool) -> Option<String> {
        let word = |base: u64, offset: u64| self.memory.read::<u64>(base.wrapping_add(offset));
        let segment = word(word(self.segments, 0)?, 8 * (index >> SEGMENT_BITS))?;
        let atom = word(segment, 8 * (index % (1 << SEGMENT_BITS)))?;
        let (length, mut start) = (word(atom, ATOM_LENGTH)? as u16, word(atom, ATOM_TEXT)?);
        if is_binary {
            // A small binary has a header and its size in bits. A larger one has a base and a start.
            let binary = start.checked_sub(BOXED)?;
            start = match word(binary, 8)? == 8 * u64::from(length) {
                true => binary + 16,
                false => (word(binary, 8)? & !TAG_MASK).wrapping_add(word(binary, 16)? / 8),
            };
        }
        let bytes = self.memory.bytes(start, length.into())?;
        Some(String::from_utf8_lossy(&bytes).into())
    }
}
