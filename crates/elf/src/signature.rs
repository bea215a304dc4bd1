//! The types that a function takes and returns, as DWARF or BTF has them.

/// As much of a type as it takes to find a value and to read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    /// An integer, a character, a boolean or an enumeration.
    Integer {
        /// 1, 2, 4 or 8.
        bytes: u8,
        /// Whether it may be negative.
        is_signed: bool,
    },
    /// An address.
    Pointer,
    /// A floating-point number.
    Float,
    /// A struct or anything else that may take several registers, or none.
    Compound,
}

impl ValueKind {
    /// An integer of this size, if one register holds it.
    pub fn integer(bytes: u64, is_signed: bool) -> Self {
        match bytes {
            1 | 2 | 4 | 8 => Self::Integer {
                bytes: bytes as u8,
                is_signed,
            },
            _ => Self::Compound,
        }
    }
}

/// A function's parameters and result.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    /// Each with its name, which may be empty.
    pub parameters: Vec<(String, ValueKind)>,
    /// `None` if there is none, or it is not described.
    pub result: Option<ValueKind>,
    /// Whether the compiler has changed how it is called, as by dropping a parameter.
    pub is_altered: bool,
}
