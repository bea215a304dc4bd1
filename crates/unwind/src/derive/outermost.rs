//! Code that has no caller: where a process or a thread starts.

use rootward_elf::flow::{EdgeKind, Graph};
use rootward_elf::{ElfAddress, ElfFile};

use super::outlook::Outlook;
use crate::arch::derive::{child_of_clone, is_glibcs_clone, parting};

/// For each node, whether it runs in the outermost frame.
///
/// Code that can return is not outermost: old linkers give libraries an entry point that is just
/// their first function, and the child of a fork goes on in its parent's frames.
pub fn nodes(graph: &Graph, outlooks: &[Option<Outlook>], entry: ElfAddress) -> Vec<bool> {
    let count = graph.nodes().len();
    let mut is_outermost = vec![false; count];
    let mut pending: Vec<_> = (0..count)
        .filter_map(|index| child_of_clone(graph, index))
        .collect();
    pending.extend(graph.index_of(entry).filter(|_| entry.0 != 0));
    while let Some(index) = pending.pop() {
        if is_outermost[index] || outlooks[index].is_some_and(|outlook| !outlook.is_doubtful) {
            continue;
        }
        is_outermost[index] = true;
        let edges = graph
            .successors(index)
            .iter()
            .filter(|edge| match edge.kind {
                EdgeKind::Direct => graph.entry(edge.to).is_none(),
                EdgeKind::AfterCall => graph.nodes()[edge.to].padding == 0,
                EdgeKind::Table => false,
            });
        pending.extend(edges.map(|edge| edge.to));
    }
    is_outermost
}

/// The nodes after a thread's clone, up to the branch that tells the child from the parent.
pub fn before_parting(graph: &Graph, elf: &ElfFile) -> Vec<usize> {
    let clones = (0..graph.nodes().len()).filter_map(|index| {
        let is_thread = child_of_clone(graph, index).is_some()
            || (index == 0 && is_glibcs_clone(elf, graph.nodes()[0].address()));
        Some(index + 1..=is_thread.then(|| parting(graph, index))??)
    });
    clones.flatten().collect()
}
