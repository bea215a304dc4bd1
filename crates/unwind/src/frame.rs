//! What a frame's 64 bits mean.

use rootward_elf::FileOffset;

use crate::state::{
    FRAME_ANONYMOUS, FRAME_ITEM, FRAME_OFFSET_BITS, FRAME_RECURSION, ITEM_LABEL,
    ITEM_RUNTIME_SHIFT, ITEM_TEXT, ITEM_VALUE_BITS,
};

/// Stands for one file's contents within a recording. IDs start at 1 and are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId(pub u32);

impl FileId {
    /// The frame at offset 0 of this file.
    pub fn first_frame(self) -> u64 {
        u64::from(self.0) << FRAME_OFFSET_BITS
    }
}

/// One frame of a user stack. For a caller, the location is inside its call instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Frame {
    /// A place in a file.
    File(FileId, FileOffset),
    /// An address in executable memory that has no file.
    Anonymous(u64),
    /// Marks where repeated frames of a recursion were folded away.
    Recursion,
    /// A runtime's own frame, or a label.
    Item(Item),
}

/// A runtime's own frame, or a label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Item(u64);

impl Item {
    /// A runtime's frame with a numeric value. Only the value's low bits are kept.
    pub fn new(runtime: u32, tag: u8, value: u64) -> Self {
        let runtime = u64::from(runtime & 31) << ITEM_RUNTIME_SHIFT;
        Self(FRAME_ITEM | runtime | u64::from(tag & 15) << ITEM_VALUE_BITS | Self(value).value())
    }

    /// The number of the runtime that produced it.
    pub fn runtime(self) -> u32 {
        (self.0 >> ITEM_RUNTIME_SHIFT & 31) as u32
    }

    /// Which of that runtime's sorts of frame or label it is.
    pub fn tag(self) -> u8 {
        (self.0 >> ITEM_VALUE_BITS & 15) as u8
    }

    /// A number, or the key of a text.
    pub fn value(self) -> u64 {
        self.0 & ((1 << ITEM_VALUE_BITS) - 1)
    }

    /// Whether it is a label.
    pub fn is_label(self) -> bool {
        self.0 & ITEM_LABEL != 0
    }

    /// Whether its value is the key of a text.
    pub fn is_text(self) -> bool {
        self.0 & ITEM_TEXT != 0
    }
}

impl Frame {
    /// The 64 bits that the walker keeps for this frame.
    pub fn pack(self) -> u64 {
        match self {
            Self::File(id, offset) => id.first_frame() | offset.0,
            Self::Anonymous(address) => FRAME_ANONYMOUS | address,
            Self::Recursion => FRAME_RECURSION,
            Self::Item(item) => item.0,
        }
    }

    /// Unpacks a frame that the walker kept.
    pub fn unpack(bits: u64) -> Self {
        if bits == FRAME_RECURSION {
            Self::Recursion
        } else if bits & FRAME_ITEM != 0 {
            Self::Item(Item(bits))
        } else if bits & FRAME_ANONYMOUS != 0 {
            Self::Anonymous(bits & !FRAME_ANONYMOUS)
        } else {
            let offset = FileOffset(bits & ((1 << FRAME_OFFSET_BITS) - 1));
            Self::File(FileId((bits >> FRAME_OFFSET_BITS) as u32), offset)
        }
    }
}
