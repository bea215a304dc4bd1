//! perf's map format: lines of `START SIZE NAME`, with the numbers in hex.

use std::io::{self, BufRead, Read};

use super::history::{Entries, Period, name_from};
use crate::runtimes::map_line::parse_line;

pub(super) const SIZE_LIMIT: u64 = 256 << 20;
/// How much of a line is looked at.
const LINE_LIMIT: u64 = 4096;

/// Reads the complete lines among the `available` bytes, and returns how many bytes they took. A
/// last line with no newline counts only if the file `is_finished`.
pub(super) fn read(
    mut from: impl BufRead,
    available: u64,
    is_finished: bool,
    listed: &Period,
    into: &mut Entries,
) -> io::Result<u64> {
    let (mut used, mut line) = (0, Vec::new());
    while used < available && !into.is_overfull() {
        line.clear();
        let mut length = (&mut from).take(LINE_LIMIT).read_until(b'\n', &mut line)?;
        let is_overlong = line.last() != Some(&b'\n') && length as u64 == LINE_LIMIT;
        if is_overlong {
            length += from.skip_until(b'\n')?;
        }
        let has_end = line.last() == Some(&b'\n') || used + (length as u64) < available;
        if length == 0 || !(has_end || is_finished) {
            break;
        }
        used += length as u64;
        if let Some((start, size, name)) = parse_line(&line) {
            into.add(start, size, name_from(name), listed.clone());
        }
    }
    Ok(used)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_read_however_they_are_saved_and_only_when_whole() {
        let long = "x".repeat(9000);
        let whole = format!("\u{feff}10 8 a b\r\n\nnonsense\n0X20\t0x8  c\n30 8 {long}\n");
        let text = format!("{whole}40 8 partial");
        for (is_finished, used, last) in [(false, whole.len(), None), (true, text.len(), Some(7))] {
            let (mut entries, size) = (Entries::default(), text.len() as u64);
            let read = read(text.as_bytes(), size, is_finished, &(0..1), &mut entries);
            assert_eq!(read.unwrap(), used as u64);
            let name = |address| {
                entries
                    .history(address, Some(0), &[])?
                    .name_during(&(5..6))
                    .cloned()
            };
            assert_eq!(name(0x17).as_deref(), Some("a b"));
            assert_eq!(name(0x18), None);
            assert_eq!(name(0x20).as_deref(), Some("c"));
            assert_eq!(name(0x30).unwrap().len(), 1024);
            assert_eq!(name(0x40).map(|name| name.len()), last);
        }
    }
}
