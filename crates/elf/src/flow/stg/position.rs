//! Follows the Haskell stack pointer through a procedure's code.

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::ops::Range;

use super::{InfoTable, Position, Procedure, Reader, StgInstruction};
use crate::ElfAddress;
use crate::flow::decode::Cursor;
use crate::flow::image::Image;
use crate::flow::{Flow, JumpTable};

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
}

struct Trace<'a, 'b> {
    image: &'a mut Image<'b>,
    span: Range<u64>,
    leads: BTreeSet<Lead>,
    /// The end of each instruction reached, by its start.
    reached: BTreeMap<u64, u64>,
    spent: usize,
    is_runtime: bool,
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
        };
        for &(address, table) in roots {
            let own_bytes = match table {
                InfoTable::Return { words, .. } => words.map(|words| words as i64 * 8),
                _ => Some(0),
            };
            trace.add(0, address, own_bytes);
        }
        for _ in 0..BARE_LIMIT {
            while let Some(lead) = trace.leads.pop_first() {
                if let Some(own_bytes) = trace.follow::<I>(&lead, goal) {
                    return Some(Position {
                        procedure,
                        own_words: own_bytes.map(|bytes| bytes / 8),
                    });
                }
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
            trace.add(0, entry, Some(0));
        }
        None
    }
}

impl Trace<'_, '_> {
    fn add(&mut self, table_index: u64, address: u64, own_bytes: Option<i64>) {
        if self.span.contains(&address) {
            self.leads.insert(Lead {
                table_index,
                address,
                own_bytes,
            });
        }
    }

    /// Follows straight-line code from a lead. If it reaches `goal`, returns how many bytes of
    /// stack the procedure owns there, which may be unknown.
    fn follow<I: StgInstruction>(&mut self, lead: &Lead, goal: u64) -> Option<Option<i64>> {
        let (mut cursor, mut own_bytes) = (Cursor::at(lead.address), lead.own_bytes);
        let mut path = Vec::new();
        while !self.reached.contains_key(&cursor.address) && self.spent < BUDGET {
            self.spent += 1;
            let node = cursor.next::<I>(self.image)?;
            if (node.start().0..node.end().0).contains(&goal) {
                return Some(own_bytes);
            }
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
                && let Some(table) = instruction.cases(&path)
            {
                self.add_cases(
                    table,
                    I::checked_count(&path).filter(|_| table.width < 4),
                    own_bytes,
                );
            }
            path.push(node);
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
