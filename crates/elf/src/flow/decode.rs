//! One instruction, and where control goes after it.

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::Returns;
use super::image::Image;
use crate::ElfAddress;

/// `rt_sigreturn`, `exit` and `exit_group`.
const FINAL_SYSTEM_CALLS: [u32; 3] = [15, 60, 231];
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
pub struct Node {
    /// The instruction, with its ELF address as the instruction pointer.
    pub instruction: Instruction,
    /// Where control goes next.
    pub flow: Flow,
    /// How many bytes of no-ops lead up to it.
    pub padding: u16,
}

impl Node {
    /// Where its padding starts.
    pub fn start(&self) -> ElfAddress {
        ElfAddress(self.instruction.ip() - u64::from(self.padding))
    }

    /// Where the instruction itself starts.
    pub fn address(&self) -> ElfAddress {
        ElfAddress(self.instruction.ip())
    }

    /// The address just after it.
    pub fn end(&self) -> ElfAddress {
        ElfAddress(self.instruction.next_ip())
    }

    /// Whether control can go on to the next instruction.
    pub fn falls_through(&self) -> bool {
        match self.flow {
            Flow::Next | Flow::Branch(_) => true,
            Flow::Call(_, returns) => returns != Returns::Never,
            Flow::SystemCall(number) => !number.is_some_and(|n| FINAL_SYSTEM_CALLS.contains(&n)),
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
        let instruction = &self.instruction;
        self.padding > 0
            && self.address().0.is_multiple_of(16)
            && match instruction.mnemonic() {
                Mnemonic::Endbr64 => true,
                Mnemonic::Push => instruction.op0_kind() == OpKind::Register,
                Mnemonic::Sub => instruction.op0_register() == Register::RSP,
                _ => false,
            }
    }
}

/// Reads instructions that follow one another.
pub(super) struct Cursor {
    pub address: u64,
    /// The constant last put in eax, which is the number of any system call that follows.
    eax: Option<u32>,
}

impl Cursor {
    pub fn at(address: u64) -> Self {
        Self { address, eax: None }
    }

    /// Decodes the next node, presuming that any call returns. The cursor does not move past
    /// invalid bytes.
    pub fn next(&mut self, image: &mut Image) -> Option<Node> {
        let start = self.address;
        loop {
            let instruction = image.instruction(self.address)?;
            self.address = instruction.next_ip();
            let padding = instruction.ip() - start;
            if instruction.mnemonic() == Mnemonic::Nop && padding < PADDING_LIMIT {
                continue;
            }
            let flow = self.flow(&instruction);
            self.eax = match (
                instruction.code(),
                instruction.op0_register().full_register(),
            ) {
                (Code::Mov_r32_imm32 | Code::Mov_rm64_imm32 | Code::Mov_r8_imm8, Register::RAX) => {
                    Some(instruction.immediate(1) as u32)
                }
                (_, Register::RAX) => None,
                _ => self.eax.filter(|_| flow == Flow::Next),
            };
            return Some(Node {
                instruction,
                flow,
                padding: padding as u16,
            });
        }
    }

    fn flow(&self, instruction: &Instruction) -> Flow {
        let target = ElfAddress(instruction.near_branch_target());
        match (instruction.mnemonic(), instruction.flow_control()) {
            (Mnemonic::Syscall, _) => Flow::SystemCall(self.eax),
            (Mnemonic::Ret, _) => Flow::Return,
            (Mnemonic::Hlt | Mnemonic::Int3, _) => Flow::Trap,
            (_, FlowControl::Return | FlowControl::Exception) => Flow::Trap,
            (Mnemonic::Xbegin, _) | (_, FlowControl::ConditionalBranch) => Flow::Branch(target),
            (_, FlowControl::UnconditionalBranch) => Flow::Jump(target),
            (_, FlowControl::IndirectBranch) => {
                slot(instruction).map_or(Flow::IndirectJump, Flow::JumpThroughSlot)
            }
            (_, FlowControl::IndirectCall) => Flow::Call(None, Returns::Presumably),
            (Mnemonic::Call, _) => Flow::Call(Some(target), Returns::Presumably),
            _ => Flow::Next,
        }
    }
}

/// The fixed address that the instruction's memory operand names.
pub(super) fn slot(instruction: &Instruction) -> Option<ElfAddress> {
    let address = ElfAddress(instruction.ip_rel_memory_address());
    instruction.is_ip_rel_memory_operand().then_some(address)
}
