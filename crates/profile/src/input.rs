//! Tells what sort of file a profile is in, by its contents.

use std::io::{BufRead, BufReader, Read};

use flate2::read::MultiGzDecoder;

use crate::error::at_most;
use crate::perf::{self, MappedFile};
use crate::{Error, Profile, folded, foreign, pprof};

/// The most that is held in memory before it is decoded.
pub(crate) const MAX_BYTES: usize = 256 << 20;
/// The most frames in one stack. A frame can take two bytes as text and hundreds in memory, so a
/// limit on bytes is not enough.
pub(crate) const MAX_DEPTH: usize = 1_000_000;
const MAX_LINE_BYTES: usize = 64 << 20;
const HEAD_BYTES: usize = 1 << 16;
const QUOTED_CHARACTERS: usize = 40;
const GZIP: &[u8] = b"\x1f\x8b";

/// Finds the identity, as text, of a file for which perf.data has no build ID.
pub type Identify<'a> = &'a dyn Fn(&MappedFile) -> Option<String>;

/// How many of the numbers that end a folded line are weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FoldedWeights {
    /// Only the last number. A number before it is part of a name, as in `Thread 1`.
    One,
    /// Two: a comparison's base, and then its new weight.
    Two,
}

/// Supplies what an input file may leave out.
#[derive(Clone, Copy)]
pub struct ReadOptions<'a> {
    /// Makes up for the build IDs that perf leaves out.
    pub identify: Identify<'a>,
    /// Without them, perf's stack copies are not walked.
    pub surroundings: Option<&'a dyn crate::Surroundings>,
    /// If `None`, it is guessed from the first lines.
    pub folded_weights: Option<FoldedWeights>,
}

impl Profile {
    /// Reads pprof, folded stacks, perf.data or what `perf script` prints, gzipped or not.
    pub fn read(input: &mut dyn Read) -> Result<Profile, Error> {
        let options = ReadOptions {
            identify: &|_| None,
            surroundings: None,
            folded_weights: None,
        };
        Self::read_with(input, options)
    }

    /// As [`Profile::read`], with help from the caller.
    pub fn read_with(input: &mut dyn Read, options: ReadOptions) -> Result<Profile, Error> {
        let mut head = Vec::new();
        input.take(HEAD_BYTES as u64).read_to_end(&mut head)?;
        let whole = head.chain(input);
        if head.starts_with(GZIP) {
            let unpacked = read_all(MultiGzDecoder::new(whole), Error::Gzip)?;
            let head = head_of(&unpacked);
            return match sort_of(head)? {
                Sort::Pprof => pprof::read(unpacked),
                sort => sort.read(head, &unpacked[..], options),
            };
        }
        sort_of(&head)?.read(&head, whole, options)
    }
}

enum Sort {
    Pprof,
    Perf,
    Text,
    /// What Windows PowerShell's `>` writes.
    Utf16(fn([u8; 2]) -> u16),
}

fn head_of(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.len().min(HEAD_BYTES)]
}

fn sort_of(head: &[u8]) -> Result<Sort, Error> {
    if let Some(what) = foreign::by_signature(head) {
        return Err(Error::Foreign(what));
    }
    Ok(match head {
        [] => return Err(Error::Foreign("empty")),
        [0xff, 0xfe, ..] => Sort::Utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => Sort::Utf16(u16::from_be_bytes),
        _ if head.starts_with(perf::MAGIC) => Sort::Perf,
        // Protocol buffers are full of control bytes, but a name in a text format may have one too.
        _ if head.iter().any(|&byte| byte < b'\t')
            && !folded::has_weights(head, 1)
            && !perf::is_script(head) =>
        {
            Sort::Pprof
        }
        _ => Sort::Text,
    })
}

impl Sort {
    fn read(self, head: &[u8], whole: impl Read, options: ReadOptions) -> Result<Profile, Error> {
        let mut whole = BufReader::with_capacity(1 << 18, whole);
        match self {
            Self::Pprof => pprof::read(read_all(whole, Error::Read)?),
            Self::Perf => perf::read(&mut whole, options),
            Self::Text => read_text(head, &mut whole, options),
            Self::Utf16(unit) => {
                let bytes = read_all(whole, Error::Read)?;
                let units = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(unit));
                let text = String::from_utf16_lossy(&units);
                read_text(head_of(text.as_bytes()), &mut text.as_bytes(), options)
            }
        }
    }
}

fn read_text(head: &[u8], whole: &mut dyn BufRead, options: ReadOptions) -> Result<Profile, Error> {
    // If `head` is the whole file, its last line is complete even without a newline.
    let head = [head, if head.len() < HEAD_BYTES { b"\n" } else { b"" }].concat();
    if perf::is_script(&head) {
        return perf::read_script(whole);
    } else if !folded::has_weights(&head, 1)
        && let Some(what) = foreign::by_text(&head).or_else(|| perf::bare_script(&head))
    {
        return Err(Error::Foreign(what));
    }
    folded::read(&head, whole, options.folded_weights)
}

/// Passes each line to `visit`, with its number from 1.
pub(crate) fn for_each_line(
    input: &mut dyn BufRead,
    mut visit: impl FnMut(u64, &[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let (mut bytes, mut number) = (Vec::new(), 0);
    while (input.take(MAX_LINE_BYTES as u64 + 1)).read_until(b'\n', &mut bytes)? > 0 {
        at_most(bytes.len(), MAX_LINE_BYTES, "bytes in one line")?;
        number += 1;
        visit(number, &bytes)?;
        bytes.clear();
    }
    Ok(())
}

/// The last characters of a line, for an error.
pub(crate) fn ending(line: &[u8]) -> String {
    let text = String::from_utf8_lossy(line);
    let start = text.char_indices().nth_back(QUOTED_CHARACTERS - 1);
    text[start.map_or(0, |(at, _)| at)..].to_owned()
}

pub(crate) fn read_all(
    input: impl Read,
    failure: fn(std::io::Error) -> Error,
) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    input
        .take(MAX_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(failure)?;
    at_most(bytes.len(), MAX_BYTES, "bytes once unpacked")?;
    Ok(bytes)
}
