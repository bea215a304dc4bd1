//! Instructions, as yaxpeax-arm decodes them.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::InstDecoder;

use super::{FP, LINK, Opcode, Operand, SP, switches};
use crate::ElfAddress;
use crate::flow::{self, Flow, Landmark, Node, Recent, Returns, Targets};

const NOP: u32 = 0xd503_201f;
const BTI_C: u32 = 0xd503_245f;
/// The register that holds a system call's number.
const SYSTEM_CALL: u8 = 8;

/// One instruction.
#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    address: u64,
    /// Its encoding.
    pub word: u32,
    /// [`Opcode::Invalid`] for those of the scalable extensions, which the decoder lacks.
    pub opcode: Opcode,
    /// In the order of its assembly, before any alias.
    pub operands: [Operand; 4],
}

impl Instruction {
    /// The address that it names by its distance: a branch's target, a literal, or a page.
    pub fn target(&self) -> Option<u64> {
        let distance = self.operands.iter().find_map(|operand| match operand {
            Operand::PCOffset(distance) => Some(*distance),
            _ => None,
        })?;
        let base = match self.opcode {
            Opcode::ADRP => self.address & !0xfff,
            _ => self.address,
        };
        Some(base.wrapping_add_signed(distance))
    }

    /// Whether it only marks a branch's target, or signs or checks the return address.
    pub fn is_hint(&self) -> bool {
        self.word & 0xffff_f01f == NOP
    }
}

/// Whether it belongs to SVE or SME, by the table of top-level encodings in Arm's manual.
fn is_scalable(word: u32) -> bool {
    word >> 25 & 15 == 2 || word & 0x9e00_0000 == 0x8000_0000
}

impl flow::Instruction for Instruction {
    const SHORTEST: usize = 4;
    const LONGEST: usize = 4;
    const FUNCTION_ALIGNMENT: u64 = 4;
    const FINAL_SYSTEM_CALLS: [u32; 3] = [139, 93, 94];

    fn decode(bytes: &[u8], address: u64) -> Option<Self> {
        let bytes: &[u8; 4] = bytes.first_chunk().filter(|_| address.is_multiple_of(4))?;
        let word = u32::from_le_bytes(*bytes);
        let (opcode, operands) = match is_scalable(word) {
            true => (Opcode::Invalid, [Operand::Nothing; 4]),
            false => {
                let decoded = InstDecoder::default().decode(&mut U8Reader::new(bytes));
                decoded.ok().map(|it| (it.opcode, it.operands))?
            }
        };
        Some(Self {
            address,
            word,
            opcode,
            operands,
        })
    }

    fn decode_all(bytes: &[u8], address: u64) -> impl Iterator<Item = Self> {
        let words = bytes.chunks_exact(4).zip(0..);
        words.map_while(move |(word, index)| Self::decode(word, address.checked_add(4 * index)?))
    }

    fn address(&self) -> u64 {
        self.address
    }

    fn end(&self) -> u64 {
        self.address.wrapping_add(4)
    }

    /// Small numbers decode as `udf`.
    fn is_likely_data(&self, _bytes: &[u8]) -> bool {
        use Opcode::{DCPS1, DCPS2, DCPS3, DRPS, ERET, HVC, SMC, UDF};
        matches!(
            self.opcode,
            UDF | HVC | SMC | ERET | DRPS | DCPS1 | DCPS2 | DCPS3
        )
    }

    fn is_nop(&self) -> bool {
        self.word == NOP
    }

    fn flow(&self, recent: Recent) -> Flow {
        use Opcode::*;
        let target = || ElfAddress(self.target().unwrap_or(0));
        match self.opcode {
            SVC => Flow::SystemCall(recent.system_call),
            RET | RETAA | RETAB | RETAASPPC | RETABSPPC | RETAASPPCR | RETABSPPCR => Flow::Return,
            BRK | HLT | UDF | ERET | ERETAA | ERETAB => Flow::Trap,
            B | Bcc(14..) | BCcc(14..) => Flow::Jump(target()),
            Bcc(_) | BCcc(_) | CBZ | CBNZ | TBZ | TBNZ => Flow::Branch(target()),
            BL => Flow::Call(Some(target()), Returns::Presumably),
            BLR | BLRAA | BLRAAZ | BLRAB | BLRABZ => Flow::Call(None, Returns::Presumably),
            BR | BRAA | BRAAZ | BRAB | BRABZ => match recent.slot {
                Some((holder, slot)) if self.register(0) == Some(holder) => {
                    Flow::JumpThroughSlot(ElfAddress(slot))
                }
                _ => Flow::IndirectJump,
            },
            _ => Flow::Next,
        }
    }

    fn recent_after(&self, before: Recent) -> Recent {
        let written = self.written();
        let is_kept = |register: u8| written >> register & 1 == 0;
        let load = self.access().filter(|it| it.is_load && it.size == 8);
        let loaded = load.zip(before.page).and_then(|(load, (holder, page))| {
            let slot = page.wrapping_add_signed(load.offset.into());
            load.registers[0]
                .filter(|_| load.base == holder)
                .zip(Some(slot))
        });
        let page = (self.opcode == Opcode::ADRP).then(|| self.register(0).zip(self.target()));
        Recent {
            system_call: match self.constant() {
                Some((SYSTEM_CALL, number)) => Some(number as u32),
                _ => before.system_call.filter(|_| is_kept(SYSTEM_CALL)),
            },
            page: page.flatten().or(before.page.filter(|it| is_kept(it.0))),
            slot: loaded.or(before.slot.filter(|it| is_kept(it.0))),
        }
    }

    /// An address takes two instructions, so one alone never names a slot.
    fn slot(&self) -> Option<ElfAddress> {
        None
    }

    fn is_typical_of_entry(&self) -> bool {
        let makes_frame = self.access().is_some_and(|it| {
            !it.is_load && it.base == SP && it.moves_base < 0 && it.registers.contains(&Some(LINK))
        });
        makes_frame
            || self.word == BTI_C
            || matches!(self.opcode, Opcode::PACIASP | Opcode::PACIBSP)
    }

    fn switches_stack(&self) -> bool {
        self.sum()
            .is_some_and(|(to, from, _)| to == SP && from != SP && from != FP)
    }

    fn landmark(&self) -> Option<Landmark> {
        match self.opcode {
            Opcode::BL => self.target().map(Landmark::Code),
            Opcode::ADR | Opcode::LDR => self.target().map(Landmark::Reference),
            _ => None,
        }
    }

    fn targets(&self, before: &[Node<Self>], spent: &mut usize) -> Option<Targets> {
        switches::targets(self, before, spent)
    }

    fn checked_count(before: &[Node<Self>]) -> Option<u64> {
        switches::checked_count(before)
    }

    /// `adr x9, label`, for a `br x9`.
    fn label_for(&self, jump: &Self) -> Option<ElfAddress> {
        let is_it = self.opcode == Opcode::ADR && self.register(0) == jump.register(0);
        self.target().filter(|_| is_it).map(ElfAddress)
    }
}
