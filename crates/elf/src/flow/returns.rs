//! Finds whether a call returns. The code after a call that does not is often another function's.

use rustc_hash::{FxHashMap, FxHashSet};

use super::decode::Cursor;
use super::image::Image;
use super::symbols::Symbols;
use super::{Flow, Instruction, Node};

/// How many instructions the searches for one graph may read.
const BUDGET: u32 = 200_000;
/// A function with more instructions than this, or behind a longer chain of calls, is presumed to
/// return.
const SIZE_LIMIT: usize = 2000;
const DEPTH_LIMIT: usize = 24;

/// Whether a call returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    /// The callee has a path to a return.
    Yes,
    /// The callee could not be analysed, as when it is in another file, and nothing suggests that
    /// it never returns.
    Presumably,
    /// No path to a return was found.
    Never,
}

/// The verdicts so far, by function.
#[derive(Debug, Default)]
pub(super) struct Callees(FxHashMap<u64, Returns>);

impl Callees {
    pub fn search<'a>(&'a mut self, symbols: &'a Symbols) -> Search<'a> {
        Search {
            verdicts: &mut self.0,
            symbols,
            budget: BUDGET,
            chain: Vec::new(),
            met_recursion: false,
        }
    }
}

pub(super) struct Search<'a> {
    verdicts: &'a mut FxHashMap<u64, Returns>,
    symbols: &'a Symbols,
    budget: u32,
    /// The functions being searched, outermost first.
    chain: Vec<u64>,
    met_recursion: bool,
}

impl Search<'_> {
    /// Fills in whether the node, if it is a call, returns.
    pub fn settle<I: Instruction>(&mut self, image: &mut Image, node: &mut Node<I>) {
        let Flow::Call(target, _) = node.flow else {
            return;
        };
        let next = Cursor::at(node.end().0).next::<I>(image);
        let returns = match target {
            _ if next.is_none_or(|next| next.opens_function()) => Returns::Never,
            Some(target) => self.function::<I>(image, target.0),
            None => (node.instruction.slot()).map_or(Returns::Presumably, |s| self.import(s.0)),
        };
        node.flow = Flow::Call(target, returns);
    }

    fn import(&self, slot: u64) -> Returns {
        match self.symbols.is_dead_end(slot) {
            true => Returns::Never,
            false => Returns::Presumably,
        }
    }

    fn function<I: Instruction>(&mut self, image: &mut Image, entry: u64) -> Returns {
        if let Some(&verdict) = self.verdicts.get(&entry) {
            return verdict;
        }
        if self.chain.contains(&entry) {
            self.met_recursion = true;
            return Returns::Never;
        }
        if self.chain.len() == DEPTH_LIMIT {
            return Returns::Presumably;
        }
        let met_before = std::mem::take(&mut self.met_recursion);
        self.chain.push(entry);
        let verdict = self.explore::<I>(image, entry);
        self.chain.pop();
        // `Never` is not final, and so not cached, if the budget ran out or a path led to a
        // function that is still being searched.
        let is_open = self.budget == 0 || (self.met_recursion && !self.chain.is_empty());
        if verdict != Returns::Never || !is_open {
            self.verdicts.insert(entry, verdict);
        }
        self.met_recursion |= met_before;
        verdict
    }

    /// Searches a function for a path to a return. Paths through calls are tried last, since each
    /// costs a search of its own.
    fn explore<I: Instruction>(&mut self, image: &mut Image, entry: u64) -> Returns {
        let mut seen = FxHashSet::default();
        let (mut paths, mut calls) = (vec![entry], Vec::new());
        loop {
            let Some(start) = paths.pop() else {
                let Some(mut call) = calls.pop() else {
                    return Returns::Never;
                };
                self.settle(image, &mut call);
                paths.extend(call.falls_through().then(|| call.end().0));
                continue;
            };
            let mut cursor = Cursor::at(start);
            let mut left_stack = false;
            while self.budget > 0 && seen.insert(cursor.address) {
                self.budget -= 1;
                let Some(node) = cursor.next::<I>(image) else {
                    break;
                };
                left_stack |= node.instruction.switches_stack();
                paths.extend(node.jump_target().map(|target| target.0));
                match node.flow {
                    _ if seen.len() > SIZE_LIMIT => return Returns::Presumably,
                    Flow::Return => return Returns::Yes,
                    Flow::IndirectJump if !left_stack => return Returns::Presumably,
                    Flow::JumpThroughSlot(slot) if !self.symbols.is_dead_end(slot.0) => {
                        return Returns::Presumably;
                    }
                    Flow::Call(..) => calls.push(node),
                    _ if node.falls_through() => continue,
                    _ => {}
                }
                break;
            }
        }
    }
}
