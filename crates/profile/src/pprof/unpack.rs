//! From a file's bytes to a pprof message, in bounded memory.

use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};
use prost::{DecodeError, Message};

use super::message;
use crate::Error;
use crate::error::at_most;

/// An entry can take two bytes in the file and seventy in memory, so a limit on bytes
/// is not enough.
const MAX_ENTRIES: usize = 32_000_000;

/// The tags of samples and locations, which hold lists of their own.
const NESTING_TAGS: [u32; 2] = [2, 4];

pub(super) fn unpack(bytes: Vec<u8>) -> Result<message::Profile, Error> {
    let not_pprof = |error: DecodeError| Error::NotPprof(error.to_string());
    let entries = count_entries(&bytes, &NESTING_TAGS).map_err(not_pprof)?;
    at_most(entries, MAX_ENTRIES, "entries")?;
    message::Profile::decode(&bytes[..]).map_err(not_pprof)
}

/// Counts a message's fields, and those inside its `nesting` fields, until past the limit.
fn count_entries(mut bytes: &[u8], nesting: &[u32]) -> Result<usize, DecodeError> {
    let mut count = 0;
    while !bytes.is_empty() && count <= MAX_ENTRIES {
        let (tag, wire_type) = decode_key(&mut bytes)?;
        let before = bytes;
        skip_field(wire_type, tag, &mut bytes, DecodeContext::default())?;
        count += 1;
        if wire_type == WireType::LengthDelimited && nesting.contains(&tag) {
            let mut field = &before[..before.len() - bytes.len()];
            prost::decode_length_delimiter(&mut field)?;
            count += count_entries(field, &[])?;
        }
    }
    Ok(count)
}
