//! Recognizing the start of a function that has no known caller and no `ret`.

use rootward_elf::flow::{EdgeKind, Flow, Graph};

use crate::derive::effect::Effects;
use crate::derive::outlook::Outlook;
use crate::derive::state::State;

/// How many instructions are tried.
const LENGTH_LIMIT: usize = 100;

/// Whether the code from this node on makes sense only as a function's start: it lowers the stack
/// pointer and saves the link register in that room, before it makes any call.
pub fn starts_function(
    graph: &Graph,
    effects: &Effects,
    outlooks: &[Option<Outlook>],
    start: usize,
) -> bool {
    let (mut state, mut index) = (State::at_entry(), start);
    for _ in 0..LENGTH_LIMIT {
        let is_contradicted = outlooks[index].is_some_and(|outlook| state.contradicts(&outlook));
        if is_contradicted || state.depth().is_none_or(|depth| depth < 0) {
            return false;
        }
        if state.return_offset().is_some() {
            return true;
        }
        for &effect in effects.of(index) {
            state.apply(effect, index);
        }
        match (graph.nodes()[index].flow, graph.successors(index).first()) {
            (Flow::Call(..), _) => return false,
            (_, Some(edge)) if edge.kind == EdgeKind::Direct => index = edge.to,
            _ => return false,
        }
    }
    false
}
