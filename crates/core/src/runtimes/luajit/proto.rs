//! Reads a Lua function's lines, and the names under which it calls others. The formats are those
//! that LuaJIT's lj_parse.c writes, and the names are those of its `debug.traceback`.

use super::abi::*;
use crate::runtimes::memory::Memory;

/// In a `GCproto`, two of its tables.
const LINE_TABLE: usize = 80;
const LOCAL_NAMES: usize = 96;
const LONGEST_NAME: u64 = 1024;
/// A loop's hidden variables have numbers below this in place of names.
const FIRST_CHARACTER: u8 = 7;

const MOVE: u8 = 18;
const SET_NILS: u8 = 44;
const GET_UPVALUE: u8 = 45;
const GET_GLOBAL: u8 = 54;
const GET_FIELD: u8 = 57;
const TAIL_CALLS: [u8; 2] = [67, 68];
const ITERATE: u8 = 69;
const JUMP: u8 = 88;
/// How far before a load a jump over it is looked for.
const LONGEST_OPERAND: usize = 64;

/// Where an instruction takes a value from. A key is the address of a constant.
pub(super) enum Load {
    Slot(u8),
    Upvalue(u16),
    Global(u64),
    /// Of the table in a slot.
    Field(u8, u64),
}

/// A copy of a `GCproto`, with the bytecode and the tables that are allocated along with it.
pub(super) struct Proto {
    address: u64,
    bytes: Vec<u8>,
}

impl Proto {
    /// `None` if the function has been freed.
    pub(super) fn read(memory: &Memory, place: &LuaPlace) -> Option<Self> {
        let proto = Self::at(memory, place.proto)?;
        (proto.fingerprint(memory)? == place.fingerprint).then_some(proto)
    }

    pub(super) fn at(memory: &Memory, address: u64) -> Option<Self> {
        let size = memory.read::<u32>(address.wrapping_add(LUA_PROTO_WHOLE_SIZE))?;
        Some(Self::new(address, memory.bytes(address, size.into())?))
    }

    /// A hash of its size, lines and chunk. Chunks that are not files are often made from one
    /// template under one name, so their first names and constants count too.
    fn fingerprint(&self, memory: &Memory) -> Option<u64> {
        let field = |offset: u64| self.word(offset as usize);
        let read = |base: u64, offset| memory.read::<u64>(base.wrapping_add(offset));
        let file = field(LUA_PROTO_FILE)?;
        let size = self.size() as u64;
        let mut words = vec![size, field(LUA_PROTO_LINES)?, read(file, LUA_STRING_HASH)?];
        let hashed = match read(file, LUA_STRING_TEXT)? as u8 {
            b'@' => 0,
            _ => LUA_HASHED,
        };
        let names = (field(LUA_PROTO_NAMES)? & !7).wrapping_sub(self.address);
        let mut names = self.bytes.get(names as usize..).unwrap_or(&[]).chunks(8);
        for index in 0..hashed {
            let shift = |word: u64, &byte: &u8| word >> 8 | u64::from(byte) << 56;
            words.extend(names.next().map(|bytes| bytes.iter().fold(0, shift)));
            if index < field(LUA_PROTO_OBJECTS)? & u64::from(u32::MAX) {
                let object = read(field(LUA_PROTO_CONSTANTS)?, (8 * index + 8).wrapping_neg())?;
                words.push(match read(object, LUA_OBJECT_KIND)? >> 8 & 255 {
                    LUA_STRING_KIND => read(object, LUA_STRING_HASH)?,
                    _ => 0,
                });
            }
        }
        let add = |sum: u64, word| sum.wrapping_mul(31).wrapping_add(word);
        words.into_iter().reduce(add)
    }

    pub(super) fn new(address: u64, bytes: Vec<u8>) -> Self {
        Self { address, bytes }
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    /// A chunk that was loaded from a string is named by its source, which is not shown.
    pub(super) fn file(&self, memory: &Memory) -> Option<String> {
        let name = string(memory, self.word(LUA_PROTO_FILE as usize)?)?;
        Some(name.strip_prefix(['@', '=']).unwrap_or("[string]").into())
    }

    /// `None` if the bytecode was stripped, as that of built-ins is.
    pub(super) fn first_line(&self) -> Option<u32> {
        self.table(LINE_TABLE)?;
        Some(self.word(LUA_PROTO_LINES as usize)? as u32)
    }

    /// The line of the instruction before `pc`.
    pub(super) fn line(&self, pc: u64) -> Option<u32> {
        let width = match self.word(LUA_PROTO_LINES as usize)? >> 32 {
            ..0x100 => 1,
            0x100..0x1_0000 => 2,
            _ => 4,
        };
        let (table, index) = (self.table(LINE_TABLE)?, self.index(pc)?);
        // The function's header has no entry.
        let Some(index) = index.checked_sub(1) else {
            return self.first_line();
        };
        let entry = table.chunks_exact(width).nth(index)?.iter().rev();
        let step = entry.fold(0, |high, &byte| high << 8 | u32::from(byte));
        self.first_line()?.checked_add(step)
    }

    /// What the instruction before `pc` calls its callee. `constant` reads the string at a slot.
    pub(super) fn callee(
        &self,
        pc: u64,
        constant: impl Fn(u64) -> Option<String>,
    ) -> Option<String> {
        let Some((mut index, mut slot)) = self.call(pc) else {
            let [opcode, ..] = self.instruction(self.index(pc)?)?;
            return metamethod(opcode).map(|it| format!("__{it}"));
        };
        loop {
            if let Some(name) = self.local(index, slot) {
                return Some(name);
            }
            match self.load(index, slot)? {
                (at, Load::Slot(source)) => (index, slot) = (at, source),
                (_, Load::Global(key) | Load::Field(_, key)) => return constant(key),
                (_, Load::Upvalue(number)) => {
                    let names = self.table(LUA_PROTO_NAMES as usize)?;
                    let name = names.split(|&byte| byte == 0).nth(number.into())?;
                    return Some(String::from_utf8_lossy(name).into());
                }
            }
        }
    }

    /// The index of the call before `pc`, and the slot that has its callee.
    pub(super) fn call(&self, pc: u64) -> Option<(usize, u8)> {
        let index = self.index(pc)?;
        match self.instruction(index)? {
            [65..=68, slot, ..] => Some((index, slot)),
            [ITERATE | 70, slot, ..] => Some((index, slot.checked_sub(3)?)),
            _ => None,
        }
    }

    /// The address after each of its tail calls.
    pub(super) fn tail_calls(&self) -> impl Iterator<Item = u64> {
        let count = self.word(LUA_PROTO_COUNT as usize).unwrap_or(0) >> 32;
        let code = (0..count).map_while(|index| Some((index, self.instruction(index as usize)?)));
        code.filter(|(_, [opcode, ..])| TAIL_CALLS.contains(opcode))
            .map(|(index, _)| self.address + LUA_PROTO_SIZE + 4 * (index + 1))
    }

    /// The index of the last instruction before `before` that sets a slot, and what it loads.
    pub(super) fn load(&self, before: usize, slot: u8) -> Option<(usize, Load)> {
        let constant = |index: u16| {
            let end = self.word(LUA_PROTO_CONSTANTS as usize)?;
            Some(end.wrapping_sub(8 * (u64::from(index) + 1)))
        };
        for index in (1..before).rev() {
            let [opcode, target, low, high] = self.instruction(index)?;
            let operand = u16::from_le_bytes([low, high]);
            let load = match opcode {
                SET_NILS if u16::from(slot) > operand => continue,
                // These write all the slots from their target on.
                SET_NILS | 63 | 65..=73 | 77..=84 if slot >= target => return None,
                _ if slot != target => continue,
                MOVE => Load::Slot(low),
                GET_GLOBAL => Load::Global(constant(operand)?),
                GET_FIELD => Load::Field(high, constant(low.into())?),
                GET_UPVALUE => Load::Upvalue(operand),
                // These write their target.
                12 | 13 | 19..=43 | 51..=53 | 56 | 58 | 59 => return None,
                _ => continue,
            };
            return (!self.may_skip(index, before)).then_some((index, load));
        }
        None
    }

    /// Whether a jump leads past one instruction and on to a later one, as in `(f or g)()`.
    fn may_skip(&self, skipped: usize, later: usize) -> bool {
        (skipped.saturating_sub(LONGEST_OPERAND)..skipped).any(|index| {
            let Some([JUMP, _, low, high]) = self.instruction(index) else {
                return false;
            };
            let target = index + 1 + usize::from(u16::from_le_bytes([low, high]));
            (skipped + 1..=later).contains(&target.saturating_sub(0x8000))
        })
    }

    /// The name of the variable that is in a slot at an instruction.
    fn local(&self, index: usize, slot: u8) -> Option<String> {
        let (mut rest, mut start, mut live) = (self.table(LOCAL_NAMES)?, 0u64, 0u32);
        loop {
            let length = match *rest.first()? {
                0 => return None,
                1..FIRST_CHARACTER => 0,
                _ => rest.iter().position(|&byte| byte == 0)?,
            };
            let name = &rest[..length];
            let mut numbers = gimli::EndianSlice::new(&rest[length + 1..], gimli::LittleEndian);
            let mut number = || gimli::Reader::read_uleb128(&mut numbers).ok();
            start = start.checked_add(number()?)?;
            let into = (index as u64).checked_sub(start)?;
            if into < number()? {
                if live == u32::from(slot) {
                    let name = if length == 0 {
                        b"(for generator)"
                    } else {
                        name
                    };
                    return Some(String::from_utf8_lossy(name).into());
                }
                live += 1;
            }
            rest = numbers.slice();
        }
    }

    /// The index of the instruction before `pc`.
    fn index(&self, pc: u64) -> Option<usize> {
        let offset = pc.checked_sub(self.address)?.checked_sub(LUA_PROTO_SIZE)?;
        Some((offset as usize / 4).saturating_sub(1))
    }

    fn instruction(&self, index: usize) -> Option<[u8; 4]> {
        let code = self.bytes.get(LUA_PROTO_SIZE as usize..)?;
        code.as_chunks().0.get(index).copied()
    }

    /// `None` if the bytecode was stripped.
    fn table(&self, field: usize) -> Option<&[u8]> {
        let offset = self.word(field)?.checked_sub(self.address)?;
        self.bytes.get(offset as usize..)
    }

    fn word(&self, offset: usize) -> Option<u64> {
        Some(u64::from_le_bytes(
            *self.bytes.get(offset..)?.first_chunk()?,
        ))
    }
}

fn metamethod(opcode: u8) -> Option<&'static str> {
    Some(match opcode {
        0 | 1 => "lt",
        2 | 3 => "le",
        4..=11 => "eq",
        20 => "unm",
        21 => "len",
        22..=36 => ["add", "sub", "mul", "div", "mod"][usize::from(opcode - 22) % 5],
        37 => "pow",
        38 => "concat",
        54 | 56..=59 => "index",
        55 | 60..=64 => "newindex",
        _ => return None,
    })
}

pub(super) fn string(memory: &Memory, address: u64) -> Option<String> {
    let length = memory.read::<u64>(address.wrapping_add(LUA_STRING_HASH))? >> 32;
    let bytes = memory.bytes(
        address.wrapping_add(LUA_STRING_TEXT),
        length.min(LONGEST_NAME),
    )?;
    Some(String::from_utf8_lossy(&bytes).into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn any_function_gives_a_line_and_a_name_or_none(
            tables in [104..400u64, 104..400u64, 104..400u64],
            rest in prop::collection::vec(0..90u8, 0..300),
            pc in 0..500u64,
        ) {
            let mut bytes = vec![0; LINE_TABLE];
            bytes.extend(tables.iter().flat_map(|it| it.to_le_bytes()).chain(rest));
            let proto = Proto::new(0, bytes);
            prop_assert!(proto.line(pc).is_none_or(|line| line < 256));
            let name = proto.callee(pc, |_| Some("constant".into()));
            prop_assert!(name.is_none_or(|it| it.len() < 400));
            prop_assert!(proto.tail_calls().all(|pc| proto.call(pc).is_some()));
        }
    }
}
