//! The entry points for `fuzz/`.

use std::fs::{self, File};
use std::path::Path;

use super::listing::{Listing, Writer};
use super::{kind, spelling::spell};

pub(super) fn fuzz(kind: u8, path: &Path, bytes: &[u8]) {
    match kind {
        b'j' | b'm' => listing(path, bytes, kind == b'j'),
        b'n' => texts(&String::from_utf8_lossy(bytes)),
        _ => {}
    }
}

/// Follows a perf map or a jitdump as it is written to `path`, in two parts.
fn listing(path: &Path, bytes: &[u8], is_dump: bool) {
    let mut listing = Listing::new(String::new(), is_dump);
    for (size, has_ended) in [(bytes.len() / 2, false), (bytes.len(), true)] {
        fs::write(path, &bytes[..size]).unwrap();
        listing.reopened(File::open(path));
        let writer = Writer {
            age_ns: u64::MAX,
            shares_clock: true,
            has_ended,
        };
        listing.look(writer, size as u64);
    }
    listing.trouble();
    for address in [0, 0x1000, 0x1010, 0x2000, u64::MAX] {
        if let Some(history) = listing.entries().history(address, Some(0), &[4..5, 40..50]) {
            for period in [0..1, 10..20, 0..u64::MAX] {
                history.name_during(&period);
            }
        }
    }
}

/// Reads a text as a listed name, and as a JVM's command line and environment.
fn texts(text: &str) {
    spell(text);
    kind::may_keep_frame_pointers(text, text);
}
