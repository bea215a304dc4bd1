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

    fn stored_constant(path: &[Node<Self>]) -> Option<(i64, u64)> {
        let mut back = path.iter().rev().map(|node| &node.instruction);
        let store = back.next().filter(|it| {
            (it.mnemonic(), it.op0_register()) == (Mnemonic::Mov, Register::None)
                && (it.memory_base(), it.memory_index()) == (Register::RBP, Register::None)
        })?;
        let constant = store.try_immediate(1).ok().or_else(|| {
            let load = back
                .next()
                .filter(|it| it.op0_register() == store.op1_register());
            Some(address_taken(load?)?.0)
        })?;
        Some((store.memory_displacement64() as i64, constant))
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
