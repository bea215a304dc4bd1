//! Names a function from the call that led to it. A tail call leaves no mark in a frame, so the
//! name that the caller used is looked up, to see whether it stands for this function.

use super::abi::*;
use super::proto::{Load, Proto, string};
use crate::runtimes::memory::Memory;

/// In a `GCfuncL`, a `GCupval` and a `GCtab`. A `GCudata` has its metatable in the same place.
const ENVIRONMENT: u64 = 16;
const UPVALUES: u64 = 40;
const UPVALUE_PLACE: u64 = 32;
const METATABLE: u64 = 32;
const NODES: u64 = 40;
const NODE_MASK: u64 = 52;
/// In a `GCstr`, the number that places it among a table's nodes.
const STRING_ID: u64 = 12;
const TABLE: u64 = 11;
const USERDATA: u64 = 12;
/// The most loads that lead to a callee, classes above an object, and nodes and tail calls that are
/// searched.
const MOST_LOADS: usize = 8;
const MOST_CLASSES: usize = 16;
const MOST_NODES: u64 = 512;
const MOST_TAIL_CALLS: usize = 512;

/// A value, its key, and the next node of its chain.
type Node = [u64; 3];

/// A function that makes a call, and what is known of its variables.
struct Caller<'a> {
    memory: &'a Memory,
    proto: &'a Proto,
    closure: u64,
    /// Those below the call, which it leaves alone.
    slots: &'a [u64],
    /// The first argument of the function that runs now, which in a method is its object.
    receiver: u64,
}

/// The name of the question's callee. `None` if it has none, or only another function's.
pub(super) fn name(memory: &Memory, proto: &Proto, asked: &LuaQuestion) -> Option<String> {
    let constant = |slot| string(memory, memory.read(slot)?);
    let LuaCall { callee, caller } = asked.call;
    let name = proto.callee(caller.pc, constant)?;
    let site = Caller {
        memory,
        proto,
        closure: asked.closure,
        slots: asked.slots.get(..asked.slot_count as usize)?,
        receiver: asked.receiver,
    };
    let other = site
        .called(caller.pc)
        .filter(|&(_, it)| it != callee.proto && it != 0);
    let relay = other.and_then(|(closure, it)| Some((closure, Proto::at(memory, it)?)));
    // Without a tail call there, the variable has just been set to another function.
    let Some((closure, relay)) = relay.filter(|(_, it)| it.tail_calls().next().is_some()) else {
        return Some(name);
    };
    let site = Caller {
        proto: &relay,
        closure,
        slots: &[],
        ..site
    };
    let mut calls = relay.tail_calls().take(MOST_TAIL_CALLS);
    let pc = calls.find(|&pc| site.called(pc).is_some_and(|(_, it)| it == callee.proto))?;
    // One C function is not told from another.
    let is_certain = callee.proto != 0 || relay.tail_calls().nth(1).is_none();
    relay.callee(pc, constant).filter(|_| is_certain)
}

impl Caller<'_> {
    /// The closure and the `GCproto` of the function that the call before `pc` names. A C function
    /// has 0 for the latter.
    fn called(&self, pc: u64) -> Option<(u64, u64)> {
        let (index, slot) = self.proto.call(pc)?;
        let of_receiver = || match self.proto.load(index, slot)? {
            (_, Load::Field(_, key)) => self.field(self.receiver, self.word(key, 0)?),
            _ => None,
        };
        let value = self.value(index, slot, MOST_LOADS).or_else(of_receiver)?;
        let closure = self.object(value, LUA_FUNCTION)?;
        if self.word(closure, LUA_OBJECT_KIND)? >> 16 & 255 != 0 {
            return Some((closure, 0));
        }
        let code = self.word(closure, LUA_FUNCTION_CODE)?;
        Some((closure, code.checked_sub(LUA_PROTO_SIZE)?))
    }

    /// What a slot holds before an instruction.
    fn value(&self, index: usize, slot: u8, loads_left: usize) -> Option<u64> {
        if let Some(&value) = self.slots.get(usize::from(slot)) {
            return Some(value);
        }
        let ((index, load), left) = (self.proto.load(index, slot)?, loads_left.checked_sub(1)?);
        match load {
            Load::Slot(source) => self.value(index, source, left),
            Load::Upvalue(number) => {
                let upvalue = self.word(self.closure, UPVALUES + 8 * u64::from(number))?;
                self.word(self.word(upvalue, UPVALUE_PLACE)?, 0)
            }
            Load::Global(key) => {
                let globals = tagged(self.word(self.closure, ENVIRONMENT)?, TABLE);
                self.field(globals, self.word(key, 0)?)
            }
            Load::Field(table, key) => {
                self.field(self.value(index, table, left)?, self.word(key, 0)?)
            }
        }
    }

    /// `holder[key]`, as far as tables alone decide it.
    fn field(&self, mut holder: u64, key: u64) -> Option<u64> {
        for _ in 0..MOST_CLASSES {
            let table = self.object(holder, TABLE);
            if let Some(value) = table.and_then(|it| self.own_field(it, key)) {
                return Some(value);
            }
            let object = table.or_else(|| self.object(holder, USERDATA))?;
            holder = self.index_of(self.word(object, METATABLE)?)?;
        }
        None
    }

    fn own_field(&self, table: u64, key: u64) -> Option<u64> {
        let place = self.word(key, STRING_ID)? & self.node_mask(table)?;
        let first = self.word(table, NODES)?;
        let read = |address| self.memory.read::<Node>(address);
        let chain = read(first.checked_add(place * size_of::<Node>() as u64)?);
        let mut chain = std::iter::successors(chain, |it| read(it[2])).take(MOST_NODES as usize);
        let [value, ..] = chain.find(|it| it[1] == tagged(key, LUA_STRING_KIND))?;
        // All ones is nil.
        (value != u64::MAX).then_some(value)
    }

    /// A metatable's `__index`. That string's address is not known, so the keys are read.
    fn index_of(&self, metatable: u64) -> Option<u64> {
        let first = self.word(metatable, NODES)?;
        let mut nodes = (0..=self.node_mask(metatable)?.min(MOST_NODES)).map_while(|place| {
            let address = first.checked_add(place * size_of::<Node>() as u64)?;
            self.memory.read::<Node>(address)
        });
        let is_index =
            |key| self.word(key, LUA_STRING_TEXT) == Some(u64::from_le_bytes(*b"__index\0"));
        let [value, ..] =
            nodes.find(|it| untagged(it[1], LUA_STRING_KIND).is_some_and(is_index))?;
        Some(value)
    }

    fn node_mask(&self, table: u64) -> Option<u64> {
        self.memory.number(table.checked_add(NODE_MASK)?, 4)
    }

    /// The object that a value refers to, if it is still of this kind.
    fn object(&self, value: u64, kind: u64) -> Option<u64> {
        let object = untagged(value, kind)?;
        (self.word(object, LUA_OBJECT_KIND)? >> 8 & 255 == kind).then_some(object)
    }

    fn word(&self, object: u64, offset: u64) -> Option<u64> {
        self.memory.read(object.checked_add(offset)?)
    }
}

fn tagged(object: u64, kind: u64) -> u64 {
    !kind << LUA_TYPE_SHIFT | object
}

fn untagged(value: u64, kind: u64) -> Option<u64> {
    (!value >> LUA_TYPE_SHIFT == kind).then_some(value & ((1 << LUA_TYPE_SHIFT) - 1))
}
