//! Splits a folded line into its stack and its weights.

use std::collections::HashSet;

use crate::{FoldedWeights, ValueType};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const TAKEN_FOR_NAMES: &str = "one weight a line, since stacks would repeat without the number \
    before it; for a comparison, pass --folded-weights 2";
const TAKEN_FOR_COMPARISON: &str = "a comparison, since each line ends in two numbers; if the \
    first is part of a name, pass --folded-weights 1";

/// A folded line's weight. Some tools write fractions.
#[derive(Clone, Copy)]
pub(super) enum Weight {
    Whole(i64),
    Real(f64),
}

impl Weight {
    pub fn size(self) -> f64 {
        match self {
            Self::Whole(whole) => whole.unsigned_abs() as f64,
            Self::Real(real) => real.abs(),
        }
    }

    /// Rounded to each of [`ValueType::FRACTIONS`].
    pub fn in_each_unit(self) -> [i64; ValueType::FRACTIONS.len()] {
        ValueType::FRACTIONS.map(|(_, parts)| match self {
            Self::Whole(whole) => whole.saturating_mul(parts),
            Self::Real(real) => (real * parts as f64).round() as i64,
        })
    }

    /// The index of the first unit that holds it exactly, or else of the last.
    pub fn exact_unit(self) -> usize {
        let Self::Real(real) = self else {
            return 0;
        };
        let mut units = ValueType::FRACTIONS.iter().map(|&(_, parts)| parts as f64);
        let exact = units.position(|parts| (real * parts).round() / parts == real);
        exact.unwrap_or(ValueType::FRACTIONS.len() - 1)
    }
}

/// Whether `head` has whole lines, and each of them ends in `count` numbers.
pub(crate) fn has_weights(head: &[u8], count: usize) -> bool {
    let mut stacks = stacks(head, count).peekable();
    stacks.peek().is_some() && stacks.all(|stack| stack.is_some())
}

/// Guesses how many weights end each line, with a note for the user if that is ambiguous. A
/// differential file lists each stack once, so a repeat means that the first number is a name's.
pub(super) fn guess_weights(head: &[u8]) -> (FoldedWeights, Option<&'static str>) {
    let mut seen = HashSet::new();
    if !has_weights(head, 2) {
        (FoldedWeights::One, None)
    } else if !stacks(head, 2).all(|stack| seen.insert(stack)) {
        (FoldedWeights::One, Some(TAKEN_FOR_NAMES))
    } else {
        (FoldedWeights::Two, Some(TAKEN_FOR_COMPARISON))
    }
}

/// What stands before the last `count` numbers of each whole line.
fn stacks(head: &[u8], count: usize) -> impl Iterator<Item = Option<&[u8]>> {
    let end = head.iter().rposition(is_line_end).unwrap_or(0);
    let lines = head[..end].split(is_line_end).filter_map(content);
    lines.map(move |line| (0..count).try_fold(line, |rest, _| Some(split_weight(rest)?.0)))
}

fn is_line_end(byte: &u8) -> bool {
    b"\r\n".contains(byte)
}

/// The line without trailing space, or `None` if it is blank or a comment. Leading space stays, as
/// it separates an empty stack from its weight.
pub(super) fn content(line: &[u8]) -> Option<&[u8]> {
    let line = line
        .strip_prefix(BYTE_ORDER_MARK)
        .unwrap_or(line)
        .trim_ascii_end();
    // The name of a thread, or of a private method in JavaScript, may open with `#` too.
    let is_comment = line
        .trim_ascii_start()
        .strip_prefix(b"#")
        .is_some_and(|rest| {
            let opens_name =
                (rest.first()).is_some_and(|&it| it != b'#' && !it.is_ascii_whitespace());
            split_weight(line).is_none() || !(opens_name || rest.contains(&b';'))
        });
    (!line.is_empty() && !is_comment).then_some(line)
}

pub(super) fn split_weight(line: &[u8]) -> Option<(&[u8], Weight)> {
    let space = line.iter().rposition(u8::is_ascii_whitespace)?;
    let text = str::from_utf8(&line[space + 1..]).ok()?;
    let weight = text.parse().map(Weight::Whole).ok().or_else(|| {
        let real: f64 = text.parse().ok()?;
        (real.abs() < i64::MAX as f64).then_some(Weight::Real(real))
    })?;
    Some((line[..space].trim_ascii_end(), weight))
}
