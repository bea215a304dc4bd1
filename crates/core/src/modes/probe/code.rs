//! Tells a function's instructions from any data among them.

use std::ops::Range;

use rootward_elf::ElfAddress;
use rootward_elf::flow::{Code, EdgeKind, Graph, Node};

use crate::arch::branches::{addresses_in, takes_switch_origin};

/// The instructions of a function or a cold part that are sure to be such. It is entered at `from`.
pub fn sure_instructions(code: &mut Code, part: &Range<u64>, from: u64) -> Vec<Node> {
    let graph = code.graph(ElfAddress(part.start)..ElfAddress(part.end));
    let is_inside = |index: &usize| part.contains(&graph.nodes()[*index].address().0);
    let mut sure = Vec::from_iter((0..graph.nodes().len()).filter(is_inside));
    if !holds_only_code(&graph, &sure, part) {
        let reached = reached_from(&graph, from);
        sure.retain(|&index| reached[index]);
    }
    sure.into_iter().map(|index| graph.nodes()[index]).collect()
}

/// The instructions that direct branches lead to from `from`, in code whose extent is unknown.
pub(super) fn reachable_instructions(code: &mut Code, from: u64) -> Vec<Node> {
    const FURTHEST: u64 = 16 << 10;
    let graph = code.graph(ElfAddress(from)..ElfAddress(from.saturating_add(FURTHEST)));
    let nodes = graph.nodes().iter().zip(reached_from(&graph, from));
    nodes
        .filter_map(|(node, is_reached)| is_reached.then_some(*node))
        .collect()
}

/// Whether a jump table in a part has this address.
pub(super) fn has_table_to(code: &mut Code, part: &Range<u64>, address: u64) -> bool {
    let graph = code.graph(ElfAddress(part.start)..ElfAddress(part.end));
    (graph.index_of(ElfAddress(address))).is_some_and(|it| graph.is_case(it))
}

/// Whether all of a part can be taken for code. A probe on data, or inside an instruction, corrupts
/// the program, yet probing only reachable code would miss catch blocks. So the part must decode
/// from end to end, its jumps must land on instruction boundaries, and no instruction may take an
/// address inside it, as one that read data there would.
fn holds_only_code(graph: &Graph, inside: &[usize], part: &Range<u64>) -> bool {
    let nodes = || inside.iter().map(|&index| &graph.nodes()[index]);
    let starts = [part.start]
        .into_iter()
        .chain(nodes().map(|node| node.end().0));
    let points_inside = |&index: &usize| {
        let onward = &graph.nodes()[index..];
        addresses_in(&onward[0].instruction).any(|it| it != part.start && part.contains(&it))
            && !takes_switch_origin(onward)
    };
    let jumps_astray = |node: &Node| {
        let target = node.jump_target().filter(|target| part.contains(&target.0));
        target.is_some_and(|target| graph.index_of(target).is_none())
    };
    nodes()
        .zip(starts)
        .all(|(node, start)| node.start().0 <= start)
        && !inside.iter().any(points_inside)
        && !nodes().any(jumps_astray)
}

/// For each node, whether direct edges lead to it.
fn reached_from(graph: &Graph, from: u64) -> Vec<bool> {
    let mut reached = vec![false; graph.nodes().len()];
    let mut open = Vec::from_iter(graph.index_of(ElfAddress(from)));
    while let Some(index) = open.pop() {
        if !std::mem::replace(&mut reached[index], true) {
            let edges = graph.successors(index).iter();
            open.extend(
                edges
                    .filter(|edge| edge.kind != EdgeKind::Table)
                    .map(|edge| edge.to),
            );
        }
    }
    reached
}
