//! The targets of indirect jumps: jump tables, and labels kept in a register.

use std::collections::BTreeSet;
use std::ops::Range;

use super::image::Image;
use super::{Edge, EdgeKind, Flow, Graph, Instruction, Targets};
use crate::ElfAddress;

/// How far to look for the load of a table or label, which may be hoisted out of a loop.
const FAR: usize = 2000;
const ENTRIES_LIMIT: u64 = 1024;
/// How many instructions and table entries may be looked at for one graph.
const BUDGET: usize = 400_000;

/// A table that an indirect jump reads. An entry, shifted left and added to `origin`, is a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JumpTable {
    pub(crate) start: u64,
    /// The size of an entry: 1, 2, 4 or 8.
    pub(crate) width: u8,
    pub(crate) is_signed: bool,
    pub(crate) shift: u8,
    pub(crate) origin: u64,
}

impl JumpTable {
    pub(crate) fn of_addresses(start: u64) -> Self {
        Self {
            start,
            width: 8,
            is_signed: false,
            shift: 0,
            origin: 0,
        }
    }

    /// Its entries are 32-bit distances from its start.
    pub(crate) fn of_distances(start: u64) -> Self {
        Self {
            width: 4,
            is_signed: true,
            origin: start,
            ..Self::of_addresses(start)
        }
    }

    /// How many entries may be read. Any bytes pass for narrow ones, so those need a known count.
    pub(crate) fn length(&self, count: Option<u64>, room: u64) -> u64 {
        count.unwrap_or(if self.width < 4 { 0 } else { room })
    }

    pub(crate) fn target(&self, image: &mut Image, index: u64) -> Option<u64> {
        let place = self.start.wrapping_add(index * u64::from(self.width));
        let entry = match self.width {
            1 => u8::from_le_bytes(image.array(place)?).into(),
            2 => u16::from_le_bytes(image.array(place)?).into(),
            4 => u32::from_le_bytes(image.array(place)?).into(),
            _ => u64::from_le_bytes(image.array(place)?),
        };
        let unused = u32::from(self.is_signed) * 64u32.saturating_sub(8 * u32::from(self.width));
        let entry = (entry << unused).cast_signed() >> unused;
        Some((self.origin).wrapping_add_signed(entry.wrapping_shl(self.shift.into())))
    }
}

/// The likely edges out of every indirect jump. `references` holds the starts of other data.
pub(super) fn edges<I: Instruction>(
    image: &mut Image,
    graph: &Graph<I>,
    span: &Range<u64>,
    references: &BTreeSet<u64>,
) -> Vec<Edge> {
    let mut edges = Vec::new();
    let mut spent = 0;
    for (from, node) in graph.nodes().iter().enumerate() {
        if node.flow != Flow::IndirectJump || spent > BUDGET {
            continue;
        }
        let before = &graph.nodes()[from.saturating_sub(FAR)..from];
        let table = match node.instruction.targets(before, &mut spent) {
            Some(Targets::Table(table)) => table,
            Some(Targets::Labels) => {
                spent += 2 * FAR;
                add(&mut edges, from, labels(graph, from));
                continue;
            }
            None => continue,
        };
        let count = I::checked_count(before);
        let next_data = references.range(table.start.saturating_add(1)..).next();
        let room = next_data.map_or(u64::MAX, |next| {
            (next - table.start) / u64::from(table.width)
        });
        let mut targets = BTreeSet::new();
        for entry in 0..table.length(count, room).min(ENTRIES_LIMIT) {
            spent += 4;
            let Some(target) = table.target(image, entry) else {
                break;
            };
            match graph.index_of(ElfAddress(target)) {
                Some(index) => targets.extend([index]),
                None if !span.contains(&target) && image.is_code(target) => {}
                // Without a bounds check, the first invalid entry is the only sign of the end.
                None => break,
            }
        }
        add(&mut edges, from, targets);
    }
    edges
}

fn add(edges: &mut Vec<Edge>, from: usize, targets: BTreeSet<usize>) {
    let kind = EdgeKind::Table;
    edges.extend(targets.into_iter().map(|to| Edge { from, to, kind }));
}

/// The labels that the surrounding function loads into a jump's register. GMP's unrolled loops
/// choose an entry point once, and jump to it later.
fn labels<I: Instruction>(graph: &Graph<I>, jump: usize) -> BTreeSet<usize> {
    let is_entry = |&index: &usize| graph.entry(index).is_some();
    let (low, high) = (
        jump.saturating_sub(FAR),
        graph.nodes().len().min(jump + FAR),
    );
    let function = (low..=jump).rfind(is_entry).unwrap_or(low)
        ..(jump + 1..high).find(is_entry).unwrap_or(high);
    let jump = &graph.nodes()[jump].instruction;
    (graph.nodes()[function.clone()].iter())
        .filter_map(|node| graph.index_of(node.instruction.label_for(jump)?))
        .filter(|label| function.contains(label))
        .collect()
}
