//! Why a file could not be read.

/// Why a file could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system refused a read.
    #[error("cannot read the file: {0}")]
    Io(#[from] std::io::Error),
    /// The file is not a 64-bit little-endian ELF file.
    #[error("not a 64-bit ELF file")]
    NotElf64,
    /// The file contradicts itself.
    #[error("malformed ELF file: {0}")]
    Malformed(String),
    /// A part of the file is larger than rootward reads.
    #[error("a part of the file takes {size} bytes, over the limit of {limit}")]
    TooLarge {
        /// The size that the file claims.
        size: u64,
        /// The most that is read.
        limit: u64,
    },
    /// Reading a part of the file might leave other processes short of memory.
    #[error("too little memory is available to read {0} bytes of it")]
    LowMemory(u64),
}

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}
