//! Proves that the loops in a locator's code end, for kernels whose verifier does not.
//!
//! It follows every path, tracking a range of values for each register and spilled word. If a path
//! returns to an instruction with the same ranges, its loop may never end.

use std::collections::{BTreeMap, HashMap};

/// Past this many states, the code is assumed to loop for ever.
const MOST_STATES: usize = 200_000;
const FEW: u64 = 256;
const FRAME_POINTER: usize = 10;

const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const LOAD_64: u8 = 0x18;
const GOTO: u8 = 0x05;
const LONG_GOTO: u8 = 0x06;
const MAY_GOTO: u8 = 0xe5;

// The classes of instructions, in an opcode's low bits.
const WIDE_LOAD: u8 = 0;
const LOAD: u8 = 1;
const STORE_CONSTANT: u8 = 2;
const STORE: u8 = 3;
const COMPUTE_32: u8 = 4;
const JUMP: u8 = 5;
const JUMP_32: u8 = 6;
const COMPUTE: u8 = 7;

// Operations, in its high bits.
const ADD: u8 = 0x0;
const SUBTRACT: u8 = 0x1;
const AND: u8 = 0x5;
const SHIFT_LEFT: u8 = 0x6;
const SHIFT_RIGHT: u8 = 0x7;
const REMAINDER: u8 = 0x9;
const MOVE: u8 = 0xb;
const SHIFT_SIGNED: u8 = 0xc;
const SWAP_BYTES: u8 = 0xd;

// Tests, likewise.
const EQUAL: u8 = 0x1;
const ABOVE: u8 = 0x2;
const NOT_BELOW: u8 = 0x3;
const UNEQUAL: u8 = 0x5;
const GREATER: u8 = 0x6;
const NOT_LESS: u8 = 0x7;
const BELOW: u8 = 0xa;
const NOT_ABOVE: u8 = 0xb;
const LESS: u8 = 0xc;
const NOT_GREATER: u8 = 0xd;

/// `bpf_for_each_map_elem` and `bpf_loop`.
const LOOPING_HELPERS: [i32; 2] = [164, 181];
/// The source register field that clang gives a call to a BPF function or a kfunc.
const NOT_A_HELPER: usize = 1;

#[derive(Clone, Copy)]
struct Instruction {
    opcode: u8,
    to: usize,
    from: usize,
    offset: i16,
    constant: i32,
}

/// The least and the greatest value, without sign.
type Range = (u64, u64);
const ANY: Range = (0, u64::MAX);

#[derive(Clone, PartialEq, Eq, Hash)]
struct State {
    at: usize,
    registers: [Range; 16],
    /// The size and range of each value on the stack, by offset from the frame pointer.
    spilled: BTreeMap<i16, (i16, Range)>,
}

fn decode(code: &[u8]) -> Vec<Instruction> {
    let words = code.as_chunks::<8>().0.iter();
    Vec::from_iter(words.map(
        |&[opcode, registers, low, high, constant @ ..]| Instruction {
            opcode,
            to: usize::from(registers & 15),
            from: usize::from(registers >> 4),
            offset: i16::from_le_bytes([low, high]),
            constant: i32::from_le_bytes(constant),
        },
    ))
}

/// Finds a `may_goto` or a call to a looping helper. The verifier accepts such loops, but they can
/// run for millions of iterations.
pub(crate) fn counted_by_the_kernel(code: &[u8]) -> Option<usize> {
    decode(code).iter().position(|it| {
        let is_helper = it.opcode == CALL && it.from != NOT_A_HELPER;
        it.opcode == MAY_GOTO || is_helper && LOOPING_HELPERS.contains(&it.constant)
    })
}

/// An instruction in a loop that cannot be shown to end.
pub(crate) fn unbounded(code: &[u8]) -> Option<usize> {
    let code = decode(code);
    let mut reached = HashMap::new();
    (0..code.len()).find_map(|entry| {
        // An instruction that no earlier one leads to starts another function.
        if reached.contains_key(&entry) || entry > 0 && code[entry - 1].opcode == LOAD_64 {
            return None;
        }
        let in_loop = find_cycle(entry, &mut reached, |&at| successors(&code, at))?;
        let start = State {
            at: entry,
            registers: [ANY; 16],
            spilled: BTreeMap::new(),
        };
        let lends_stack = code
            .iter()
            .any(|it| it.from == FRAME_POINTER && it.class() != LOAD);
        let next = |state: &State| step(&code, state, lends_stack);
        find_cycle(start, &mut HashMap::new(), next).map(|_| in_loop)
    })
}

/// Searches depth first for a node on a cycle. Past `MOST_STATES`, it returns the node that it has
/// come to. `is_open` holds every node visited, with `true` for those on the current path.
fn find_cycle<Node: Clone + Eq + std::hash::Hash>(
    start: Node,
    is_open: &mut HashMap<Node, bool>,
    next: impl Fn(&Node) -> Vec<Node>,
) -> Option<Node> {
    let (mut path, mut found) = (vec![(next(&start), start.clone())], None);
    is_open.insert(start, true);
    while let Some((left, node)) = path.last_mut() {
        let Some(successor) = left.pop() else {
            is_open.insert(node.clone(), false);
            path.pop();
            continue;
        };
        match is_open.get(&successor) {
            _ if is_open.len() > MOST_STATES => return Some(successor),
            Some(true) => found = found.or(Some(node.clone())),
            Some(false) => {}
            None => {
                is_open.insert(successor.clone(), true);
                path.push((next(&successor), successor));
            }
        }
    }
    found
}

impl Instruction {
    fn class(self) -> u8 {
        self.opcode & 7
    }

    fn is_jump(self) -> bool {
        matches!(self.class(), JUMP | JUMP_32) && !matches!(self.opcode, CALL | EXIT)
    }

    /// The greatest value of the instruction's width, 32 or 64 bits.
    fn mask(self) -> u64 {
        if matches!(self.class(), JUMP | COMPUTE) {
            u64::MAX
        } else {
            u32::MAX.into()
        }
    }

    fn operands(self, state: &State) -> (Range, Range) {
        let constant = i64::from(self.constant) as u64 & self.mask();
        let source = match self.opcode & 8 {
            0 => (constant, constant),
            _ => state.registers[self.from],
        };
        (
            narrowed(state.registers[self.to], self.mask()),
            narrowed(source, self.mask()),
        )
    }
}

fn narrowed(range: Range, mask: u64) -> Range {
    match range.0 & !mask == range.1 & !mask {
        true => (range.0 & mask, range.1 & mask),
        false => (0, mask),
    }
}

/// The instructions that can run next. A jump's target is last in the list.
fn successors(code: &[Instruction], at: usize) -> Vec<usize> {
    let Some(it) = code.get(at) else {
        return Vec::new();
    };
    let target = |distance: i32| (at + 1).wrapping_add_signed(distance as isize);
    match it.opcode {
        EXIT => vec![],
        LOAD_64 => vec![at + 2],
        GOTO => vec![target(it.offset.into())],
        LONG_GOTO => vec![target(it.constant)],
        _ if it.is_jump() => vec![at + 1, target(it.offset.into())],
        _ => vec![at + 1],
    }
}

fn step(code: &[Instruction], before: &State, lends_stack: bool) -> Vec<State> {
    let (mut state, next) = (before.clone(), successors(code, before.at));
    let Some((&it, &at)) = code.get(before.at).zip(next.first()) else {
        return Vec::new();
    };
    state.at = at;
    let (low, high) = state.registers[it.to];
    let size: i16 = [4, 2, 1, 8][usize::from(it.opcode >> 3 & 3)];
    let (any_of_size, is_plain) = ((0, u64::MAX >> (64 - 8 * size)), it.opcode >> 5 == 3);
    match it.class() {
        _ if next.len() == 2 => return branch(it, &state, next[1]),
        // A range cannot express the gaps that a left shift makes, so a small range is first split
        // into one state per value.
        COMPUTE_32 | COMPUTE
            if it.opcode >> 4 == SHIFT_LEFT && (1..FEW).contains(&(high - low)) =>
        {
            let apart = (low..=high).map(|value| {
                let mut one = before.clone();
                one.registers[it.to] = (value, value);
                one
            });
            return apart.collect();
        }
        _ if it.opcode == CALL => state.registers[..6].fill(ANY),
        WIDE_LOAD => state.registers[it.to] = ANY,
        LOAD if is_plain => {
            let kept = state.spilled.get(&it.offset);
            let kept = kept.filter(|kept| it.from == FRAME_POINTER && kept.0 == size);
            state.registers[it.to] = kept.map_or(any_of_size, |kept| kept.1);
        }
        LOAD => state.registers[it.to] = ANY,
        STORE_CONSTANT | STORE => {
            let constant = i64::from(it.constant) as u64;
            let value = if it.class() == STORE_CONSTANT {
                (constant, constant)
            } else {
                state.registers[it.from]
            };
            let apart = |at: i16, own| {
                at.saturating_add(own) <= it.offset || it.offset.saturating_add(size) <= at
            };
            state
                .spilled
                .retain(|&at, kept| it.to != FRAME_POINTER || apart(at, kept.0));
            if it.to == FRAME_POINTER && is_plain {
                state
                    .spilled
                    .insert(it.offset, (size, narrowed(value, any_of_size.1)));
            } else if !is_plain {
                (state.registers[0], state.registers[it.from]) = (ANY, ANY);
            }
        }
        COMPUTE_32 | COMPUTE => {
            state.registers[it.to] = compute(it, &state).unwrap_or((0, it.mask()))
        }
        _ => {}
    }
    let may_write_anywhere =
        it.opcode == CALL || matches!(it.class(), STORE_CONSTANT | STORE) && it.to != FRAME_POINTER;
    if lends_stack && may_write_anywhere {
        state.spilled.clear();
    }
    vec![state]
}

fn compute(it: Instruction, state: &State) -> Option<Range> {
    let ((low, high), (least, most)) = it.operands(state);
    let (mask, shift) = (
        it.mask(),
        u32::try_from(least)
            .ok()
            .filter(|&it| least == most && it <= 32),
    );
    let wrapped = |low: i128, high: i128| {
        let turns = |value: i128| value >> mask.count_ones();
        (turns(low) == turns(high)).then_some((low as u64 & mask, high as u64 & mask))
    };
    let shift = shift.filter(|&it| it < mask.count_ones());
    let wide = i128::from;
    match it.opcode >> 4 {
        SWAP_BYTES => Some(ANY),
        // The offset makes a move or a division signed.
        _ if it.offset != 0 => None,
        ADD => wrapped(wide(low) + wide(least), wide(high) + wide(most)),
        SUBTRACT => wrapped(wide(low) - wide(most), wide(high) - wide(least)),
        AND if low == high && least == most => Some((low & least, low & least)),
        AND => Some((0, high.min(most))),
        SHIFT_LEFT => wrapped(wide(low) << shift?, wide(high) << shift?),
        SHIFT_RIGHT => Some((low >> shift?, high >> shift?)),
        SHIFT_SIGNED if high <= mask / 2 => Some((low >> shift?, high >> shift?)),
        REMAINDER if least > 0 => Some((0, most - 1)),
        MOVE => Some((least, most)),
        _ => None,
    }
}

/// The states after a conditional jump, with the operands' ranges narrowed for each outcome.
fn branch(it: Instruction, state: &State, target: usize) -> Vec<State> {
    let (test, mask) = (it.opcode >> 4, it.mask());
    let sign = if matches!(test, GREATER | NOT_LESS | LESS | NOT_GREATER) {
        mask / 2 + 1
    } else {
        0
    };
    // Flipping the sign bit makes signed values compare as unsigned ones. A range that holds both
    // signs is split in two first.
    let flip = |(low, high): Range| (low ^ sign, high ^ sign);
    let parts = |(low, high): Range| match low < sign && sign <= high {
        true => vec![flip((low, sign - 1)), flip((sign, high))],
        false => vec![flip((low, high))],
    };
    let ((left, right), mut states) = (it.operands(state), Vec::new());
    for (left, right) in parts(left)
        .into_iter()
        .flat_map(|it| parts(right).into_iter().map(move |other| (it, other)))
    {
        for (is_taken, at) in [(false, state.at), (true, target)] {
            let Some((left, right)) = compare(test, is_taken, left, right) else {
                continue;
            };
            let mut state = State {
                at,
                ..state.clone()
            };
            let learnt = [
                Some((it.to, left)),
                (it.opcode & 8 != 0).then_some((it.from, right)),
            ];
            for (register, range) in learnt.into_iter().flatten() {
                if state.registers[register].1 <= mask {
                    state.registers[register] = flip(range);
                }
            }
            states.push(state);
        }
    }
    states
}

/// The operands' ranges, given that the test's result is `is_true`. `None` if that is impossible.
fn compare(test: u8, is_true: bool, left: Range, right: Range) -> Option<(Range, Range)> {
    let ordered = |lesser: Range, greater: Range, gap: u64| {
        let (most, least) = (greater.1.checked_sub(gap)?, lesser.0.checked_add(gap)?);
        Some((
            (lesser.0, lesser.1.min(most)),
            (greater.0.max(least), greater.1),
        ))
    };
    let swapped = |(one, other)| (other, one);
    let without = |(low, high): Range, other: Range| match other {
        _ if other == (low, low) => Some((low.checked_add(1)?, high)),
        _ if other == (high, high) => Some((low, high - 1)),
        _ => Some((low, high)),
    };
    let both = (left.0.max(right.0), left.1.min(right.1));
    let (left, right) = match (test, is_true) {
        (EQUAL, true) | (UNEQUAL, false) => (both, both),
        (EQUAL, false) | (UNEQUAL, true) => (without(left, right)?, without(right, left)?),
        (BELOW | LESS, true) | (NOT_BELOW | NOT_LESS, false) => ordered(left, right, 1)?,
        (NOT_ABOVE | NOT_GREATER, true) | (ABOVE | GREATER, false) => ordered(left, right, 0)?,
        (ABOVE | GREATER, true) | (NOT_ABOVE | NOT_GREATER, false) => {
            swapped(ordered(right, left, 1)?)
        }
        (NOT_BELOW | NOT_LESS, true) | (BELOW | LESS, false) => swapped(ordered(right, left, 0)?),
        _ => (left, right),
    };
    (left.0 <= left.1 && right.0 <= right.1).then_some((left, right))
}
