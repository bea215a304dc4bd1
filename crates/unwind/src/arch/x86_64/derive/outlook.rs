//! Where the code ahead expects its caller's stack and registers, and how each effect changes that.

use rootward_elf::arch::x86_64::iced_x86::Mnemonic;
use rootward_elf::flow::{Flow, Graph};

use super::effect::{Effect, PRESERVED, RSP, Sum, overwrites};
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
    /// The outlook at a function's exit, with `pushed` bytes on top of the return address.
    fn leaving(pushed: i32) -> Self {
        let mut values = [Source::Memory(Sum(RSP, pushed), 0); SAVED_COUNT + 1];
        for (value, register) in values.iter_mut().zip(PRESERVED) {
            *value = Source::Register(Sum(register, 0));
        }
        Self {
            cfa: Source::Register(Sum(RSP, pushed + 8)),
            values,
            is_doubtful: false,
        }
    }

    /// Whether the return address is on top of the stack, as at a function's entry.
    pub fn is_frameless(&self) -> bool {
        self.cfa == Source::Register(Sum(RSP, 8))
            && self.values[RETURN_ADDRESS] == Source::Memory(Sum(RSP, 0), 0)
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
            if let (
                Effect::Set(copy, Sum(RSP, _)),
                Source::Register(base) | Source::Memory(base, _),
            ) = (effect, after)
                && copy == base.0
                && copy != RSP
            {
                self.forget_unpushed();
            }
        }
        let is_sound = match (self.cfa, self.values[RETURN_ADDRESS]) {
            (Source::Lost, _) | (_, Source::Lost) => false,
            (_, Source::InFrame(offset)) => offset == -8,
            (Source::Register(Sum(RSP, depth)), _) if depth < 0 => false,
            (Source::Register(cfa), Source::Memory(place, _)) => cfa.plus(-8) == Some(place),
            _ => true,
        };
        is_sound.then_some(self)
    }

    /// Called when the pass moves back over a copy such as `mov %rsp, %rbp`. Slots below rsp here
    /// are filled by later pushes, which the pass missed because it tracked the slots through rbp.
    /// So those values are still in their registers.
    fn forget_unpushed(&mut self) {
        let is_unpushed = |source| matches!(source, Source::Memory(Sum(RSP, ..0), _));
        if is_unpushed(self.cfa) {
            self.cfa = Source::Lost;
        }
        for (value, register) in self.values.iter_mut().zip(PRESERVED) {
            if is_unpushed(*value) {
                *value = Source::Register(Sum(register, 0));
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

/// The outlook at a return, or at a jump that is sure to be a tail call.
pub fn exit(graph: &Graph, index: usize) -> Option<Outlook> {
    let nodes = graph.nodes();
    match nodes[index].flow {
        Flow::Return => Some(Outlook::leaving(0)),
        Flow::JumpThroughSlot(slot) => {
            let mut before = graph
                .predecessors(index)
                .iter()
                .map(|edge| &nodes[edge.from].instruction);
            match before.find(|instruction| instruction.mnemonic() == Mnemonic::Push) {
                None => Some(Outlook::leaving(0)),
                // A PLT's first entry jumps to the dynamic loader with two words pushed.
                Some(push) if push.ip_rel_memory_address() == slot.0.wrapping_sub(8) => {
                    Some(Outlook::leaving(16))
                }
                Some(_) => None,
            }
        }
        _ => None,
    }
}
