//! Info tables, as in GHC's `InfoTables.h` and `ClosureTypes.h`.

use crate::flow::image::Image;

/// No closure has this many fields. The check rejects most instruction bytes that could pass for a
/// table, since they read as larger numbers.
const FIELDS_LIMIT: u64 = 4096;

/// The kind of code that follows an info table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InfoTable {
    /// A function's entry.
    Function {
        /// The most words of arguments that it takes on the stack.
        stack_arguments: u64,
    },
    /// A thunk's entry.
    Thunk,
    /// The entry of a constructor, or of one of the runtime's objects.
    Data,
    /// A return point.
    Return {
        /// The size of its frame, unless that varies.
        words: Option<u64>,
        /// Whether it is of a kind that only the runtime has, such as an update frame.
        is_special: bool,
    },
}

impl InfoTable {
    /// Whether the table belongs to a return point.
    pub fn is_return(self) -> bool {
        matches!(self, Self::Return { .. })
    }
}

pub(super) fn read(image: &mut Image, code: u64) -> Option<InfoTable> {
    if !code.is_multiple_of(8) || !image.is_code(code) {
        return None;
    }
    let mut word = |address: u64| image.array(address).map(u64::from_le_bytes);
    let kind = word(code.checked_sub(8)?)? as u32;
    if !(1..=65).contains(&kind) {
        return None;
    }
    let layout = word(code.checked_sub(16)?)?;
    let frame = |payload: Option<u64>| InfoTable::Return {
        words: payload.map(|words| words + 1),
        is_special: !matches!(kind, 30 | 31),
    };
    match kind {
        // RET_BCO and RET_FUN.
        29 | 32 => (layout == 0).then(|| frame(None)),
        // RET_BIG: the layout is the distance to a bitmap, whose first word is its length.
        31 => {
            let size = word(code.wrapping_add_signed((layout as i32).into()))?;
            (size < FIELDS_LIMIT << 4).then(|| frame(Some(size)))
        }
        // The other frames: the layout has the length in its low six bits, then a bit
        // for each word.
        30 | 33..=36 | 55..=57 | 65 => {
            (layout >> 6 >> (layout & 63) == 0).then(|| frame(Some(layout & 63)))
        }
        _ if (layout >> 32).max(layout & 0xffff_ffff) >= FIELDS_LIMIT => None,
        8..=14 => {
            let words = match word(code.checked_sub(24)?)? as u32 {
                // ARG_GEN has a bitmap. ARG_PPPPPP is the first pattern too long for the registers.
                0 => word(code.checked_sub(32)?)? & 63,
                pattern @ 26..=28 => u64::from(pattern) - 20,
                _ => 0,
            };
            let in_registers = image.elf.architecture()?.stg().register_arguments();
            let stack_arguments = words.saturating_sub(in_registers);
            Some(InfoTable::Function { stack_arguments })
        }
        15..=22 => Some(InfoTable::Thunk),
        _ => Some(InfoTable::Data),
    }
}
