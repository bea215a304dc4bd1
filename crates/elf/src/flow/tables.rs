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
        let (table, width) = match node.instruction.targets(before, &mut spent) {
            Some(Targets::Absolute(table)) => (table, 8),
            Some(Targets::Relative(table)) => (table, 4),
            Some(Targets::Labels) => {
                spent += 2 * FAR;
                add(&mut edges, graph, from, labels(graph, from));
                continue;
            }
            None => continue,
        };
        let count = I::checked_count(before);
        let next_data = references.range(table.saturating_add(1)..).next();
        let room = next_data.map_or(u64::MAX, |next| (next - table) / width);
        let mut targets = BTreeSet::new();
        for entry in 0..count.unwrap_or(room).min(ENTRIES_LIMIT) {
            spent += 4;
            let Some(target) = read_entry(image, table, entry, width) else {
                break;
            };
            match graph.index_of(ElfAddress(target)) {
                Some(index) => targets.extend([index]),
                None if !span.contains(&target) && image.is_code(target) => {}
                // Without a bounds check, the first invalid entry is the only sign of the end.
                None => break,
            }
        }
        add(&mut edges, graph, from, targets);
    }
    edges
}

fn read_entry(image: &mut Image, table: u64, entry: u64, width: u64) -> Option<u64> {
    let place = table.wrapping_add(entry * width);
    Some(match width {
        8 => u64::from_le_bytes(image.array(place)?),
        _ => table.wrapping_add_signed(i32::from_le_bytes(image.array(place)?).into()),
    })
}

/// Adds the edges, except those to function entries. These are tail calls through a table of
/// callbacks, which looks like a switch.
fn add<I: Instruction>(
    edges: &mut Vec<Edge>,
    graph: &Graph<I>,
    from: usize,
    targets: BTreeSet<usize>,
) {
    let kind = EdgeKind::Table;
    let inner = targets.into_iter().filter(|&to| graph.entry(to).is_none());
    edges.extend(inner.map(|to| Edge { from, to, kind }));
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
