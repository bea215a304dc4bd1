//! What an instruction does to the general registers and the stack, in four kinds of step.

use rootward_elf::arch::x86_64::iced_x86::{
    Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use rootward_elf::flow::{Edge, Flow, Graph, Node};

use crate::rule::SAVED_COUNT;

/// A general register, by its DWARF number.
pub type Reg = u8;
pub const RBP: Reg = 6;
pub const RSP: Reg = 7;
pub const REGISTER_COUNT: usize = 16;
/// The registers that a callee preserves, in the order of a rule's `saved`.
pub const PRESERVED: [Reg; SAVED_COUNT] = [3, RBP, 12, 13, 14, 15];
/// The other registers, except rsp, as a bit mask.
pub const SCRATCH: u16 = 0b0000_1111_0011_0111;
/// rax, rcx and r11.
const CHANGED_BY_SYSCALL: u16 = 0b1000_0000_0101;

/// A register plus a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sum(pub Reg, pub i32);

impl Sum {
    pub fn plus(self, more: i32) -> Option<Self> {
        Some(Self(self.0, self.1.checked_add(more)?))
    }
}

/// Whether a store of `size` bytes at `offset` touches the word at `word`.
pub fn overwrites(offset: i32, size: u8, word: i32) -> bool {
    (-7..i64::from(size)).contains(&(i64::from(word) - i64::from(offset)))
}

#[derive(Clone, Copy, Debug)]
pub enum Effect {
    /// The register becomes the sum.
    Set(Reg, Sum),
    /// The register becomes the word at this address.
    Load(Reg, Sum),
    /// Writes this many bytes at this address, from the register or else of unknown value.
    Store(Sum, u8, Option<Reg>),
    /// The registers in this bit mask get unknown values.
    Clobber(u16),
}

/// The effects of every node in a graph. Calls have none here, since each pass models them itself.
pub struct Effects {
    all: Vec<Effect>,
    /// For each node, the index in `all` of its first effect. A last entry marks the end.
    starts: Vec<usize>,
}

impl Effects {
    pub fn of_graph(graph: &Graph) -> Self {
        let mut factory = InstructionInfoFactory::new();
        let (mut all, mut starts) = (Vec::new(), vec![0]);
        for node in graph.nodes() {
            if describe_exactly(node, &mut all).is_none() {
                describe_roughly(&node.instruction, &mut factory, &mut all);
            }
            starts.push(all.len());
        }
        Self { all, starts }
    }

    pub fn of(&self, index: usize) -> &[Effect] {
        &self.all[self.starts[index]..self.starts[index + 1]]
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
