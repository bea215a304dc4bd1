//! What is known of the registers and the stack at an instruction, and the rule that follows.

use super::effect::{
    Effect, FP, LINK, REGISTER_COUNT, Reg, SP, Sum, may_hold_return, overwrites, preserved, scratch,
};
use super::outlook::{Outlook, RETURN_ADDRESS, Source};
use crate::arch::cfi::{ENTRY_DEPTH, SAVED_FP};
use crate::rule::{
    RULE_DEREF, RULE_IS_DERIVED, RULE_OFFSET, RULE_RETURNS_BY_REGISTER, RULE_SAVES_FROM_BASE,
    RULE_SAVES_FROM_FRAME_POINTER, Rule, SAVED_COUNT, SAVED_LOST, SAVED_UNCHANGED,
};

/// The index of the CFA among the values that are worth keeping track of in memory.
const CFA: usize = RETURN_ADDRESS + 1;

/// A symbolic value: an unknown origin plus a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Value {
    /// The index of one of the caller's values, or `CFA`. Higher numbers stand for a register's
    /// value after some node, such as a realigned stack pointer.
    origin: u32,
    offset: i32,
}

impl Value {
    const fn of(origin: usize) -> Self {
        Self {
            origin: origin as u32,
            offset: 0,
        }
    }

    fn left_by(node: usize, register: Reg) -> Self {
        Self::of(CFA + 1 + node * REGISTER_COUNT + usize::from(register))
    }

    fn plus(self, more: i32) -> Option<Self> {
        let offset = self.offset.checked_add(more)?;
        Some(Self { offset, ..self })
    }

    /// How far this lies above `base`, if that is known.
    fn above(self, base: Self) -> Option<i32> {
        (self.offset.checked_sub(base.offset)).filter(|_| self.origin == base.origin)
    }
}

/// A word in memory that holds one of the caller's values or the CFA, plus `excess`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Slot {
    address: Value,
    excess: i32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct State {
    registers: [Option<Value>; REGISTER_COUNT],
    /// Where each value was first stored.
    slots: [Option<Slot>; CFA + 1],
}

impl State {
    pub fn at_entry() -> Self {
        let mut state = Self::default();
        for index in 0..SAVED_COUNT {
            state.registers[usize::from(preserved(index))] = Some(Value::of(index));
        }
        let top = Value::of(CFA).plus(-ENTRY_DEPTH);
        state.registers[usize::from(SP)] = top;
        match LINK {
            Some(link) => state.registers[usize::from(link)] = Some(Value::of(RETURN_ADDRESS)),
            None => state.slots[RETURN_ADDRESS] = top.map(|address| Slot { address, excess: 0 }),
        }
        state
    }

    /// The state that the code from `node` onward expects.
    pub fn expected_by(outlook: &Outlook, node: usize) -> Self {
        let mut state = Self::default();
        state.assume(CFA, outlook.cfa, node);
        for (index, &source) in outlook.values.iter().enumerate() {
            state.assume(index, source, node);
        }
        if LINK.is_none() && matches!(outlook.values[RETURN_ADDRESS], Source::Memory(..)) {
            state.slots[RETURN_ADDRESS] = Self::at_entry().slots[RETURN_ADDRESS];
        }
        state
    }

    /// Takes the CFA from the outlook if it was lost, as after a call of `__chkstk`.
    pub fn recover(&mut self, outlook: &Outlook, node: usize) {
        let is_needed = match outlook.cfa {
            Source::Register(Sum(SP, _)) => self.depth().is_none() && !self.has_frame_pointer(),
            _ => self.cfa().is_none(),
        };
        if is_needed {
            self.assume(CFA, outlook.cfa, node);
        }
    }

    fn assume(&mut self, origin: usize, source: Source, node: usize) {
        match source {
            Source::Lost => {}
            Source::InFrame(offset) => {
                self.slots[origin] = Value::of(CFA)
                    .plus(offset)
                    .map(|address| Slot { address, excess: 0 });
            }
            Source::Register(Sum(register, offset)) => {
                let value = offset
                    .checked_neg()
                    .and_then(|less| Value::of(origin).plus(less));
                self.registers[usize::from(register)] = value;
            }
            Source::Memory(Sum(register, offset), addend) => {
                let base = &mut self.registers[usize::from(register)];
                let address = base
                    .get_or_insert(Value::left_by(node, register))
                    .plus(offset);
                self.slots[origin] = (address.zip(addend.checked_neg()))
                    .map(|(address, excess)| Slot { address, excess });
            }
        }
    }

    fn value(&self, Sum(register, offset): Sum) -> Option<Value> {
        self.registers[usize::from(register)]?.plus(offset)
    }

    /// How far the CFA lies above the register.
    fn cfa_above(&self, register: Reg) -> Option<i32> {
        Value::of(CFA).above(self.value(Sum(register, 0))?)
    }

    /// How far the CFA lies above the stack pointer.
    pub fn depth(&self) -> Option<i32> {
        self.cfa_above(SP)
    }

    #[cfg_attr(target_arch = "aarch64", expect(dead_code))]
    pub fn has_register_at_cfa(&self) -> bool {
        self.registers.contains(&Some(Value::of(CFA)))
    }

    /// Where the frame keeps its return address, from the CFA.
    pub fn return_offset(&self) -> Option<i32> {
        let offset = self.slots[RETURN_ADDRESS]?.address.above(Value::of(CFA))?;
        may_hold_return(offset).then_some(offset)
    }

    /// Whether the frame pointer points at the caller's, just under the return address.
    pub fn has_frame_pointer(&self) -> bool {
        let holds = |index: usize, offset| {
            self.slots[index].is_some_and(|it| Some(it.address) == self.value(Sum(FP, offset)))
        };
        self.cfa_above(FP).is_some() && holds(SAVED_FP, 0) && holds(RETURN_ADDRESS, 8)
    }

    /// Whether the code ahead expects the CFA somewhere else.
    pub fn contradicts(&self, outlook: &Outlook) -> bool {
        matches!(outlook.cfa, Source::Register(Sum(register, offset))
            if self.cfa_above(register).is_some_and(|known| known != offset))
    }

    pub fn meet_registers(&mut self, other: &Self) {
        for (mine, theirs) in self.registers.iter_mut().zip(other.registers) {
            *mine = mine.filter(|&value| Some(value) == theirs);
        }
    }

    /// Keeps what holds in both states.
    pub fn meet(&mut self, other: &Self) {
        self.meet_registers(other);
        for (mine, theirs) in self.slots.iter_mut().zip(other.slots) {
            *mine = mine.filter(|&slot| Some(slot) == theirs);
        }
    }

    pub fn apply(&mut self, effect: Effect, node: usize) {
        match effect {
            Effect::Set(register, sum) => self.set(register, self.value(sum), node),
            Effect::Load(register, place) => {
                let address = self.value(place);
                let loaded = self.slots.iter().enumerate().find_map(|(origin, slot)| {
                    Value::of(origin).plus(slot.filter(|s| Some(s.address) == address)?.excess)
                });
                self.set(register, loaded, node);
            }
            Effect::Store(place, size, from) => {
                if let Some(address) = self.value(place) {
                    self.store(
                        address,
                        size,
                        from.and_then(|from| self.value(Sum(from, 0))),
                    );
                }
            }
            Effect::Clobber(mask) => {
                for register in (0..REGISTER_COUNT as Reg).filter(|bit| mask & 1 << bit != 0) {
                    self.set(register, None, node);
                }
            }
        }
    }

    /// Forgets the registers that a callee may change.
    pub fn forget_scratch(&mut self, node: usize) {
        self.apply(Effect::Clobber(scratch()), node);
    }

    fn set(&mut self, register: Reg, value: Option<Value>, node: usize) {
        let old = std::mem::replace(&mut self.registers[usize::from(register)], value);
        if register != SP {
            return;
        }
        let new = *self.registers[usize::from(SP)].get_or_insert(Value::left_by(node, SP));
        // Forget the slots below the stack pointer when it rises, since they may be reused. When it falls, keep
        // them: values saved in the red zone survive a push.
        if old
            .and_then(|old| new.above(old))
            .is_none_or(|rise| rise > 0)
        {
            self.forget_slots(|address| address.above(new).is_some_and(|height| height < 0));
        }
    }

    fn store(&mut self, address: Value, size: u8, value: Option<Value>) {
        self.forget_slots(|old| {
            old.origin == address.origin && overwrites(address.offset, size, old.offset)
        });
        let Some(Value {
            origin,
            offset: excess,
        }) = value
        else {
            return;
        };
        let is_worth_keeping = match origin as usize {
            // While a register gives the CFA, a stored offset from it is just the
            // address of a local.
            CFA => self.depth().is_none() && !self.has_frame_pointer(),
            other => other < CFA && excess == 0,
        };
        // Track only addresses that may be on the stack. One in a caller's register
        // may be the heap.
        if is_worth_keeping && address.origin as usize >= CFA {
            self.slots[origin as usize].get_or_insert(Slot { address, excess });
        }
    }

    fn forget_slots(&mut self, is_gone: impl Fn(Value) -> bool) {
        for slot in &mut self.slots {
            *slot = slot.filter(|slot| !is_gone(slot.address));
        }
    }

    /// The most reliable way to find the CFA. A frame pointer comes first, since it is also valid
    /// on paths that the analysis missed.
    fn cfa(&self) -> Option<Source> {
        let frame_pointer = self.has_frame_pointer().then_some(FP);
        let mut registers = (frame_pointer
            .into_iter()
            .chain([SP])
            .chain((0..SAVED_COUNT).map(preserved)))
        .chain(0..REGISTER_COUNT as Reg);
        let direct = registers.find_map(|register| Some(Sum(register, self.cfa_above(register)?)));
        direct.map(Source::Register).or_else(|| {
            let slot = self.slots[CFA]?;
            let place = [FP, SP].into_iter().find_map(|register| {
                Some(Sum(
                    register,
                    slot.address.above(self.value(Sum(register, 0))?)?,
                ))
            })?;
            Some(Source::Memory(place, slot.excess.checked_neg()?))
        })
    }

    pub fn rule(&self, outlook: Option<&Outlook>) -> Option<Rule> {
        let (kind, Sum(cfa_register, cfa_offset), addend) = match self.cfa()? {
            Source::Register(Sum(SP, ..0)) | Source::Lost | Source::InFrame(_) => return None,
            Source::Register(sum) => (RULE_OFFSET, sum, 0),
            Source::Memory(place, addend) => (RULE_DEREF, place, addend),
        };
        let mut rule = Rule {
            flags: RULE_IS_DERIVED,
            cfa_register,
            cfa_offset,
            cfa_addend: addend.try_into().ok()?,
            ..Rule::of_kind(kind)
        };
        let mut base = Value::of(CFA);
        match self
            .return_offset()
            .map(|offset| (offset, i16::try_from(offset)))
        {
            Some((_, Ok(offset))) => rule.return_offset = offset,
            Some((offset, Err(_))) => {
                base = base
                    .plus(cfa_offset.checked_neg()?)
                    .filter(|_| kind == RULE_OFFSET)?;
                rule.return_offset = offset.checked_add(cfa_offset)?.try_into().ok()?;
                rule.flags |= RULE_SAVES_FROM_BASE;
            }
            None => {
                let holds = |value: &Option<Value>| *value == Some(Value::of(RETURN_ADDRESS));
                let link = LINK.filter(|&link| holds(&self.registers[usize::from(link)]));
                let any = || Some(self.registers.iter().position(holds)? as Reg);
                rule.other_register = link.or_else(any)?;
                rule.flags |= RULE_RETURNS_BY_REGISTER;
            }
        }
        if let Some(slot) = self.slots[SAVED_FP]
            && slot.address.origin != base.origin
            && Some(slot.address) == self.value(Sum(FP, 0))
        {
            base = slot.address;
            rule.flags |= RULE_SAVES_FROM_FRAME_POINTER;
        }
        rule.saved =
            std::array::from_fn::<_, SAVED_COUNT, _>(|index| self.saved(index, base, outlook));
        Some(rule)
    }

    /// Where the caller's value of a preserved register is. A stack slot is preferred, since an
    /// assembly helper may change the register. But a slot that is never read back is ignored:
    /// compilers push any register to make room for a local.
    fn saved(&self, index: usize, base: Value, outlook: Option<&Outlook>) -> i16 {
        let register = Sum(preserved(index), 0);
        let is_unchanged = self.value(register) == Some(Value::of(index));
        let stays =
            outlook.is_some_and(|outlook| outlook.values[index] == Source::Register(register));
        let offset = (self.slots[index].filter(|slot| slot.excess == 0))
            .and_then(|slot| i16::try_from(slot.address.above(base)?).ok())
            .filter(|&offset| offset < SAVED_LOST);
        match offset {
            Some(offset) if !(is_unchanged && stays) => offset,
            _ if is_unchanged => SAVED_UNCHANGED,
            _ => SAVED_LOST,
        }
    }
}
