//! The forward pass: propagates register and stack states along the control flow, starting from the
//! most certain function entries.

use rootward_elf::flow::{Edge, EdgeKind, Flow, Graph};
use rustc_hash::FxHashMap;

use super::effect::Effects;
use super::outlook::Outlook;
use super::state::State;
use crate::arch::derive::{along, starts_function};
use crate::rule::Rule;

/// How often a node may be visited, on average. Real code needs under three visits.
const VISITS_PER_NODE: usize = 16;

/// What the pass found at a node.
#[derive(Clone, Copy, Debug)]
pub struct Finding {
    /// The starting point from which the node was first reached.
    pub origin: usize,
    /// None if the CFA is lost, or the backward pass contradicts this one.
    pub rule: Option<Rule>,
    pub has_frame_pointer: bool,
}

/// A finding for each node that could be reached. Nodes that `is_outermost` are left alone.
pub fn findings(
    graph: &Graph,
    effects: &Effects,
    outlooks: &[Option<Outlook>],
    is_outermost: &[bool],
) -> Vec<Option<Finding>> {
    let count = graph.nodes().len();
    let mut pass = Pass {
        graph,
        effects,
        outlooks,
        is_outermost,
        findings: vec![None; count],
        joins: FxHashMap::default(),
        budget: (count + graph.edge_count()) * VISITS_PER_NODE,
    };
    for index in (0..count).filter(|&index| graph.entry(index).is_some()) {
        pass.spread(index, State::at_entry());
    }
    for index in 0..count {
        if pass.findings[index].is_none()
            && let Some(state) = pass.likely_entry(index)
        {
            pass.spread(index, state);
        }
    }
    for index in 0..count {
        if pass.findings[index].is_none()
            && let Some(outlook) = pass.sure_outlook(index)
        {
            pass.spread(index, State::expected_by(outlook, index));
        }
    }
    // The budget ran out before the states converged, so any of them may be wrong.
    if pass.budget == 0 {
        pass.findings.fill(None);
    }
    pass.findings
}

struct Pass<'a> {
    graph: &'a Graph,
    effects: &'a Effects,
    outlooks: &'a [Option<Outlook>],
    is_outermost: &'a [bool],
    findings: Vec<Option<Finding>>,
    /// The state at each node that can be reached in several ways.
    joins: FxHashMap<usize, State>,
    budget: usize,
}

impl<'a> Pass<'a> {
    fn sure_outlook(&self, index: usize) -> Option<&'a Outlook> {
        self.outlooks[index]
            .as_ref()
            .filter(|outlook| !outlook.is_doubtful)
    }

    /// The state at a node that no earlier code leads to, if it looks like a function's entry.
    fn likely_entry(&self, index: usize) -> Option<State> {
        let edges = self.graph.predecessors(index);
        // If the pass reached a call but not the next instruction, the call does not return.
        let leads_here = |edge: &Edge| match edge.kind {
            EdgeKind::AfterCall => {
                self.findings[edge.from].is_none() && self.sure_outlook(index).is_none()
            }
            _ => edge.from < index,
        };
        if edges.iter().any(leads_here) {
            return None;
        }
        match &self.outlooks[index] {
            Some(outlook) => outlook
                .is_frameless()
                .then(|| State::expected_by(outlook, index)),
            None => starts_function(self.graph, self.effects, self.outlooks, index)
                .then(State::at_entry),
        }
    }

    fn spread(&mut self, origin: usize, state: State) {
        if self.is_outermost[origin] {
            return;
        }
        let state = *self.joins.entry(origin).or_insert(state);
        let mut pending = vec![(origin, state)];
        while self.budget > 0
            && let Some((index, mut state)) = pending.pop()
        {
            let edges = self.graph.successors(index);
            self.budget = self.budget.saturating_sub(1 + edges.len());
            let is_contradicted = self.visit(origin, index, &mut state);
            for edge in edges {
                let mut state = state;
                if let Some(effect) = along(self.graph, edge) {
                    state.apply(effect, index);
                }
                // Drop an uncertain edge if the code at its target expects a different CFA.
                let is_false = edge.kind != EdgeKind::Direct
                    && !is_contradicted
                    && self.outlooks[edge.to].is_some_and(|outlook| state.contradicts(&outlook));
                if !is_false && let Some(state) = self.arrive(origin, edge.to, &state) {
                    pending.push((edge.to, state));
                }
            }
        }
    }

    /// Records the node's finding and applies its effects to `state`. Returns whether the backward
    /// pass contradicts the state.
    fn visit(&mut self, origin: usize, index: usize, state: &mut State) -> bool {
        // A call's rule is also used while the callee runs, so it cannot rely on scratch registers.
        if let Flow::Call(..) = self.graph.nodes()[index].flow {
            state.forget_scratch(index);
        }
        let outlook = self.sure_outlook(index);
        if let Some(outlook) = &self.outlooks[index] {
            state.recover(outlook, index);
        }
        let is_contradicted = outlook.is_some_and(|outlook| state.contradicts(outlook));
        self.findings[index] = Some(Finding {
            origin: self.findings[index].map_or(origin, |finding| finding.origin),
            rule: state.rule(outlook).filter(|_| !is_contradicted),
            has_frame_pointer: state.has_frame_pointer(),
        });
        for &effect in self.effects.of(index) {
            state.apply(effect, index);
        }
        is_contradicted
    }

    /// Merges `state` into a node's. Returns the state to visit it with, or `None` if
    /// nothing changed.
    fn arrive(&mut self, origin: usize, index: usize, state: &State) -> Option<State> {
        if self.is_outermost[index] {
            return None;
        }
        // A tail call leaves a function's entry state as it is. But assembly helpers may jump or
        // fall into one another after overwriting preserved registers, so merge those.
        if self.graph.entry(index).is_some() {
            let joined = self.joins.entry(index).or_insert_with(State::at_entry);
            let before = *joined;
            if state.depth() == before.depth() {
                joined.meet_registers(state);
            }
            return (*joined != before && self.findings[index].is_some()).then_some(*joined);
        }
        let earlier = self.findings[index];
        let Some(joined) = self.joins.get_mut(&index) else {
            if self.graph.predecessors(index).len() > 1 {
                self.joins.insert(index, *state);
            }
            return Some(*state);
        };
        // A later starting point is less certain, so it counts only if it disagrees on stack depth.
        let disputes = (joined.depth().zip(state.depth())).is_some_and(|(old, new)| old != new);
        if earlier.is_some_and(|earlier| earlier.origin != origin) && !disputes {
            return None;
        }
        let before = *joined;
        joined.meet(state);
        (*joined != before).then_some(*joined)
    }
}
