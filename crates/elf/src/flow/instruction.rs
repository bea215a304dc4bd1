//! What the search for control flow asks of an architecture's instructions.

use std::fmt::Debug;

use super::{Flow, JumpTable, Node};
use crate::ElfAddress;

/// An address that an instruction names, and that no other instruction is likely to straddle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landmark {
    /// The target of a call or of a long jump.
    Code(u64),
    /// An address that is taken, or is the base of an indexed access.
    Reference(u64),
}

/// Where an indirect jump finds its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Targets {
    /// In a table.
    Table(JumpTable),
    /// In a register, into which the function loads its own labels.
    Labels,
}

/// What the instructions since the last branch have left in registers, which go by number.
#[derive(Clone, Copy, Debug, Default)]
pub struct Recent {
    /// The number of the system call that would be made.
    pub system_call: Option<u32>,
    /// A register, and the page whose address it holds.
    pub page: Option<(u8, u64)>,
    /// A register, and the fixed address that it was loaded from.
    pub slot: Option<(u8, u64)>,
}

/// A decoded instruction.
pub trait Instruction: Copy + Debug {
    /// The fewest bytes that one takes. Each starts at a multiple of that.
    const SHORTEST: usize;
    /// The most bytes that one takes.
    const LONGEST: usize;
    /// What compilers align functions to.
    const FUNCTION_ALIGNMENT: u64;
    /// The numbers of `rt_sigreturn`, `exit` and `exit_group`.
    const FINAL_SYSTEM_CALLS: [u32; 3];

    /// The instruction that `bytes` start with, if it is valid.
    fn decode(bytes: &[u8], address: u64) -> Option<Self>;

    /// The instructions in `bytes`, up to the first invalid one.
    fn decode_all(bytes: &[u8], address: u64) -> impl Iterator<Item = Self>;

    /// Where it starts.
    fn address(&self) -> u64;

    /// The address just after it.
    fn end(&self) -> u64;

    /// Whether the bytes that it was decoded from are more likely data than a program's code.
    fn is_likely_data(&self, bytes: &[u8]) -> bool;

    /// Whether it is a no-op, of the kind that pads code.
    fn is_nop(&self) -> bool;

    /// Where control goes after it, presuming that a call returns.
    fn flow(&self, recent: Recent) -> Flow;

    /// What is known after it, given what was known before.
    fn recent_after(&self, before: Recent) -> Recent;

    /// The fixed address that its memory operand names, such as a GOT slot.
    fn slot(&self) -> Option<ElfAddress>;

    /// Whether functions often start with it.
    fn is_typical_of_entry(&self) -> bool;

    /// Whether it loads a new stack pointer, as `longjmp` and the exception unwinder do before
    /// their last jump.
    fn switches_stack(&self) -> bool;

    /// The address that it names, unless data that is decoded as code often names such addresses.
    fn landmark(&self) -> Option<Landmark>;

    /// Where this indirect jump finds its target, by the nodes `before` it. The number of nodes
    /// that were looked at is added to `spent`.
    fn targets(&self, before: &[Node<Self>], spent: &mut usize) -> Option<Targets>;

    /// The length of a jump's table, if the nodes `before` the jump check its bounds.
    fn checked_count(before: &[Node<Self>]) -> Option<u64>;

    /// The address that it loads into the register that `jump` goes through.
    fn label_for(&self, jump: &Self) -> Option<ElfAddress>;
}
