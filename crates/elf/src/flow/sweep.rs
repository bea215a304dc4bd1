//! Finding the instructions in a span of bytes, and those that it leads to.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::decode::Cursor;
use super::image::Image;
use super::returns::Search;
use super::symbols::Symbols;
use super::{Flow, Instruction, Landmark, Node};

/// How many instructions outside the span are decoded for one jump, and for all jumps together.
const EXCURSION_LIMIT: usize = 2000;
const OUTSIDE_LIMIT: usize = 40_000;

/// The hints that a rough first pass over the span finds.
pub(super) struct Landmarks {
    /// Addresses that no instruction straddles.
    pub starts: BTreeSet<u64>,
    /// Addresses that the code takes, or uses as the base of an indexed access.
    pub references: BTreeSet<u64>,
}

impl Landmarks {
    pub fn find<I: Instruction>(image: &mut Image, symbols: &Symbols, span: &Range<u64>) -> Self {
        let mut starts = symbols.functions_in(span).to_vec();
        starts.extend(image.elf.sections().iter().map(|section| section.address.0));
        starts.push(image.elf.entry().0);
        let mut references = Vec::new();
        let mut address = span.start;
        while address < span.end {
            let Some(instruction) = image.instruction::<I>(address) else {
                address = next_start::<I>(address);
                continue;
            };
            address = instruction.end();
            match instruction.landmark() {
                Some(Landmark::Code(target)) => starts.push(target),
                Some(Landmark::Reference(target)) => references.push(target),
                None => {}
            }
        }
        starts.extend(&references);
        starts.retain(|start| span.contains(start));
        Self {
            starts: starts.into_iter().collect(),
            references: references.into_iter().collect(),
        }
    }
}

/// The next address at which an instruction may start.
fn next_start<I: Instruction>(address: u64) -> u64 {
    (address | (I::SHORTEST as u64 - 1)).saturating_add(1)
}

fn is_zero<I: Instruction>(image: &mut Image, address: u64) -> bool {
    (address..next_start::<I>(address)).all(|at| image.array(at) == Some([0]))
}

/// Decodes the span from end to end. A straight run of instructions that ends in invalid bytes, or
/// straddles one of `starts`, is taken for data and dropped.
pub(super) fn sweep<I: Instruction>(
    image: &mut Image,
    search: &mut Search,
    span: &Range<u64>,
    starts: &BTreeSet<u64>,
) -> Vec<Node<I>> {
    let mut nodes: Vec<Node<I>> = Vec::new();
    let mut kept = 0;
    let mut starts = starts.iter().copied().peekable();
    let mut cursor = Cursor::at(span.start);
    while cursor.address < span.end {
        // Between runs, zeros are padding, even if they decode together with the next bytes.
        if nodes.len() == kept && is_zero::<I>(image, cursor.address) {
            cursor = Cursor::at(next_start::<I>(cursor.address));
            continue;
        }
        let node = cursor.next::<I>(image);
        let address = node.map_or(cursor.address, |node| node.address().0);
        while starts.next_if(|&start| start <= address).is_some() {}
        let limit = starts.peek().copied().unwrap_or(u64::MAX);
        let Some(mut node) = node.filter(|node| node.end().0 <= limit) else {
            nodes.truncate(kept);
            let resume = match is_zero::<I>(image, address) {
                true => next_start::<I>(address),
                false => (address | (I::FUNCTION_ALIGNMENT - 1)).saturating_add(1),
            };
            cursor = Cursor::at(resume.min(limit));
            continue;
        };
        search.settle(image, &mut node);
        nodes.push(node);
        if !node.falls_through() || matches!(node.flow, Flow::Call(..)) {
            kept = nodes.len();
        }
    }
    nodes
}

/// Adds a path to a return from each place where control leaves the span, and sorts the nodes.
pub(super) fn follow_exits<I: Instruction>(
    image: &mut Image,
    search: &mut Search,
    span: &Range<u64>,
    nodes: &mut Vec<Node<I>>,
) {
    let Some(last) = nodes.last() else { return };
    let swept = span.start..last.end().0.max(span.end);
    let exits: Vec<_> = (last.falls_through().then(|| last.end()).into_iter())
        .chain(nodes.iter().filter_map(Node::jump_target))
        .collect();
    // An excursion is the search from one exit. These hold which excursion decoded each address,
    // and whether each one found a return.
    let mut reader: FxHashMap<u64, usize> = FxHashMap::default();
    let mut found = vec![false; exits.len()];
    for (excursion, exit) in exits.into_iter().enumerate() {
        let limit = (reader.len() + EXCURSION_LIMIT).min(OUTSIDE_LIMIT);
        let mut paths = vec![exit.0];
        while let Some(start) = paths.pop().filter(|_| !found[excursion]) {
            let mut cursor = Cursor::at(start);
            while reader.len() < limit && !swept.contains(&cursor.address) {
                if let Some(&earlier) = reader.get(&cursor.address) {
                    found[excursion] = found[earlier];
                    break;
                }
                reader.insert(cursor.address, excursion);
                let Some(mut node) = cursor.next::<I>(image) else {
                    break;
                };
                search.settle(image, &mut node);
                nodes.push(node);
                paths.extend(node.jump_target().map(|target| target.0));
                found[excursion] = matches!(node.flow, Flow::Return | Flow::JumpThroughSlot(_));
                if !node.falls_through() {
                    break;
                }
            }
        }
    }
    // An instruction may have been reached both with its padding and without.
    nodes.sort_by_key(|node| (node.address(), node.start()));
    nodes.dedup_by_key(|node| node.address());
}
