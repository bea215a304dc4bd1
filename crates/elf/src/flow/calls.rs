//! The direct calls that a function makes.

use std::ops::Range;

use super::decode::Cursor;
use super::image::Image;
use super::{Flow, Instruction, SPAN_LIMIT};
use crate::{ElfAddress, ElfFile};

/// The last byte and the target of each direct call in `function`. Stops at the first
/// invalid instruction.
pub fn direct_calls(elf: &ElfFile, function: Range<ElfAddress>) -> Vec<(ElfAddress, ElfAddress)> {
    (elf.architecture()).map_or_else(Vec::new, |it| it.direct_calls(elf, function))
}

pub(crate) fn find<I: Instruction>(
    elf: &ElfFile,
    function: Range<ElfAddress>,
) -> Vec<(ElfAddress, ElfAddress)> {
    let (start, end) = (function.start.0, function.end.0);
    let end = end.min(start.saturating_add(SPAN_LIMIT));
    let (mut image, mut cursor) = (Image::new(elf), Cursor::at(start));
    let nodes = std::iter::from_fn(|| cursor.next::<I>(&mut image));
    let calls = nodes.take_while(|node| node.end().0 <= end);
    let calls = calls.filter_map(|node| match node.flow {
        Flow::Call(target, _) => Some((ElfAddress(node.end().0 - 1), target?)),
        _ => None,
    });
    calls.collect()
}
