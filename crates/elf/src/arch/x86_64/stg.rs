//! GHC's code, which keeps the Haskell stack pointer in rbp.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use iced_x86::{Instruction, Mnemonic, Register};

use crate::ElfAddress;
use crate::flow::decode::Cursor;
use crate::flow::image::Image;
use crate::flow::stg::{InfoTable, Position, Procedure, Reader};
use crate::flow::{Flow, Instruction as _};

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

pub(crate) struct Stg;

impl Reader for Stg {
    fn register_arguments(&self) -> u64 {
        5
    }

    fn first_argument(&self, image: &mut Image, function: u64) -> Option<u64> {
        let mut cursor = Cursor::at(function);
        for _ in 0..PROLOGUE {
            let node = cursor
                .next::<Instruction>(image)
                .filter(|node| node.flow == Flow::Next)?;
            let instruction = node.instruction;
            // Unoptimised code loads it into rax first.
            if matches!(
                instruction.op0_register().full_register(),
                Register::RDI | Register::RAX
            ) {
                return match instruction.mnemonic() {
                    Mnemonic::Lea => instruction.slot().map(|address| address.0),
                    Mnemonic::Mov => instruction.try_immediate(1).ok(),
                    _ => None,
                };
            }
        }
        None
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
                if let Some(own_bytes) = trace.follow(&lead, goal) {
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
    fn follow(&mut self, lead: &Lead, goal: u64) -> Option<Option<i64>> {
        let (mut cursor, mut own_bytes) = (Cursor::at(lead.address), lead.own_bytes);
        let mut address_taken = None;
        while !self.reached.contains_key(&cursor.address) && self.spent < BUDGET {
            self.spent += 1;
            let node = cursor.next::<Instruction>(self.image)?;
            if (node.start().0..node.end().0).contains(&goal) {
                return Some(own_bytes);
            }
            self.reached.insert(node.start().0, node.end().0);
            let instruction = &node.instruction;
            own_bytes = own_bytes.and_then(|bytes| bytes.checked_sub(rise(instruction)?));
            if instruction.mnemonic() == Mnemonic::Lea {
                address_taken = instruction.slot().or(address_taken);
            }
            if let Some(target) = node.jump_target() {
                // The runtime's procedures may lack an info table, so a tail call to one looks like
                // a local jump. It is told by its aligned target and its 32-bit displacement.
                let is_call =
                    self.is_runtime && instruction.is_jmp_near() && target.0.is_multiple_of(8);
                if !is_call {
                    self.add(0, target.0, own_bytes);
                }
            } else if node.flow == Flow::IndirectJump {
                self.add_cases(instruction, address_taken, own_bytes);
            }
            if !node.falls_through() || !self.span.contains(&node.end().0) {
                break;
            }
        }
        None
    }

    /// Adds a lead for each case of a switch. Its table holds addresses or, in position-independent
    /// code, offsets from the table.
    fn add_cases(&mut self, jump: &Instruction, taken: Option<ElfAddress>, own_bytes: Option<i64>) {
        let is_relative = jump.op0_register() != Register::None;
        let table = match taken {
            Some(table) if is_relative => table.0,
            _ if is_relative => return,
            _ => jump.memory_displacement64(),
        };
        for index in 0..BUDGET.saturating_sub(self.spent) as u64 {
            let target = if is_relative {
                let distance = self.image.array(table.wrapping_add(4 * index));
                distance.map(|bytes| table.wrapping_add_signed(i32::from_le_bytes(bytes).into()))
            } else {
                (self.image.array(table.wrapping_add(8 * index))).map(u64::from_le_bytes)
            };
            match target {
                Some(target) if self.span.contains(&target) => self.add(index, target, own_bytes),
                // An impossible case has no code, and its entry is zero.
                Some(target) if target == if is_relative { table } else { 0 } && index < 256 => {}
                _ => return,
            }
            self.spent += 1;
        }
    }
}

/// How many bytes an instruction adds to rbp, if that is a constant.
fn rise(instruction: &Instruction) -> Option<i64> {
    let constant = || instruction.try_immediate(1).ok().map(|value| value as i64);
    match instruction.mnemonic() {
        _ if instruction.op0_register().full_register() != Register::RBP => Some(0),
        Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push => Some(0),
        Mnemonic::Add => constant(),
        Mnemonic::Sub => constant()?.checked_neg(),
        Mnemonic::Lea
            if instruction.memory_base() == Register::RBP
                && instruction.memory_index() == Register::None =>
        {
            Some(instruction.memory_displacement64() as i64)
        }
        _ => None,
    }
}
