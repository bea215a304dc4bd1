//! Reasoning back from each return: where will the code find its caller's stack and registers?
//!
//! This needs no function entries, so it also serves `.cold` parts, landing pads and the targets of
//! computed jumps. It errs only where it follows an edge that control never takes.

use std::collections::VecDeque;

use rootward_elf::flow::{Edge, EdgeKind, Flow, Graph, Returns};

use super::effect::Effects;
use super::outlook::Outlook;
use crate::arch::derive::{along, exit};

/// The kinds of edge, surest first.
#[derive(Clone, Copy, PartialEq)]
enum Rank {
    Certain,
    AfterCall,
    Table,
    Doubtful,
}

impl Rank {
    const ALL: [Self; 4] = [Self::Certain, Self::AfterCall, Self::Table, Self::Doubtful];

    /// None if the edge is not to be crossed at all.
    fn of(graph: &Graph, edge: &Edge, ahead: &Outlook) -> Option<Self> {
        match (
            edge.kind,
            ahead.is_frameless(),
            graph.nodes()[edge.from].flow,
        ) {
            (EdgeKind::Direct, ..) => Some(Self::Certain),
            (EdgeKind::AfterCall, false, _) => Some(Self::AfterCall),
            (EdgeKind::Table, false, _) => Some(Self::Table),
            // The ABI forbids a call with no frame, so what follows is probably the next function.
            // Only assembly and calls within one file break that rule.
            (_, true, Flow::Call(Some(_), Returns::Presumably)) => None,
            _ => Some(Self::Doubtful),
        }
    }
}

/// The outlook before each node that leads to a return. The most certain path to a return wins.
pub fn outlooks(graph: &Graph, effects: &Effects) -> Vec<Option<Outlook>> {
    let count = graph.nodes().len();
    let mut outlooks: Vec<_> = (0..count).map(|index| exit(graph, index)).collect();
    let mut queues: [VecDeque<Edge>; Rank::ALL.len()] = Default::default();
    let enqueue = |queues: &mut [VecDeque<Edge>], index: usize, outlook: &Outlook| {
        for edge in graph.predecessors(index) {
            if let Some(rank) = Rank::of(graph, edge, outlook) {
                queues[rank as usize].push_back(*edge);
            }
        }
    };
    for (index, outlook) in outlooks.iter().enumerate() {
        if let Some(outlook) = outlook {
            enqueue(&mut queues, index, outlook);
        }
    }
    // For each node, the next one on the way to the return that decided its outlook.
    let mut ways = vec![None; count];
    let mut disputed = Vec::new();
    let mut is_doubtful = false;
    while let Some((rank, edge)) =
        (Rank::ALL.into_iter()).find_map(|rank| Some((rank, queues[rank as usize].pop_front()?)))
    {
        is_doubtful |= rank == Rank::Doubtful;
        let Some(outlook) = outlooks[edge.to]
            .and_then(|ahead| ahead.before(along(graph, &edge).as_slice()))
            .and_then(|ahead| ahead.before(effects.of(edge.from)))
        else {
            continue;
        };
        match &outlooks[edge.from] {
            None => {
                outlooks[edge.from] = Some(Outlook {
                    is_doubtful,
                    ..outlook
                });
                ways[edge.from] = Some(edge.to);
                enqueue(&mut queues, edge.from, &outlook);
            }
            Some(first) if !is_doubtful && first.contradicts(&outlook) => disputed.push(edge.from),
            Some(_) => {}
        }
    }
    // Two paths from one node disagree, as in a loop that pushes. Discard its outlook, and every
    // outlook that was derived from it.
    while let Some(index) = disputed.pop() {
        if outlooks[index].take().is_some() {
            let sources = graph.predecessors(index).iter().map(|edge| edge.from);
            disputed.extend(sources.filter(|&source| ways[source] == Some(index)));
        }
    }
    outlooks
}
