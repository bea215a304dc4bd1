//! A line in the format of perf's maps: `START SIZE NAME`, with the numbers in hex.

/// A line's start, size and name.
pub(crate) fn parse_line(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let mut rest = line
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(line)
        .trim_ascii();
    let mut number = || {
        let (field, after) = rest.split_at(rest.iter().position(u8::is_ascii_whitespace)?);
        rest = after.trim_ascii_start();
        let digits = match field {
            [b'0', b'x' | b'X', digits @ ..] => digits,
            digits => digits,
        };
        u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    Some((number()?, number()?, rest))
}
