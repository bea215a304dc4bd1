//! Follows the Haskell stack pointer through a procedure's code.

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::ops::Range;

use super::{InfoTable, Position, Procedure, Reader, StgInstruction};
use crate::ElfAddress;
use crate::flow::decode::Cursor;
use crate::flow::image::Image;
use crate::flow::{Flow, JumpTable, Node};

/// The most instructions and jump table entries that are read for one address.
const BUDGET: usize = 50_000;
/// The most procedures without an info table that are skipped in the search for an address.
const BARE_LIMIT: usize = 128;
/// A constructor loads its map's address within this many instructions.
const PROLOGUE: usize = 6;

/// A branch target that is yet to be followed. A jump table's length is unknown, so reading may run
/// on into the next table. Leads are therefore ordered by index, since low ones are surest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Lead {
    table_index: u64,
    address: u64,
    own_bytes: Option<i64>,
    /// The entry or return point that led here.
    root: u64,
}

struct Trace<'a, 'b> {
    image: &'a mut Image<'b>,
    span: Range<u64>,
    leads: BTreeSet<Lead>,
    /// The end of each instruction reached, by its start.
    reached: BTreeMap<u64, u64>,
    spent: usize,
    is_runtime: bool,
    /// The root of the lead that is being followed.
    root: u64,
}

/// The reader of one architecture's code.
pub(crate) struct Stg<I>(pub PhantomData<I>);

impl<I: StgInstruction> Reader for Stg<I> {
    fn register_arguments(&self) -> u64 {
        I::REGISTER_ARGUMENTS
    }

    fn first_argument(&self, image: &mut Image, function: u64) -> Option<u64> {
        let mut cursor = Cursor::at(function);
        let nodes = std::iter::from_fn(|| cursor.next::<I>(image)).take(PROLOGUE);
        let opening = nodes.take_while(|node| node.flow == Flow::Next);
        I::first_argument(&Vec::from_iter(opening.map(|node| node.instruction)))
    }

    fn position(
        &self,
        image: &mut Image,
        mut procedure: Procedure,
        end: u64,
        roots: &[(u64, InfoTable)],
        goal: u64,
        is_runtime: bool,
    ) -> Option<Position> {
        let mut trace = Trace {
            image,
            span: procedure.entry.0..end,
            leads: BTreeSet::new(),
            reached: BTreeMap::new(),
            spent: 0,
            is_runtime,
            root: 0,
        };
        for &(address, table) in roots {
            trace.add_root(address, frame_bytes(table));
        }
        let at_goal = |path: &[Node<I>], own_bytes| {
            let node = path.last()?;
            (node.start().0..node.end().0)
                .contains(&goal)
                .then_some(own_bytes)
        };
        for _ in 0..BARE_LIMIT {
            if let Some(own_bytes) = trace.find(at_goal) {
                let results = trace.result_bytes::<I>(roots).unwrap_or(0);
                return Some(Position {
                    procedure,
                    own_words: own_bytes.map(|bytes| bytes.saturating_add(results) / 8),
                });
            }
            // No info table led to the goal, so it is in a procedure without one, such as
            // `stg_ap_p_fast`.
            let entry = trace.reached.range(..=goal).next_back()?.1;
            let entry = Some(entry.next_multiple_of(8)).filter(|&entry| entry <= goal)?;
            procedure = Procedure {
                entry: ElfAddress(entry),
                table: None,
            };
            trace.span.start = entry;
            trace.add_root(entry, Some(0));
        }
        None
    }
}

/// How many bytes of stack the code after an info table starts with, by that table.
fn frame_bytes(table: InfoTable) -> Option<i64> {
    match table {
        InfoTable::Return { words, .. } => words.map(|words| words as i64 * 8),
        _ => Some(0),
    }
}

impl Trace<'_, '_> {
    fn add_root(&mut self, address: u64, own_bytes: Option<i64>) {
        self.root = address;
        self.add(0, address, own_bytes);
    }

    /// How many bytes of results come on the stack to the return point that was last followed. They
    /// lie below its frame, and no table has them. They show when the code makes its next frame, or
    /// else when it leaves and pops more than its table gave it.
    fn result_bytes<I: StgInstruction>(&mut self, roots: &[(u64, InfoTable)]) -> Option<i64> {
        let frame_of = |address| {
            let root = roots.iter().find(|it| it.0 == address && it.1.is_return());
            frame_bytes(root?.1)
        };
        let frame = frame_of(self.root).filter(|_| !self.is_runtime)?;
        (self.leads, self.reached) = Default::default();
        self.add_root(self.root, Some(frame));
        let results = self.find(|path: &[Node<I>], own_bytes| {
            let own_bytes = own_bytes?;
            let next_frame = I::stored_constant(path)
                .and_then(|(offset, address)| offset.checked_add(frame_of(address)?));
            let has_left = own_bytes <= 0 && !path.last()?.falls_through();
            next_frame.or(has_left.then_some(0))?.checked_sub(own_bytes)
        });
        results.filter(|&it| it > 0)
    }

    /// Follows the leads until `test` gives something. It gets the straight-line code that ends with
    /// each instruction, and how many bytes of stack the procedure owns there, which may be unknown.
    fn find<I: StgInstruction, T>(
        &mut self,
        test: impl Fn(&[Node<I>], Option<i64>) -> Option<T>,
    ) -> Option<T> {
        loop {
            let lead = self.leads.pop_first()?;
            self.root = lead.root;
            if let Some(found) = self.follow(&lead, &test) {
                return Some(found);
            }
        }
    }

    fn add(&mut self, table_index: u64, address: u64, own_bytes: Option<i64>) {
        if self.span.contains(&address) {
            self.leads.insert(Lead {
                table_index,
                address,
                own_bytes,
                root: self.root,
            });
        }
    }

    fn follow<I: StgInstruction, T>(
        &mut self,
        lead: &Lead,
        test: impl Fn(&[Node<I>], Option<i64>) -> Option<T>,
    ) -> Option<T> {
        let (mut cursor, mut own_bytes) = (Cursor::at(lead.address), lead.own_bytes);
        let mut path = Vec::new();
        while !self.reached.contains_key(&cursor.address) && self.spent < BUDGET {
            self.spent += 1;
            path.push(cursor.next::<I>(self.image)?);
            if let Some(found) = test(&path, own_bytes) {
                return Some(found);
            }
            let (node, before) = path.split_last()?;
            self.reached.insert(node.start().0, node.end().0);
            let instruction = &node.instruction;
            own_bytes = own_bytes.and_then(|bytes| bytes.checked_sub(instruction.rise()?));
            if let Some(target) = node.jump_target() {
                // The runtime's procedures may lack an info table, so a tail call to one looks like
                // a local jump. It is told by its aligned target and its long form.
                let is_call =
                    self.is_runtime && instruction.is_far_jump() && target.0.is_multiple_of(8);
                if !is_call {
                    self.add(0, target.0, own_bytes);
                }
            } else if node.flow == Flow::IndirectJump
                && let Some(table) = instruction.cases(before)
            {
                self.add_cases(
                    table,
                    I::checked_count(before).filter(|_| table.width < 4),
                    own_bytes,
                );
            }
            if !node.falls_through() || !self.span.contains(&node.end().0) {
                break;
            }
        }
        None
    }

    /// Adds a lead for each case of a switch.
    fn add_cases(&mut self, table: JumpTable, count: Option<u64>, own_bytes: Option<i64>) {
        for index in 0..table.length(count, BUDGET.saturating_sub(self.spent) as u64) {
            match table.target(self.image, index) {
                Some(target) if self.span.contains(&target) => self.add(index, target, own_bytes),
                // An impossible case has no code, and its entry is zero.
                Some(target) if target == table.origin && index < 256 => {}
                _ => return,
            }
            self.spent += 1;
        }
    }
}
