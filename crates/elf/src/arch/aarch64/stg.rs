//! GHC's code, which keeps the Haskell stack pointer in x20.

use super::{Instruction, fixed_addresses};
use crate::flow::stg::StgInstruction;
use crate::flow::{Instruction as _, JumpTable, Node, Targets};

const STACK_POINTER: u8 = 20;
/// An address is formed within this many instructions before it is stored.
const NEAR: usize = 16;

impl StgInstruction for Instruction {
    const REGISTER_ARGUMENTS: u64 = 5;

    fn first_argument(opening: &[Self]) -> Option<u64> {
        let mut addresses = fixed_addresses(opening);
        addresses.find_map(|(it, address)| (it.sum()?.0 == 0).then_some(address))
    }

    fn rise(&self) -> Option<i64> {
        let moved = self.access().filter(|it| {
            it.base == STACK_POINTER && !(it.is_load && it.registers.contains(&Some(STACK_POINTER)))
        });
        match (self.sum(), moved) {
            (Some((STACK_POINTER, STACK_POINTER, amount)), _) => Some(amount.into()),
            (_, Some(access)) => Some(access.moves_base.into()),
            _ => (self.written() >> STACK_POINTER & 1 == 0).then_some(0),
        }
    }

    fn stored_constant(path: &[Node<Self>]) -> Option<(i64, u64)> {
        let (store, before) = path.split_last()?;
        let store =
            (store.instruction.access()).filter(|it| !it.is_load && it.base == STACK_POINTER)?;
        let near = &before[before.len().saturating_sub(NEAR)..];
        let near = Vec::from_iter(near.iter().map(|node| node.instruction));
        let is_stored = |it: &Self| it.sum().is_some_and(|it| Some(it.0) == store.registers[0]);
        let (_, constant) = fixed_addresses(&near).filter(|it| is_stored(it.0)).last()?;
        Some((store.offset.into(), constant))
    }

    /// Every jump has the same form, so none gives a tail call away.
    fn is_far_jump(&self) -> bool {
        false
    }

    fn cases(&self, before: &[Node<Self>]) -> Option<JumpTable> {
        match self.targets(before, &mut 0)? {
            Targets::Table(table) => Some(table),
            Targets::Labels => None,
        }
    }
}
