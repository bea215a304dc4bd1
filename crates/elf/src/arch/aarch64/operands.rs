//! What an instruction does with the general registers and with memory.

use yaxpeax_arm::armv8::a64::{SIMDSizeCode, ShiftStyle};

use super::{Instruction, Opcode, Operand, SizeCode};

/// A general register or the stack pointer, by its DWARF number.
pub type Register = u8;
/// The frame pointer.
pub const FP: Register = 29;
/// The link register, in which a call leaves its return address.
pub const LINK: Register = 30;
/// The stack pointer.
pub const SP: Register = 31;

/// A plain load or store, at a register plus a constant.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// Else it is a store.
    pub is_load: bool,
    /// The register of the first element, and of a pair's second, if they are general ones.
    pub registers: [Option<Register>; 2],
    /// How many elements there are.
    pub count: u8,
    /// The size of one element.
    pub size: u8,
    /// The register that the address is formed from.
    pub base: Register,
    /// What is added to that.
    pub offset: i32,
    /// What is added to the base register afterwards.
    pub moves_base: i32,
}

impl Instruction {
    /// The register that an operand is, at either width. The zero register is none.
    pub fn register(&self, operand: usize) -> Option<Register> {
        match self.operands[operand] {
            Operand::Register(_, number @ ..31)
            | Operand::RegisterOrSP(_, number)
            | Operand::RegShift(_, _, _, number @ ..31) => Some(number as u8),
            _ => None,
        }
    }

    /// The number that an operand is.
    pub fn immediate(&self, operand: usize) -> Option<u64> {
        match self.operands[operand] {
            Operand::Immediate(value) => Some(value.into()),
            Operand::Imm16(value) => Some(value.into()),
            Operand::Imm64(value) => Some(value),
            Operand::ImmShift(value, shift) => u64::from(value).checked_shl(shift.into()),
            _ => None,
        }
    }

    fn is_wide(&self) -> bool {
        use Operand::{Register, RegisterOrSP};
        matches!(
            self.operands[0],
            Register(SizeCode::X, _) | RegisterOrSP(SizeCode::X, _)
        )
    }

    /// The register that it sets, if to another plus a constant, with those two.
    pub fn sum(&self) -> Option<(Register, Register, i32)> {
        let amount = || i32::try_from(self.immediate(2)?).ok();
        let (from, amount) = match (self.opcode, self.operands[1], self.operands[2]) {
            (Opcode::ADD, ..) => (self.register(1)?, amount()?),
            (Opcode::SUB, ..) => (self.register(1)?, -amount()?),
            (
                Opcode::ORR,
                Operand::Register(_, 31),
                Operand::Register(..) | Operand::RegShift(ShiftStyle::LSL, 0, ..),
            ) => (self.register(2)?, 0),
            _ => return None,
        };
        Some((self.register(0).filter(|_| self.is_wide())?, from, amount))
    }

    /// The register that it sets, if to a constant or to an address, with that.
    pub fn constant(&self) -> Option<(Register, u64)> {
        let value = match (self.opcode, self.operands[1]) {
            (Opcode::MOVZ, _) => self.immediate(1)?,
            (Opcode::MOVN, _) => !self.immediate(1)?,
            (Opcode::ORR, Operand::Register(_, 31)) => self.immediate(2)?,
            (Opcode::ADR | Opcode::ADRP, _) => self.target()?,
            _ => return None,
        };
        let mask = if self.is_wide() { !0 } else { 0xffff_ffff };
        Some((self.register(0)?, value & mask))
    }

    /// The same, given what each register is known to hold before it.
    pub fn constant_given(
        &self,
        value_of: impl Fn(Register) -> Option<u64>,
    ) -> Option<(Register, u64)> {
        if let (Opcode::MOVK, Operand::ImmShift(_, shift)) = (self.opcode, self.operands[1]) {
            let register = self.register(0)?;
            let kept = value_of(register)? & !0xffff_u64.checked_shl(shift.into())?;
            return Some((register, kept | self.immediate(1)?));
        }
        self.constant().or_else(|| {
            let (to, from, amount) = self.sum()?;
            Some((to, value_of(from)?.wrapping_add_signed(amount.into())))
        })
    }

    /// Its access to memory, if that is a plain one.
    pub fn access(&self) -> Option<Access> {
        use Opcode::*;
        let (is_load, count, size) = match self.opcode {
            LDR | LDUR | LDAR | LDAPR => (true, 1, None),
            STR | STUR | STLR => (false, 1, None),
            LDP | LDNP => (true, 2, None),
            STP | STNP => (false, 2, None),
            LDRB | LDURB | LDRSB | LDURSB => (true, 1, Some(1)),
            LDRH | LDURH | LDRSH | LDURSH => (true, 1, Some(2)),
            LDRSW | LDURSW => (true, 1, Some(4)),
            STRB | STURB => (false, 1, Some(1)),
            STRH | STURH => (false, 1, Some(2)),
            _ => return None,
        };
        let (base, offset, moves_base) = match self.operands[usize::from(count)] {
            Operand::RegPreIndex(base, offset, moves) => (base, offset, offset * i32::from(moves)),
            Operand::RegPostIndex(base, amount) => (base, 0, amount),
            _ => return None,
        };
        Some(Access {
            is_load,
            registers: [self.register(0), self.register(1).filter(|_| count == 2)],
            count,
            size: size.unwrap_or(self.width()),
            base: base as u8,
            offset,
            moves_base,
        })
    }

    /// How many bytes its first operand holds.
    pub(super) fn width(&self) -> u8 {
        match self.operands[0] {
            Operand::SIMDRegister(SIMDSizeCode::B, _) => 1,
            Operand::SIMDRegister(SIMDSizeCode::H, _) => 2,
            Operand::SIMDRegister(SIMDSizeCode::D, _) => 8,
            Operand::SIMDRegister(SIMDSizeCode::Q, _) => 16,
            _ if self.is_wide() => 8,
            _ => 4,
        }
    }

    /// A bit for each register that it may give another value. Signing an address leaves it the same.
    pub fn written(&self) -> u32 {
        use Opcode::*;
        let bit = |operand| self.register(operand).map_or(0, |number| 1u32 << number);
        let moved = self.operands.iter().map(|operand| match operand {
            Operand::RegPreIndex(base, _, true)
            | Operand::RegPostIndex(base, _)
            | Operand::RegPostIndexReg(base, _) => 1 << base,
            _ => 0,
        });
        moved.sum::<u32>()
            | match (self.opcode, self.operands[0]) {
                // addvl and addpl, which make room for scalable vectors.
                (Invalid, _) if self.word & 0xffa0_f000 == 0x0420_5000 => 1 << (self.word & 31),
                (BL | BLR | BLRAA | BLRAAZ | BLRAB | BLRABZ, _) => 1 << LINK,
                (SVC, _) => 1,
                (STR | STRB | STRH | STUR | STURB | STURH | STP | STNP, _)
                | (STLR | STLRB | STLRH | STLUR | STLURB | STLURH | STG | STZG | ST2G | STZ2G, _)
                | (CBZ | CBNZ | TBZ | TBNZ | CCMP | CCMN | MSR | SYS(_), _)
                | (RET | BR | BRAA | BRAAZ | BRAB | BRABZ, _)
                | (PACIA | PACIB | PACIZA | PACIZB | AUTIA | AUTIB | AUTIZA | AUTIZB | XPACI, _) => {
                    0
                }
                (_, Operand::RegisterPair(_, first)) => 3 << first & !(1 << SP),
                // Pairs and atomics: two registers, and then an address.
                _ if is_address(self.operands[2]) => bit(0) | bit(1),
                _ => bit(0),
            }
    }
}

fn is_address(operand: Operand) -> bool {
    matches!(
        operand,
        Operand::RegPreIndex(..) | Operand::RegPostIndex(..)
    )
}

/// Each instruction with the fixed address that it accesses or completes, by the `adrp` and `add`
/// before it. Branches are ignored.
pub fn fixed_addresses(code: &[Instruction]) -> impl Iterator<Item = (&Instruction, u64)> {
    let mut values: [Option<u64>; 32] = [None; 32];
    code.iter().filter_map(move |instruction| {
        let value_of = |register: Register| values[usize::from(register)];
        let page = (instruction.constant())
            .filter(|_| matches!(instruction.opcode, Opcode::ADRP | Opcode::ADR));
        let sum = (instruction.sum()).and_then(|_| instruction.constant_given(value_of));
        let accessed = (instruction.access())
            .and_then(|it| Some(value_of(it.base)?.wrapping_add_signed(it.offset.into())));
        for (register, value) in values.iter_mut().enumerate() {
            value.take_if(|_| instruction.written() >> register & 1 != 0);
        }
        if let Some((register, value)) = page.or(sum) {
            values[usize::from(register)] = Some(value);
        }
        Some((instruction, accessed.or(sum.map(|it| it.1))?))
    })
}
