//! Reads names from a table of strings.

use std::ffi::CStr;

/// The most that is read of any one name.
pub const NAME_LIMIT: usize = 16 << 10;

/// The bytes before the first NUL at or after `start`.
pub fn c_string(bytes: &[u8], start: usize) -> Option<&[u8]> {
    let rest = bytes.get(start..)?;
    let name = CStr::from_bytes_until_nul(&rest[..rest.len().min(NAME_LIMIT)]);
    Some(name.ok()?.to_bytes())
}
