//! GHC's code, which keeps the Haskell stack pointer in rbp.

use iced_x86::{Instruction, Mnemonic, Register};

use super::switches::address_taken;
use crate::flow::stg::StgInstruction;
use crate::flow::{JumpTable, Node};

impl StgInstruction for Instruction {
    const REGISTER_ARGUMENTS: u64 = 5;

    fn first_argument(opening: &[Self]) -> Option<u64> {
        // Unoptimised code loads it into rax first.
        let load = opening.iter().find(|it| {
            matches!(
                it.op0_register().full_register(),
                Register::RDI | Register::RAX
            )
        })?;
        match load.mnemonic() {
            Mnemonic::Mov => load.try_immediate(1).ok(),
            _ => address_taken(load).map(|address| address.0),
        }
    }

    fn rise(&self) -> Option<i64> {
        let constant = || self.try_immediate(1).ok().map(|value| value as i64);
        match self.mnemonic() {
            _ if self.op0_register().full_register() != Register::RBP => Some(0),
            Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push => Some(0),
            Mnemonic::Add => constant(),
            Mnemonic::Sub => constant()?.checked_neg(),
            Mnemonic::Lea
                if self.memory_base() == Register::RBP && self.memory_index() == Register::None =>
            {
                Some(self.memory_displacement64() as i64)
            }
            _ => None,
        }
    }

    fn is_far_jump(&self) -> bool {
        self.is_jmp_near()
    }

    /// A table holds addresses or, in position-independent code, offsets from itself.
    fn cases(&self, before: &[Node<Self>]) -> Option<JumpTable> {
        if self.op0_register() == Register::None {
            return Some(JumpTable::of_addresses(self.memory_displacement64()));
        }
        let mut earlier = before.iter().rev();
        let table = earlier.find_map(|node| address_taken(&node.instruction))?;
        Some(JumpTable::of_distances(table.0))
    }
}
