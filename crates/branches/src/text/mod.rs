//! The machine code around the traced function: in a user's file, or in the kernel.

mod kernel;
mod user;

use std::ops::Range;

use rootward_kernel::branches::abi::BranchSite;

pub(super) use self::kernel::KernelCode;
pub(super) use self::user::UserCode;
use super::CodePlace;
use crate::arch::Instruction;
use crate::arch::branches::{is_return_thunk, thunk_operand};

/// Machine code to decode. Addresses are run-time ones for the kernel, and ELF ones for a file.
pub(super) trait Text: Send {
    /// The function or cold part around an address, if it may be probed.
    fn extent(&self, address: u64) -> Option<Range<u64>>;

    /// A part's instructions in order, without bytes that may be data. `from` must be an
    /// instruction. Each comes with the address at which the no-ops before it start.
    fn instructions(&mut self, part: &Range<u64>, from: u64) -> Vec<(u64, Instruction)>;

    /// The instruction at an address that is known to have run.
    fn instruction(&self, address: u64) -> Option<Instruction>;

    /// The starts of a function's cold parts. Some are reached only through a table, so following
    /// direct branches would miss them.
    fn cold_parts(&self, _function: u64) -> &[u64] {
        &[]
    }

    fn thunk(&self, address: u64) -> Option<Thunk>;

    /// Where a probe for this address goes. There is none for an address outside this code.
    fn probe_place(&self, address: u64) -> Option<u64>;

    fn describe(&mut self, address: u64) -> CodePlace;
}

/// A return thunk or retpoline, which replaces one instruction as a Spectre mitigation.
#[derive(Clone, Copy, Debug)]
pub(super) enum Thunk {
    Return,
    /// It branches to the value of this operand.
    Indirect(BranchSite),
}

impl Thunk {
    fn named(symbol: &str) -> Option<Self> {
        match is_return_thunk(symbol) {
            true => Some(Self::Return),
            false => thunk_operand(symbol).map(Self::Indirect),
        }
    }
}
