//! GHC's machine code: which procedure holds an address, and where its caller's frame lies.
//!
//! Each entry and each return point has an info table just before it, also in a stripped file. A
//! procedure is an entry and the return points that follow it. Only the code asked about is read.

mod info;
mod origins;
pub(crate) mod position;

pub use info::InfoTable;
pub use origins::{Origin, Origins};

use super::image::Image;
use super::{Instruction, JumpTable, Node};
use crate::{ElfAddress, ElfFile};

/// How many bytes are searched for a procedure's bounds, on each side of an address.
const REACH: u64 = 128 << 10;

/// The procedure that holds an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Procedure {
    /// Where it starts.
    pub entry: ElfAddress,
    /// The table before its entry. Some of the runtime's code has none.
    pub table: Option<InfoTable>,
}

/// What is known of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The procedure that runs it.
    pub procedure: Procedure,
    /// How many words above the stack pointer are the procedure's own, if the code shows that.
    /// Arguments that came on the stack may follow them.
    pub own_words: Option<i64>,
}

/// An instruction, as GHC uses it.
pub(crate) trait StgInstruction: Instruction {
    /// How many arguments go in general registers.
    const REGISTER_ARGUMENTS: u64;

    /// The constant that a C function's first instructions load as a call's first argument.
    fn first_argument(opening: &[Self]) -> Option<u64>;

    /// How many bytes it adds to the Haskell stack pointer, if that is a constant.
    fn rise(&self) -> Option<i64>;

    /// The constant that the last of these nodes stores on the Haskell stack, after how many bytes
    /// above the stack pointer that is.
    fn stored_constant(path: &[Node<Self>]) -> Option<(i64, u64)>;

    /// Whether it is a jump in the form that reaches other procedures.
    fn is_far_jump(&self) -> bool;

    /// The table of this indirect jump, by the nodes that lead to it.
    fn cases(&self, before: &[Node<Self>]) -> Option<JumpTable>;
}

/// Reads one architecture's instructions as GHC uses them.
pub(crate) trait Reader {
    /// How many arguments go in general registers.
    fn register_arguments(&self) -> u64;

    /// The constant that a C function loads, near its start, as a call's first argument.
    fn first_argument(&self, image: &mut Image, function: u64) -> Option<u64>;

    /// Follows the Haskell stack pointer from the info tables in `roots` to `goal`, through the
    /// code from the procedure's entry to `end`.
    fn position(
        &self,
        image: &mut Image,
        procedure: Procedure,
        end: u64,
        roots: &[(u64, InfoTable)],
        goal: u64,
        is_runtime: bool,
    ) -> Option<Position>;
}

/// A file that GHC compiled.
pub struct StgCode<'a>(Image<'a>);

impl<'a> StgCode<'a> {
    /// Wraps a file, which is read on demand.
    pub fn new(elf: &'a ElfFile) -> Self {
        Self(Image::new(elf))
    }

    /// The info table of the code that starts at `address`.
    pub fn table(&mut self, address: ElfAddress) -> Option<InfoTable> {
        info::read(&mut self.0, address.0)
    }

    /// The procedure of an entry or a return point.
    pub fn owner(&mut self, address: ElfAddress) -> Option<Procedure> {
        let (entry, table) = self.tables_back_from(address.0).pop()?;
        Some(Procedure {
            entry: ElfAddress(entry),
            table: Some(table),
        })
    }

    /// Finds the position of the instruction that holds `address`, by following control flow from
    /// the info tables around it. `is_runtime` says that the code is GHC's runtime system.
    pub fn position(&mut self, address: ElfAddress, is_runtime: bool) -> Option<Position> {
        let mut roots = self.tables_back_from(address.0);
        let &(entry, table) = roots.last()?;
        let mut end = address.0 & !7;
        while end - (address.0 & !7) < REACH && self.0.is_code(end) {
            end += 8;
            match info::read(&mut self.0, end) {
                Some(table) if table.is_return() => roots.push((end, table)),
                Some(_) => break,
                None => {}
            }
        }
        let procedure = Procedure {
            entry: ElfAddress(entry),
            table: Some(table),
        };
        let reader = self.0.elf.architecture()?.stg();
        reader.position(&mut self.0, procedure, end, &roots, address.0, is_runtime)
    }

    /// The tables at or before `address`, nearest first. They end with the first one that does not
    /// belong to a return point.
    fn tables_back_from(&mut self, address: u64) -> Vec<(u64, InfoTable)> {
        let mut tables = Vec::new();
        let places = (address.saturating_sub(REACH) / 8..=address / 8).rev();
        for place in places.map(|word| word * 8) {
            let table = info::read(&mut self.0, place);
            tables.extend(table.map(|table| (place, table)));
            if table.is_some_and(|table| !table.is_return()) || !self.0.is_code(place) {
                break;
            }
        }
        tables
    }
}
