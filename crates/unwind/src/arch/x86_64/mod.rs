//! x86-64.

pub(crate) mod cfi;
pub(crate) mod derive;
pub(crate) mod landing;
pub(crate) mod libc;
pub(crate) mod registers;
