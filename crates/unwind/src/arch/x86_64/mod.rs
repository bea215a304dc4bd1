//! x86-64.

pub(crate) mod cfi;
#[cfg(test)]
mod decode_tests;
pub(crate) mod derive;
pub(crate) mod landing;
pub(crate) mod registers;
pub(crate) mod signing;
