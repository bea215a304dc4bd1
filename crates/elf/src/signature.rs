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

/// Where a parameter is at the function's entry, as far as its description says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Location {
    /// Presumably where the calling convention puts it.
    #[default]
    Unstated,
    /// By its DWARF number.
    Register(u16),
    /// The optimiser has taken it out, or passes something else in its place.
    Gone,
}

/// One of a function's parameters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// It may be empty.
    pub name: String,
    /// Its type.
    pub kind: ValueKind,
    /// Its place.
    pub location: Location,
}

impl Parameter {
    /// One whose place is not stated.
    pub fn new(name: String, kind: ValueKind) -> Self {
        Self {
            name,
            kind,
            location: Location::Unstated,
        }
    }
}

/// A function's parameters and result.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    /// In order.
    pub parameters: Vec<Parameter>,
    /// `None` if there is none, or it is not described.
    pub result: Option<ValueKind>,
    /// Whether the compiler has changed how it is called, as by dropping a parameter.
    pub is_altered: bool,
}
