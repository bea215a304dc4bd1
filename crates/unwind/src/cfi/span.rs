//! Decides which source of unwind rules applies to each range of code.

use std::ops::Range;

use rootward_elf::{ElfFile, FileOffset};
use zerocopy::{Immutable, IntoBytes};

use crate::arch::cfi::frameless_rule;
use crate::rule::{
    RULE_DECLINED, RULE_IS_PLANTED, RULE_IS_ROOT_IN_CHILD, RULE_ROOT, RULE_SIGNAL, RULE_UNKNOWN,
    Rule, SAVED_COUNT, SAVED_LOST,
};

/// The most pieces kept of a span that others split, since its FDE is decoded again for each.
const PIECE_LIMIT: usize = 4;

/// A run of code whose rules have one origin.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub offset: u64,
    pub address: u64,
    pub size: u64,
    pub origin: Origin,
}

#[derive(Clone, Copy)]
pub(crate) enum Origin {
    /// The FDE at this offset of `.eh_frame`.
    EhFrame(u32),
    /// The FDE at this offset of `.debug_frame`.
    DebugFrame(u32),
    /// The function of this index in Go's table.
    Go(u32),
    /// What the code is known to be, whatever its CFI says.
    Fixed(Fixed),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fixed {
    Root,
    BeforeRoot,
    Signal,
    BeforeSignal,
    /// Neither the stack pointer nor the frame pointer leads to the caller.
    DeadEnd,
    BeforeDeadEnd,
    /// The CFI omits the code's stack changes, so its rules are derived from the machine code.
    Unstated,
    /// The state is that of a function's first instruction.
    Frameless,
    /// So it is, but that the preserved registers are being overwritten.
    Overwriting,
    /// So it is in the parent of a new thread, whose child has no caller.
    Cloned,
}

impl Fixed {
    pub fn rule(self) -> Rule {
        let planted = |kind| Rule {
            flags: RULE_IS_PLANTED,
            ..Rule::of_kind(kind)
        };
        match self {
            Self::Root => Rule::of_kind(RULE_ROOT),
            Self::BeforeRoot => planted(RULE_ROOT),
            Self::Signal => Rule::of_kind(RULE_SIGNAL),
            Self::BeforeSignal => planted(RULE_SIGNAL),
            Self::Unstated => Rule::of_kind(RULE_UNKNOWN),
            Self::Frameless => frameless_rule(),
            Self::Overwriting => Rule {
                saved: [SAVED_LOST; SAVED_COUNT],
                ..frameless_rule()
            },
            Self::Cloned => Rule {
                flags: frameless_rule().flags | RULE_IS_ROOT_IN_CHILD,
                ..frameless_rule()
            },
            Self::DeadEnd => Rule {
                saved: [SAVED_LOST; SAVED_COUNT],
                ..Rule::of_kind(RULE_DECLINED)
            },
            Self::BeforeDeadEnd => Rule {
                flags: RULE_IS_PLANTED,
                ..Self::DeadEnd.rule()
            },
        }
    }
}

impl Span {
    pub fn end(&self) -> u64 {
        self.offset + self.size
    }

    pub fn offset_of(&self, address: u64) -> FileOffset {
        FileOffset(self.offset + (address - self.address))
    }

    /// The bytes at these distances from its start, which may reach past its end, with a fixed rule.
    pub fn part(self, part: Range<usize>, fixed: Fixed) -> Option<Self> {
        let (size, origin) = (part.end as u64, Origin::Fixed(fixed));
        self.address.checked_add(size)?;
        Some(
            Self {
                size,
                origin,
                ..self
            }
            .skip(part.start as u64),
        )
    }

    /// The span less its first `count` bytes.
    pub fn skip(self, count: u64) -> Self {
        let count = count.min(self.size);
        Self {
            offset: self.offset + count,
            address: self.address + count,
            size: self.size - count,
            ..self
        }
    }

    /// The byte before the span. Unwinders look up a return address minus one, so a return to the
    /// span's start finds this byte's rule.
    pub fn byte_before(&self, fixed: Fixed) -> Option<Self> {
        Some(Self {
            offset: self.offset.checked_sub(1)?,
            address: self.address.checked_sub(1)?,
            size: 1,
            origin: Origin::Fixed(fixed),
        })
    }
}

/// Joins layers of spans, the most trusted first, into one ordered list with no overlap.
///
/// Within a layer a span ends where the next starts, as for a search of `.eh_frame_hdr`.
pub(crate) fn overlay(layers: impl IntoIterator<Item = Vec<Span>>) -> Vec<Span> {
    let mut joined: Vec<Span> = Vec::new();
    for mut layer in layers.into_iter().filter(|layer| !layer.is_empty()) {
        layer.sort_unstable_by_key(|span| (span.offset, span.size));
        let mut limit = u64::MAX;
        let mut pieces = Vec::with_capacity(layer.len() + joined.len());
        for mut span in layer.into_iter().rev() {
            span.size = span.size.min(limit - span.offset);
            limit = span.offset;
            pieces.extend(uncovered(span, &joined).take(PIECE_LIMIT));
        }
        pieces.append(&mut joined);
        pieces.sort_unstable_by_key(|span| span.offset);
        joined = pieces;
    }
    joined
}

/// The pieces of `rest` that no span in the ordered list `above` covers.
fn uncovered(mut rest: Span, above: &[Span]) -> impl Iterator<Item = Span> {
    let first = above.partition_point(|above| above.end() <= rest.offset);
    let covers = above[first..]
        .iter()
        .map(|above| (above.offset, above.end()));
    let pieces = covers
        .chain([(u64::MAX, u64::MAX)])
        .map_while(move |(start, end)| {
            let size = rest.size.min(start.saturating_sub(rest.offset));
            let piece = (rest.size > 0).then_some(Span { size, ..rest })?;
            rest = rest.skip(end - rest.offset);
            Some(piece)
        });
    pieces.filter(|piece| piece.size > 0)
}

#[repr(C)]
#[derive(IntoBytes, Immutable)]
struct CodeSegment {
    address: u64,
    offset: u64,
    size: u64,
}

/// A file's executable segments, in order of address.
pub(crate) struct CodeMap(Vec<CodeSegment>);

impl CodeMap {
    pub fn of(file: &ElfFile) -> Self {
        let file_size = file.source().size().unwrap_or(0);
        let executable = file.loaded_segments().filter(|segment| segment.executable);
        let mut segments: Vec<_> = executable
            .map(|segment| CodeSegment {
                address: segment.address.0,
                offset: segment.offset.0,
                size: segment.size.min(file_size.saturating_sub(segment.offset.0)),
            })
            .filter(|segment| segment.address.checked_add(segment.size).is_some())
            .collect();
        segments.sort_by_key(|segment| segment.address);
        Self(segments)
    }

    /// The span of these addresses, if they start in code. It ends with its segment at the latest.
    pub fn span(&self, address: u64, size: u64, origin: Origin) -> Option<Span> {
        let segment = self.0[..self.0.partition_point(|s| s.address <= address)].last()?;
        let within = address - segment.address;
        let size = size.min(segment.size.checked_sub(within)?);
        (size > 0).then(|| Span {
            offset: segment.offset + within,
            address,
            size,
            origin,
        })
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}
