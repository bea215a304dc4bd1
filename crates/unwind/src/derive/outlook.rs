//! Where the code ahead expects its caller's stack and registers, and how each effect changes that.

use super::effect::{Effect, LINK, Reg, SP, Sum, may_hold_return, overwrites, preserved};
use crate::arch::cfi::ENTRY_DEPTH;
use crate::rule::SAVED_COUNT;

/// The index of the return address among the caller's values. The preserved registers come first.
pub const RETURN_ADDRESS: usize = SAVED_COUNT;

/// How to compute a value from the registers and memory just before an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Lost,
    Register(Sum),
    /// The word at an address, plus a constant.
    Memory(Sum, i32),
    /// The word at this distance from the CFA. It is used while the CFA itself is held in memory.
    InFrame(i32),
}

/// Where the code from an instruction onward expects the CFA, the caller's preserved registers and
/// the return address to be.
#[derive(Clone, Copy, Debug)]
pub struct Outlook {
    pub cfa: Source,
    pub values: [Source; SAVED_COUNT + 1],
    /// The path to the return has a doubtful edge. Such an outlook is only a hint: it never
    /// cancels a rule that the forward pass found.
    pub is_doubtful: bool,
}

impl Outlook {
    /// The outlook at a function's exit, with `pushed` bytes left on the stack. The return address
    /// is in `link`, or else just above those.
    pub fn leaving(pushed: i32, link: Option<Reg>) -> Self {
        let unchanged = |register| Source::Register(Sum(register, 0));
        Self {
            cfa: Source::Register(Sum(SP, pushed + ENTRY_DEPTH)),
            values: std::array::from_fn(|index| match index {
                RETURN_ADDRESS => link.map_or(Source::Memory(Sum(SP, pushed), 0), unchanged),
                _ => unchanged(preserved(index)),
            }),
            is_doubtful: false,
        }
    }

    /// Whether the stack and the return address are as at a function's entry.
    pub fn is_frameless(&self) -> bool {
        let entry = Self::leaving(0, LINK);
        self.cfa == entry.cfa && self.values[RETURN_ADDRESS] == entry.values[RETURN_ADDRESS]
    }

    pub fn contradicts(&self, other: &Self) -> bool {
        use Source::{Memory, Register};
        matches!((self.cfa, other.cfa),
            (Register(mine), Register(theirs)) | (Memory(mine, _), Memory(theirs, _))
            if mine.0 == theirs.0 && mine.1 != theirs.1)
    }

    /// The outlook before these effects, if it is still sound.
    pub fn before(mut self, effects: &[Effect]) -> Option<Self> {
        for &effect in effects.iter().rev() {
            let after = self.cfa;
            self.cfa = after.before(effect);
            self.values = self
                .values
                .map(|value| value.across(effect, after, self.cfa));
            if let (Effect::Set(copy, Sum(SP, _)), Source::Register(base) | Source::Memory(base, _)) =
                (effect, after)
                && copy == base.0
                && copy != SP
            {
                self.forget_unpushed();
            }
        }
        // With a link register comes an ABI that keeps nothing below the stack pointer.
        if LINK.is_some() {
            self.forget_unpushed();
        }
        let is_sound = match (self.cfa, self.values[RETURN_ADDRESS]) {
            (Source::Lost, _) | (_, Source::Lost) => false,
            (_, Source::InFrame(offset)) => may_hold_return(offset),
            (Source::Register(Sum(SP, depth)), _) if depth < 0 => false,
            (Source::Register(cfa), Source::Memory(place, _)) => {
                cfa.0 == place.0 && place.1.checked_sub(cfa.1).is_some_and(may_hold_return)
            }
            _ => true,
        };
        is_sound.then_some(self)
    }

    /// Called when the pass moves back over a copy of the stack pointer. Slots below that are
    /// filled by later pushes, which the pass missed because it tracked the slots through the copy.
    /// So those values are still in their registers.
    fn forget_unpushed(&mut self) {
        let is_unpushed = |source| matches!(source, Source::Memory(Sum(SP, ..0), _));
        if is_unpushed(self.cfa) {
            self.cfa = Source::Lost;
        }
        for (index, value) in self.values[..SAVED_COUNT].iter_mut().enumerate() {
            if is_unpushed(*value) {
                *value = Source::Register(Sum(preserved(index), 0));
            }
        }
    }
}

impl Source {
    /// Moves one of the caller's values back over an effect, given the CFA after it and before it.
    fn across(self, effect: Effect, cfa_after: Self, cfa_before: Self) -> Self {
        use Source::{InFrame, Lost, Memory, Register};
        match (self, cfa_after, cfa_before) {
            (Memory(place, 0), Register(cfa), Memory(..)) if place.0 == cfa.0 => {
                place.1.checked_sub(cfa.1).map_or(Lost, InFrame)
            }
            (InFrame(offset), _, Register(cfa)) => {
                cfa.plus(offset).map_or(Lost, |at| Memory(at, 0))
            }
            (InFrame(_), ..) => self,
            _ => self.before(effect),
        }
    }

    fn before(self, effect: Effect) -> Self {
        use Source::{Lost, Memory, Register};
        let (Register(sum) | Memory(sum, _)) = self else {
            return Lost;
        };
        match (effect, self) {
            (Effect::Clobber(mask), _) if mask & 1 << sum.0 != 0 => Lost,
            (Effect::Set(to, from), Register(_)) if to == sum.0 => {
                from.plus(sum.1).map_or(Lost, Register)
            }
            (Effect::Set(to, from), Memory(_, addend)) if to == sum.0 => {
                from.plus(sum.1).map_or(Lost, |place| Memory(place, addend))
            }
            (Effect::Load(to, from), Register(_)) if to == sum.0 => Memory(from, sum.1),
            (Effect::Load(to, _), _) if to == sum.0 => Lost,
            (Effect::Store(place, _, Some(from)), Memory(_, addend)) if place == sum => {
                Register(Sum(from, addend))
            }
            (Effect::Store(place, size, _), Memory(..))
                if place.0 == sum.0 && overwrites(place.1, size, sum.1) =>
            {
                Lost
            }
            _ => self,
        }
    }
}
