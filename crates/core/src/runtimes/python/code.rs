//! Reads the strings and the tables of lines that code objects hold.

use rootward_symbols::Frame;

/// A code object, as far as a stack needs it.
pub(super) struct Code {
    name: String,
    file: String,
    first_line: u32,
    /// (End offset, source line) for each range of bytecode. The line is 0 if the range has none.
    lines: Vec<(i64, u32)>,
}

impl Code {
    pub(super) fn new(
        name: String,
        file: String,
        first_line: u32,
        table: &[u8],
        minor: u32,
    ) -> Self {
        let (mut bytes, mut end, mut line) = (table.iter().copied(), 0, first_line);
        let lines = std::iter::from_fn(|| {
            let (size, step) = match minor {
                10 => next_pair(&mut bytes),
                _ => next_location(&mut bytes),
            }?;
            end += i64::from(size);
            line = line.wrapping_add_signed(step.unwrap_or(0));
            Some((end, step.map_or(0, |_| line)))
        });
        Self {
            lines: lines.collect(),
            name,
            file,
            first_line,
        }
    }

    /// The frame at this bytecode offset. `None` for the shim that CPython puts under a call of
    /// `__init__`, whose name and file are both "__init__": see `_Py_InitCleanup`.
    pub(super) fn frame_at(&self, offset: i64) -> Option<Frame> {
        let entry = self.lines.partition_point(|&(end, _)| end <= offset);
        let line = match self.lines.get(entry) {
            _ if offset < 0 => self.first_line,
            Some(&(_, line)) => line,
            None => 0,
        };
        (self.name != "__init__" || self.file != "__init__").then(|| Frame {
            name: self.name.clone(),
            file: self.file.clone(),
            line,
            ..Frame::default()
        })
    }
}

/// Reads an entry of 3.10's line table: how many bytes of bytecode it covers, and the line delta,
/// which is `None` if that bytecode has no line.
fn next_pair(bytes: &mut impl Iterator<Item = u8>) -> Option<(u8, Option<i32>)> {
    let (size, step) = (bytes.next()?, bytes.next()? as i8);
    Some((size, (step != i8::MIN).then_some(step.into())))
}

/// Like `next_pair`, for 3.11 and later. Only an entry's first byte has its top bit set: see
/// CPython's write_location_entry_start().
fn next_location(bytes: &mut impl Iterator<Item = u8>) -> Option<(u8, Option<i32>)> {
    let first = bytes.find(|byte| byte & 0x80 != 0)?;
    let step = match first >> 3 & 15 {
        15 => None,
        13 | 14 => Some(signed_varint(bytes)?),
        form @ 10..=12 => Some(i32::from(form) - 10),
        _ => Some(0),
    };
    Some((2 * ((first & 7) + 1), step))
}

fn signed_varint(bytes: &mut impl Iterator<Item = u8>) -> Option<i32> {
    let mut value = 0u32;
    for shift in (0..32).step_by(6) {
        let byte = bytes.next()?;
        value |= u32::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    let size = (value >> 1) as i32;
    Some(if value & 1 == 0 { size } else { -size })
}

/// A string whose characters take `width` bytes each.
pub(super) fn string(bytes: &[u8], width: u64) -> String {
    let characters = bytes.chunks_exact(width.clamp(1, 4) as usize).map(|unit| {
        let number = (unit.iter().rev()).fold(0, |high, &byte| high << 8 | u32::from(byte));
        char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
    });
    characters.collect()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// For each code object of a module: its first line, its table, and each range with its line.
    const LIST_LINES: &str = "
import argparse
codes = [compile(open(argparse.__file__).read(), '', 'exec')]
for code in codes:
    codes += [inner for inner in code.co_consts if type(inner) is type(code)]
    ranges = [number or 0 for entry in code.co_lines() for number in entry]
    print(code.co_firstlineno, *code.co_linetable, '|', *ranges)
";

    fn check_lines(python: &str, minor: u32) {
        let output = Command::new(python).args(["-BSc", LIST_LINES]).output();
        let listing = String::from_utf8(output.expect("run scripts/setup --tests").stdout).unwrap();
        assert!(listing.lines().count() > 100);
        for listed in listing.lines() {
            let numbers =
                |text: &str| Vec::from_iter(text.split(' ').map(|it| it.parse::<u32>().unwrap()));
            let (stored, ranges) = listed.split_once(" | ").unwrap();
            let stored = numbers(stored);
            let table = Vec::from_iter(stored[1..].iter().map(|&byte| byte as u8));
            let code = Code::new("f".into(), "f.py".into(), stored[0], &table, minor);
            for &[start, end, line] in numbers(ranges).as_chunks().0 {
                for offset in start..end {
                    assert_eq!(code.frame_at(offset.into()).unwrap().line, line);
                }
            }
        }
    }

    #[test]
    fn lines_are_those_that_the_interpreter_gives() {
        check_lines("/usr/bin/python3", 11);
    }

    #[test]
    fn so_are_those_of_other_pythons() {
        for minor in [10, 14] {
            check_lines(
                &format!("/opt/rootward-dev/python3.{minor}/bin/python3"),
                minor,
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), ..Default::default() })]

        #[test]
        fn any_table_gives_a_frame(table: Vec<u8>, first_line: u32, minor in 10..12u32, offset: i64) {
            let code = Code::new("f".into(), "f.py".into(), first_line, &table, minor);
            prop_assert!(code.frame_at(offset).is_some());
        }

        #[test]
        fn wide_strings_are_read_back(text: String) {
            let bytes = Vec::from_iter(text.chars().flat_map(|it| u32::from(it).to_le_bytes()));
            prop_assert_eq!(string(&bytes, 4), text);
        }
    }
}
