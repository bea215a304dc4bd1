//! Describes instructions by their effects.

use rootward_elf::arch::x86_64::iced_x86::{
    Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use rootward_elf::flow::{Edge, Flow, Graph, Node};

use crate::derive::effect::{Effect, FP as RBP, REGISTER_COUNT, Reg, SP as RSP, Sum};

/// rax, rcx and r11.
const CHANGED_BY_SYSCALL: u32 = 0b1000_0000_0101;

/// Describes a graph's nodes, in order.
pub struct Describer(InstructionInfoFactory);

impl Describer {
    pub fn new() -> Self {
        Self(InstructionInfoFactory::new())
    }

    pub fn describe(&mut self, graph: &Graph, index: usize, out: &mut Vec<Effect>) {
        let node = &graph.nodes()[index];
        if describe_exactly(node, out).is_none() {
            describe_roughly(&node.instruction, &mut self.0, out);
        }
    }
}

/// What taking an edge implies about the registers. A loop of stack probes ends with
/// `cmp %r11, %rsp; jne loop`, so after it rsp equals r11, however often the loop ran.
pub fn along(graph: &Graph, edge: &Edge) -> Option<Effect> {
    let [compare, branch] = graph.nodes().get(edge.from.checked_sub(1)?..=edge.from)? else {
        return None;
    };
    let (compare, branch) = (&compare.instruction, &branch.instruction);
    let ends_loop = (compare.mnemonic(), branch.mnemonic()) == (Mnemonic::Cmp, Mnemonic::Jne)
        && branch.near_branch_target() < branch.ip()
        && edge.to == edge.from + 1;
    match (
        whole(compare.op0_register())?,
        whole(compare.op1_register())?,
    ) {
        (RSP, limit) | (limit, RSP) if ends_loop => Some(Effect::Set(RSP, Sum(limit, 0))),
        _ => None,
    }
}

fn describe_exactly(node: &Node, out: &mut Vec<Effect>) -> Option<()> {
    use Effect::{Clobber, Load, Set, Store};
    let instruction = &node.instruction;
    let (first, second) = (
        whole(instruction.op0_register()),
        whole(instruction.op1_register()),
    );
    let constant = || Some(instruction.try_immediate(1).ok()? as i32);
    let push = |value| [Store(Sum(RSP, -8), 8, value), Set(RSP, Sum(RSP, -8))];
    let pop = |register| [Load(register, Sum(RSP, 0)), Set(RSP, Sum(RSP, 8))];
    let growth = instruction.stack_pointer_increment();
    match (node.flow, instruction.mnemonic()) {
        (Flow::Call(Some(target), _), _) if target == node.end() => out.extend(push(None)),
        (Flow::Call(..) | Flow::Return, _) => {}
        (Flow::SystemCall(_), _) => out.push(Clobber(CHANGED_BY_SYSCALL)),
        (_, Mnemonic::Push | Mnemonic::Pushfq) if growth == -8 => out.extend(push(first)),
        (_, Mnemonic::Pop | Mnemonic::Popfq) if growth == 8 => match first {
            Some(RSP) => out.push(Load(RSP, Sum(RSP, 0))),
            Some(register) => out.extend(pop(register)),
            None => out.push(Set(RSP, Sum(RSP, 8))),
        },
        (_, Mnemonic::Leave) => {
            out.push(Set(RSP, Sum(RBP, 0)));
            out.extend(pop(RBP));
        }
        // Stack probes and fences write a word back as it was.
        (_, Mnemonic::Add | Mnemonic::Or)
            if instruction.op0_kind() == OpKind::Memory && constant() == Some(0) => {}
        (_, Mnemonic::Add) => out.push(Set(first?, Sum(first?, constant()?))),
        (_, Mnemonic::Sub) => out.push(Set(first?, Sum(first?, constant()?.checked_neg()?))),
        (_, Mnemonic::Lea) => out.push(Set(first?, address(instruction)?)),
        (_, Mnemonic::Mov) => out.push(match (first, second) {
            (Some(to), Some(from)) => Set(to, Sum(from, 0)),
            (Some(to), None) => Load(to, address(instruction)?),
            (None, from) => Store(address(instruction)?, 8, Some(from?)),
        }),
        _ => return None,
    }
    Some(())
}

fn describe_roughly(
    instruction: &Instruction,
    factory: &mut InstructionInfoFactory,
    out: &mut Vec<Effect>,
) {
    use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
    let writes = |access| matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite);
    let info = factory.info(instruction);
    if instruction.op0_kind() == OpKind::Memory && writes(info.op0_access()) {
        let size = u8::try_from(instruction.memory_size().size()).unwrap_or(u8::MAX);
        out.extend(address(instruction).map(|address| Effect::Store(address, size, None)));
    }
    let written = (info.used_registers().iter())
        .filter(|used| writes(used.access()))
        .filter_map(|used| whole(used.register().full_register()))
        .fold(0, |mask, register| mask | 1 << register);
    if written != 0 {
        out.push(Effect::Clobber(written));
    }
}

/// The number of a 64-bit general register.
pub fn whole(register: Register) -> Option<Reg> {
    const DWARF: [Reg; REGISTER_COUNT] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    register.is_gpr64().then(|| DWARF[register.number()])
}

/// The memory operand, if it is a register plus a constant.
fn address(instruction: &Instruction) -> Option<Sum> {
    let base = whole(instruction.memory_base())?;
    let is_plain = instruction.memory_index() == Register::None
        && !matches!(instruction.segment_prefix(), Register::FS | Register::GS);
    is_plain.then(|| Sum(base, instruction.memory_displacement64() as i32))
}
