//! Describes instructions by their effects.

use rootward_elf::arch::aarch64::{Access, Instruction, Opcode, Operand};
use rootward_elf::flow::{Edge, Flow, Graph};

use crate::derive::effect::{Effect, SP, Sum};

/// The condition "not equal".
const NOT_EQUAL: u8 = 1;

/// Describes a graph's nodes, in order.
pub struct Describer {
    /// The constants that straight-line code has loaded, such as the size of a large frame.
    constants: [Option<u64>; 32],
}

impl Describer {
    pub fn new() -> Self {
        Self {
            constants: [None; 32],
        }
    }

    pub fn describe(&mut self, graph: &Graph, index: usize, out: &mut Vec<Effect>) {
        let node = &graph.nodes()[index];
        let is_straight = matches!(graph.predecessors(index), [edge]
            if edge.from + 1 == index && !matches!(graph.nodes()[edge.from].flow, Flow::Call(..)));
        if !is_straight {
            self.constants = [None; 32];
        }
        let (instruction, written) = (&node.instruction, node.instruction.written());
        if let Some((to, from, amount)) = instruction.sum().or_else(|| self.large_sum(instruction))
        {
            out.push(Effect::Set(to, Sum(from, amount)));
        } else if let Some(access) = instruction.access() {
            describe_access(access, out);
        } else if written != 0 {
            out.push(Effect::Clobber(written));
        }
        let constant = instruction.constant_given(|it| self.constants[usize::from(it)]);
        for (register, value) in self.constants.iter_mut().enumerate() {
            value.take_if(|_| written >> register & 1 != 0);
        }
        if let Some((register, value)) = constant {
            self.constants[usize::from(register)] = Some(value);
        }
    }

    /// `sub sp, sp, x12`, where x12 is a constant.
    fn large_sum(&self, instruction: &Instruction) -> Option<(u8, u8, i32)> {
        let is_plain = matches!(
            instruction.operands[2],
            Operand::Register(..) | Operand::RegShift(_, 0, ..)
        );
        let amount = self.constants[usize::from(instruction.register(2).filter(|_| is_plain)?)]?;
        let amount = match instruction.opcode {
            Opcode::ADD => i32::try_from(amount).ok()?,
            Opcode::SUB => -i32::try_from(amount).ok()?,
            _ => return None,
        };
        Some((instruction.register(0)?, instruction.register(1)?, amount))
    }
}

fn describe_access(access: Access, out: &mut Vec<Effect>) {
    let Access { base, size, .. } = access;
    let first = out.len();
    for (element, register) in (0..access.count).zip(access.registers) {
        let place = Sum(base, access.offset + i32::from(element * size));
        out.extend(match (access.is_load, register) {
            (false, _) => Some(Effect::Store(place, size, register.filter(|_| size == 8))),
            (true, Some(register)) if size == 8 => Some(Effect::Load(register, place)),
            (true, register) => register.map(|it| Effect::Clobber(1 << it)),
        });
    }
    // A pair's two loads take the base as it was.
    if access.is_load && access.registers[0] == Some(base) {
        out[first..].reverse();
    }
    if access.moves_base != 0 {
        out.push(Effect::Set(base, Sum(base, access.moves_base)));
    }
}

/// What taking an edge implies about the registers. A loop of stack probes ends with
/// `cmp sp, x12; b.ne loop`, so after it sp equals x12, however often the loop ran.
pub fn along(graph: &Graph, edge: &Edge) -> Option<Effect> {
    let [compare, branch] = graph.nodes().get(edge.from.checked_sub(1)?..=edge.from)? else {
        return None;
    };
    let ends_loop = branch.instruction.opcode == Opcode::Bcc(NOT_EQUAL)
        && branch.jump_target()? < branch.address()
        && edge.to == edge.from + 1;
    let compare = &compare.instruction;
    let limit = compare.register(2)?;
    (ends_loop && compare.opcode == Opcode::SUBS && compare.register(1) == Some(SP))
        .then_some(Effect::Set(SP, Sum(limit, 0)))
}
