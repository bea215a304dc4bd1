//! One instruction, and where control goes after it.

use super::image::Image;
use super::{Instruction, Recent, Returns};
use crate::ElfAddress;
use crate::arch::NativeInstruction;

/// The longest run of no-ops that counts as one instruction's padding.
const PADDING_LIMIT: u64 = 256;

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// To the next instruction.
    Next,
    /// To the next instruction or to this address.
    Branch(ElfAddress),
    /// To this address.
    Jump(ElfAddress),
    /// To the address held at a fixed place, as in a PLT.
    JumpThroughSlot(ElfAddress),
    /// To a computed address: a switch, or a tail call.
    IndirectJump,
    /// To a function, whose address is given if the call is direct.
    Call(Option<ElfAddress>, Returns),
    /// To the kernel, with the system call's number if the preceding instructions show it.
    SystemCall(Option<u32>),
    /// To the caller.
    Return,
    /// Nowhere: the instruction traps.
    Trap,
}

/// An instruction other than a no-op.
#[derive(Clone, Copy, Debug)]
pub struct Node<I = NativeInstruction> {
    /// The instruction, with its ELF address as the instruction pointer.
    pub instruction: I,
    /// Where control goes next.
    pub flow: Flow,
    /// How many bytes of no-ops lead up to it.
    pub padding: u16,
}

impl<I: Instruction> Node<I> {
    /// Where its padding starts.
    pub fn start(&self) -> ElfAddress {
        ElfAddress(self.instruction.address() - u64::from(self.padding))
    }

    /// Where the instruction itself starts.
    pub fn address(&self) -> ElfAddress {
        ElfAddress(self.instruction.address())
    }

    /// The address just after it.
    pub fn end(&self) -> ElfAddress {
        ElfAddress(self.instruction.end())
    }

    /// Whether control can go on to the next instruction.
    pub fn falls_through(&self) -> bool {
        match self.flow {
            Flow::Next | Flow::Branch(_) => true,
            Flow::Call(_, returns) => returns != Returns::Never,
            Flow::SystemCall(number) => !number.is_some_and(|n| I::FINAL_SYSTEM_CALLS.contains(&n)),
            _ => false,
        }
    }

    /// The target of a direct jump, conditional or not.
    pub fn jump_target(&self) -> Option<ElfAddress> {
        match self.flow {
            Flow::Branch(target) | Flow::Jump(target) => Some(target),
            _ => None,
        }
    }

    /// Whether this looks like a function's first instruction: padded, aligned and typical of a
    /// prologue. A call just before such an instruction does not return.
    pub(super) fn opens_function(&self) -> bool {
        (self.padding > 0 || I::FUNCTION_ALIGNMENT == I::SHORTEST as u64)
            && self.address().0.is_multiple_of(I::FUNCTION_ALIGNMENT)
            && self.instruction.is_typical_of_entry()
    }
}

/// Reads instructions that follow one another.
pub(crate) struct Cursor {
    pub address: u64,
    recent: Recent,
}

impl Cursor {
    pub fn at(address: u64) -> Self {
        Self {
            address,
            recent: Recent::default(),
        }
    }

    /// Decodes the next node, presuming that any call returns. The cursor does not move past
    /// invalid bytes.
    pub fn next<I: Instruction>(&mut self, image: &mut Image) -> Option<Node<I>> {
        let start = self.address;
        loop {
            let instruction: I = image.instruction(self.address)?;
            self.address = instruction.end();
            let padding = instruction.address() - start;
            if instruction.is_nop() && padding < PADDING_LIMIT {
                continue;
            }
            let flow = instruction.flow(self.recent);
            let kept = (flow == Flow::Next).then_some(self.recent);
            self.recent = instruction.recent_after(kept.unwrap_or_default());
            return Some(Node {
                instruction,
                flow,
                padding: padding as u16,
            });
        }
    }
}
