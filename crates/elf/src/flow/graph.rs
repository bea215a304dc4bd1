//! Instructions and the edges between them.

use super::symbols::Symbols;
use super::{Flow, Instruction, Node};
use crate::ElfAddress;
use crate::arch::NativeInstruction;

/// The evidence for an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EdgeKind {
    /// A direct jump, or the next instruction. It is certain.
    Direct,
    /// From a call to the next instruction. It is uncertain: the callee may not return this time.
    AfterCall,
    /// From an indirect jump to one of its likely targets.
    Table,
}

/// A transfer of control from one node to another, by their indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// Where control is.
    pub from: usize,
    /// Where it goes.
    pub to: usize,
    /// The evidence for the edge.
    pub kind: EdgeKind,
}

/// The control flow of some code. Calls are not edges.
#[derive(Debug)]
pub struct Graph<I = NativeInstruction> {
    nodes: Vec<Node<I>>,
    entries: Vec<Option<ElfAddress>>,
    /// What tables list of function entries. These are no edges: as a rule they are tail calls
    /// through a table of callbacks, which looks like a switch.
    to_entries: Vec<Edge>,
    outgoing: EdgesByNode,
    incoming: EdgesByNode,
}

impl<I: Instruction> Graph<I> {
    /// The instructions, by ascending address.
    pub fn nodes(&self) -> &[Node<I>] {
        &self.nodes
    }

    /// The node that runs first when control comes to `address`.
    pub fn index_of(&self, address: ElfAddress) -> Option<usize> {
        let index = self.nodes.partition_point(|node| node.address() < address);
        (self.nodes.get(index)?.start() <= address).then_some(index)
    }

    /// The function's address, if a symbol or a call in the graph shows that one starts at this
    /// node. It may lie in the node's padding.
    pub fn entry(&self, index: usize) -> Option<ElfAddress> {
        self.entries[index]
    }

    /// How many edges there are.
    pub fn edge_count(&self) -> usize {
        self.outgoing.edges.len()
    }

    /// The edges out of a node.
    pub fn successors(&self, index: usize) -> &[Edge] {
        self.outgoing.of(index)
    }

    /// The edges into a node.
    pub fn predecessors(&self, index: usize) -> &[Edge] {
        self.incoming.of(index)
    }

    /// A graph with entries, but no edges until [`Self::link`].
    pub(super) fn of_nodes(nodes: Vec<Node<I>>, symbols: &Symbols) -> Self {
        let mut graph = Self {
            nodes,
            entries: Vec::new(),
            to_entries: Vec::new(),
            outgoing: EdgesByNode::default(),
            incoming: EdgesByNode::default(),
        };
        let mut entries = vec![None; graph.nodes.len()];
        for (index, node) in graph.nodes.iter().enumerate() {
            if let Some(&named) =
                (symbols.functions_in(&(node.start().0..node.address().0 + 1))).last()
            {
                entries[index] = Some(ElfAddress(named));
            }
            // A call to the next instruction only reads the instruction pointer.
            if let Flow::Call(Some(target), _) = node.flow
                && target != node.end()
                && let Some(callee) = graph.index_of(target)
            {
                entries[callee] = Some(target);
            }
        }
        graph.entries = entries;
        graph
    }

    /// Whether a node is a case of a switch, even if it is a function's entry too.
    pub fn is_case(&self, index: usize) -> bool {
        let has_other_cases = |edge: &&Edge| !self.successors(edge.from).is_empty();
        let mut edges =
            (self.to_entries.iter().filter(has_other_cases)).chain(self.predecessors(index));
        edges.any(|edge| edge.to == index && edge.kind == EdgeKind::Table)
    }

    pub(super) fn link(&mut self, mut edges: Vec<Edge>) {
        let is_to_entry = |edge: &mut Edge| self.entries[edge.to].is_some();
        self.to_entries = edges.extract_if(.., is_to_entry).collect();
        for (from, node) in self.nodes.iter().enumerate() {
            let mut add = |to, kind| edges.push(Edge { from, to, kind });
            let next = match self.nodes.get(from + 1) {
                _ if !node.falls_through() => None,
                Some(next) if next.start() == node.end() => Some(from + 1),
                _ => self.index_of(node.end()),
            };
            match (next, node.flow) {
                (Some(next), Flow::Call(..)) if self.entries[next].is_some() => {}
                (Some(next), Flow::Call(..)) => add(next, EdgeKind::AfterCall),
                (Some(next), _) => add(next, EdgeKind::Direct),
                (None, _) => {}
            }
            if let Some(target) = node.jump_target().and_then(|target| self.index_of(target)) {
                add(target, EdgeKind::Direct);
            }
        }
        self.outgoing = EdgesByNode::new(edges.clone(), self.nodes.len(), |edge| edge.from);
        self.incoming = EdgesByNode::new(edges, self.nodes.len(), |edge| edge.to);
    }
}

#[derive(Debug, Default)]
struct EdgesByNode {
    edges: Vec<Edge>,
    /// For each node, the index in `edges` of its first edge. A last entry marks the end.
    before: Vec<usize>,
}

impl EdgesByNode {
    fn new(mut edges: Vec<Edge>, node_count: usize, node: impl Fn(&Edge) -> usize) -> Self {
        edges.sort_by_key(&node);
        let mut before = vec![0; node_count + 1];
        for edge in &edges {
            before[node(edge) + 1] += 1;
        }
        for index in 0..node_count {
            before[index + 1] += before[index];
        }
        Self { edges, before }
    }

    fn of(&self, index: usize) -> &[Edge] {
        &self.edges[self.before[index]..self.before[index + 1]]
    }
}
