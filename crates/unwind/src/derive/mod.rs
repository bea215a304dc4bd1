//! Rules from machine code, for code that has no CFI.
//!
//! One pass reasons back from each return, and one forward from each function's entry. The first
//! gives the second its starting points where no entry is known, and checks it everywhere else.
//! Where they disagree, or neither reaches the code, its rule is `RULE_DECLINED`.

mod backward;
pub(crate) mod effect;
mod extents;
mod forward;
mod outermost;
pub(crate) mod outlook;
pub(crate) mod state;

use std::collections::BTreeMap;
use std::ops::Range;

use rootward_elf::flow::{Code, Flow, Graph};
use rootward_elf::{ElfAddress, ElfFile, FileOffset, Segment};

use crate::arch::cfi::SAVED_FP;
use crate::arch::derive::starts_signal_return;
use crate::rule::{
    RULE_DECLINED, RULE_IS_DERIVED, RULE_IS_PLANTED, RULE_IS_ROOT_IN_CHILD, RULE_ROOT, RULE_SIGNAL,
    Rule, SAVED_LOST,
};
use crate::table::Table;
use effect::Effects;
use forward::Finding;

/// A longer gap in the CFI is split at multiples of this.
const RANGE_LIMIT: u64 = 64 << 10;
/// How much extra code is read on each side of a split, for the functions that straddle it.
const MARGIN: u64 = 4 << 10;

/// The rules for a stretch of code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Derived {
    /// The code covered. The ranges of any two results are equal or disjoint.
    pub range: Range<FileOffset>,
    /// Ascending, from the start of `range`. A row holds until the next, or the end of `range`.
    pub rows: Vec<(FileOffset, Rule)>,
    /// The functions whose start is certain, ascending. The first may start before `range`, and the
    /// last is clipped to its end.
    pub functions: Vec<Range<FileOffset>>,
}

/// Derives rules for one file. Make one when the file first needs it, and keep it: it holds the
/// file's symbols, and which of its functions return.
#[derive(Debug)]
pub struct Deriver {
    elf: ElfFile,
    code: Code,
}

impl Deriver {
    /// Reads the file's symbols and imports. If they are unreadable, fewer rules are derived.
    pub fn new(elf: &ElfFile) -> Self {
        Self {
            elf: elf.clone(),
            code: Code::new(elf),
        }
    }

    /// The rules for the gap in `cfi` that holds `offset`, or for up to 64 KiB of it. None if
    /// `cfi` has a rule there.
    pub fn rules_around(&mut self, cfi: &Table, offset: FileOffset) -> Option<Derived> {
        let (gap, segment) = self.within_segment(cfi.gap_around(offset)?, offset);
        let block = offset.0 - offset.0 % RANGE_LIMIT;
        let range = match gap.end - gap.start <= RANGE_LIMIT {
            true => gap.clone(),
            false => gap.start.max(block)..gap.end.min(block.saturating_add(RANGE_LIMIT)),
        };
        let mut derived = Derived {
            range: FileOffset(range.start)..FileOffset(range.end),
            rows: vec![(FileOffset(range.start), declined(true))],
            functions: Vec::new(),
        };
        let Some(segment) = segment else {
            return Some(derived);
        };
        let bias = segment.address.0.wrapping_sub(segment.offset.0);
        let address = |offset: u64| ElfAddress(offset.wrapping_add(bias));
        let offset_of = |address: ElfAddress| FileOffset(address.0.wrapping_sub(bias));
        let span = address(range.start.saturating_sub(MARGIN).max(gap.start))
            ..address(range.end.saturating_add(MARGIN).min(gap.end));
        let (start, end) = (address(range.start), address(range.end));

        let graph = self.code.graph(span.clone());
        let effects = Effects::of_graph(&graph);
        let outlooks = backward::outlooks(&graph, &effects);
        let is_outermost = outermost::nodes(&graph, &outlooks, self.elf.entry());
        let findings = forward::findings(&graph, &effects, &outlooks, &is_outermost);

        let cloned = outermost::before_parting(&graph, &self.elf);
        let rows = rows(&graph, &findings, &is_outermost, &cloned, start..end);
        derived.rows = (rows.into_iter().map(|(at, rule)| (offset_of(at), rule))).collect();
        derived.functions = (extents::functions(&graph, &findings).into_iter())
            .filter(|function| span.contains(&function.start))
            .filter(|function| function.start < end && function.end > start)
            .map(|function| offset_of(function.start)..offset_of(function.end.min(end)))
            .collect();
        Some(derived)
    }

    /// The gap, clipped at the bounds of executable segments, and the segment that it is in.
    fn within_segment(
        &self,
        gap: Range<FileOffset>,
        offset: FileOffset,
    ) -> (Range<u64>, Option<Segment>) {
        let mut gap = gap.start.0..gap.end.0;
        let mut holder = None;
        for segment in self.elf.loaded_segments().filter(|s| s.executable) {
            let (start, end) = (
                segment.offset.0,
                segment.offset.0.saturating_add(segment.size),
            );
            for edge in [start, end] {
                match edge <= offset.0 {
                    true => gap.start = gap.start.max(edge),
                    false => gap.end = gap.end.min(edge),
                }
            }
            let fits = segment.address.0.checked_add(segment.size).is_some();
            if fits && (start..end).contains(&offset.0) {
                holder = holder.or(Some(*segment));
            }
        }
        (gap, holder)
    }
}

fn derived(kind: u8) -> Rule {
    Rule {
        flags: RULE_IS_DERIVED,
        ..Rule::of_kind(kind)
    }
}

fn declined(may_use_frame_pointer: bool) -> Rule {
    let mut rule = derived(RULE_DECLINED);
    if !may_use_frame_pointer {
        rule.saved[SAVED_FP] = SAVED_LOST;
    }
    rule
}

/// Whether at least 3 in 4 calls are made with a frame pointer. If not, a call that got no rule is
/// assumed to have none either.
fn keeps_frame_pointers(graph: &Graph, findings: &[Option<Finding>]) -> bool {
    let (mut calls, mut framed) = (0, 0);
    for (node, finding) in graph.nodes().iter().zip(findings) {
        if let (Flow::Call(..), Some(finding)) = (node.flow, finding) {
            calls += 1;
            framed += usize::from(finding.has_frame_pointer);
        }
    }
    framed * 4 >= calls * 3 && calls > 0
}

fn rows(
    graph: &Graph,
    findings: &[Option<Finding>],
    is_outermost: &[bool],
    cloned: &[usize],
    range: Range<ElfAddress>,
) -> Vec<(ElfAddress, Rule)> {
    let (unexplained, at_call) = (
        declined(false),
        declined(keeps_frame_pointers(graph, findings)),
    );
    let mut rows = BTreeMap::from([(range.start, unexplained)]);
    let mut paint = |part: Range<ElfAddress>, rule: Rule| {
        let part = part.start.max(range.start)..part.end.min(range.end);
        if part.start < part.end {
            rows.insert(part.start, rule);
            rows.entry(part.end).or_insert(unexplained);
        }
    };
    let signal = Rule::of_kind(RULE_SIGNAL);
    let is_trampoline = |index| starts_signal_return(graph, index);
    for (index, node) in graph.nodes().iter().enumerate() {
        let mut rule = match findings[index] {
            _ if is_trampoline(index) || is_trampoline(index.saturating_sub(1)) => signal,
            _ if is_outermost[index] => derived(RULE_ROOT),
            Some(finding) => finding.rule.unwrap_or(declined(finding.has_frame_pointer)),
            None if matches!(node.flow, Flow::Call(..)) => at_call,
            // The frame pointer may still be the caller's, and a step by it would skip that caller.
            None => unexplained,
        };
        if cloned.binary_search(&index).is_ok() {
            rule.flags |= RULE_IS_ROOT_IN_CHILD;
        }
        paint(node.start()..node.end(), rule);
        if is_trampoline(index) {
            let before = ElfAddress(node.address().0.saturating_sub(1));
            let flags = RULE_IS_PLANTED;
            paint(before..node.address(), Rule { flags, ..signal });
            paint(node.address()..node.end(), signal);
        }
    }
    let mut rows: Vec<_> = rows.into_iter().filter(|row| row.0 < range.end).collect();
    rows.dedup_by_key(|row| row.1);
    rows
}
