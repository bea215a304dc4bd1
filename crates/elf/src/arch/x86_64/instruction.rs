//! Instructions, as iced-x86 decodes them.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register,
};

use super::switches;
use crate::ElfAddress;
use crate::flow::{self, Flow, Landmark, Node, Recent, Returns, Targets};

impl flow::Instruction for Instruction {
    const SHORTEST: usize = 1;
    const LONGEST: usize = 15;
    const FUNCTION_ALIGNMENT: u64 = 16;
    const FINAL_SYSTEM_CALLS: [u32; 3] = [15, 60, 231];

    #[inline]
    fn decode(bytes: &[u8], address: u64) -> Option<Self> {
        let mut decoder = Decoder::try_with_ip(64, bytes, address, DecoderOptions::NONE).ok()?;
        let instruction = decoder.decode();
        (!instruction.is_invalid()).then_some(instruction)
    }

    fn decode_all(bytes: &[u8], address: u64) -> impl Iterator<Item = Self> {
        let decoder = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE);
        decoder.into_iter().take_while(|it| !it.is_invalid())
    }

    #[inline]
    fn address(&self) -> u64 {
        self.ip()
    }

    #[inline]
    fn end(&self) -> u64 {
        self.next_ip()
    }

    /// Data often decodes: zeros as an `add` that no compiler emits, and ASCII as port I/O, which
    /// is privileged. `hlt` is privileged too, but real code uses it as a trap.
    #[inline]
    fn is_likely_data(&self, bytes: &[u8]) -> bool {
        bytes.starts_with(&[0, 0]) || (self.is_privileged() && self.mnemonic() != Mnemonic::Hlt)
    }

    #[inline]
    fn is_nop(&self) -> bool {
        self.mnemonic() == Mnemonic::Nop
    }

    #[inline]
    fn flow(&self, recent: Recent) -> Flow {
        let target = ElfAddress(self.near_branch_target());
        match (self.mnemonic(), self.flow_control()) {
            (Mnemonic::Syscall, _) => Flow::SystemCall(recent.system_call),
            (Mnemonic::Ret, _) => Flow::Return,
            (Mnemonic::Hlt | Mnemonic::Int3, _) => Flow::Trap,
            (_, FlowControl::Return | FlowControl::Exception) => Flow::Trap,
            (Mnemonic::Xbegin, _) | (_, FlowControl::ConditionalBranch) => Flow::Branch(target),
            (_, FlowControl::UnconditionalBranch) => Flow::Jump(target),
            (_, FlowControl::IndirectBranch) => self
                .slot()
                .map_or(Flow::IndirectJump, Flow::JumpThroughSlot),
            (_, FlowControl::IndirectCall) => Flow::Call(None, Returns::Presumably),
            (Mnemonic::Call, _) => Flow::Call(Some(target), Returns::Presumably),
            _ => Flow::Next,
        }
    }

    #[inline]
    fn recent_after(&self, before: Recent) -> Recent {
        let system_call = match (self.code(), self.op0_register().full_register()) {
            (Code::Mov_r32_imm32 | Code::Mov_rm64_imm32 | Code::Mov_r8_imm8, Register::RAX) => {
                Some(self.immediate(1) as u32)
            }
            (_, Register::RAX) => None,
            _ => before.system_call,
        };
        Recent {
            system_call,
            ..before
        }
    }

    #[inline]
    fn slot(&self) -> Option<ElfAddress> {
        let address = ElfAddress(self.ip_rel_memory_address());
        self.is_ip_rel_memory_operand().then_some(address)
    }

    fn is_typical_of_entry(&self) -> bool {
        match self.mnemonic() {
            Mnemonic::Endbr64 => true,
            Mnemonic::Push => self.op0_kind() == OpKind::Register,
            Mnemonic::Sub => self.op0_register() == Register::RSP,
            _ => false,
        }
    }

    #[inline]
    fn switches_stack(&self) -> bool {
        self.mnemonic() == Mnemonic::Mov
            && self.op0_register() == Register::RSP
            && self.op1_register() != Register::RBP
    }

    /// Only 32-bit displacements count. When data is decoded as code, those seldom point into the
    /// code nearby, whereas 8-bit ones usually do.
    #[inline]
    fn landmark(&self) -> Option<Landmark> {
        if self.is_call_near() || self.is_jmp_near() {
            Some(Landmark::Code(self.near_branch_target()))
        } else if self.mnemonic() == Mnemonic::Lea {
            Some(Landmark::Reference(self.slot()?.0))
        } else {
            (self.memory_base() == Register::None && self.memory_index() != Register::None)
                .then(|| Landmark::Reference(self.memory_displacement64()))
        }
    }

    fn targets(&self, before: &[Node<Self>], spent: &mut usize) -> Option<Targets> {
        switches::targets(self, before, spent)
    }

    fn checked_count(before: &[Node<Self>]) -> Option<u64> {
        switches::checked_count(before)
    }

    /// `lea label(%rip), %r14`, for a `jmp *%r14`.
    #[inline]
    fn label_for(&self, jump: &Self) -> Option<ElfAddress> {
        (self.op0_register() == jump.op0_register()).then(|| switches::address_taken(self))?
    }
}
