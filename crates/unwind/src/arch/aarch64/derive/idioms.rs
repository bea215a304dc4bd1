//! Short runs of instructions with a known meaning: exits, clones, signal returns and switches.

use rootward_elf::arch::aarch64::{FP, LINK, Opcode};
use rootward_elf::flow::{Flow, Graph};
use rootward_elf::{ElfAddress, ElfFile};

use crate::derive::outlook::Outlook;

const SYS_RT_SIGRETURN: u32 = 139;
const SYS_CLONE: u32 = 220;
const SYS_CLONE3: u32 = 435;
/// How many instructions after a `clone` are searched for the branch between child and parent.
const PARTING_LIMIT: usize = 4;
const EPILOGUE_LIMIT: usize = 12;
/// `stp x16, x30, [sp, #-16]!`, which opens a PLT's first entry, at most this far before its jump.
const OPENS_PLT: (u32, usize) = (0xa9bf_7bf0, 4);
/// The conditions "equal" and "not equal".
const EQUAL: u8 = 0;
const NOT_EQUAL: u8 = 1;

/// The outlook at a return, or at a jump that is sure to be a tail call.
pub fn exit(graph: &Graph, index: usize) -> Option<Outlook> {
    let node = &graph.nodes()[index];
    match node.flow {
        Flow::Return if node.instruction.opcode == Opcode::RET => {
            Some(Outlook::leaving(0, node.instruction.register(0)))
        }
        Flow::Return => Some(Outlook::leaving(0, Some(LINK))),
        Flow::JumpThroughSlot(_) => {
            let before = &graph.nodes()[index.saturating_sub(OPENS_PLT.1)..index];
            let is_first = before.iter().any(|it| it.instruction.word == OPENS_PLT.0);
            Some(Outlook::leaving(if is_first { 16 } else { 0 }, Some(LINK)))
        }
        Flow::IndirectJump if is_tail_call(graph, index) => Some(Outlook::leaving(0, Some(LINK))),
        _ => None,
    }
}

/// GCC copies a tail call's pointer to x16, by which alone a jump may enter a guarded function.
fn is_tail_call(graph: &Graph, jump: usize) -> bool {
    const THROUGH: u8 = 16;
    let nodes = graph.nodes();
    let mut before = nodes[jump.saturating_sub(EPILOGUE_LIMIT)..jump]
        .iter()
        .rev();
    let last =
        before.find(|it| it.flow != Flow::Next || it.instruction.written() >> THROUGH & 1 != 0);
    nodes[jump].instruction.register(0) == Some(THROUGH)
        && last.is_some_and(|it| matches!(it.instruction.sum(), Some((THROUGH, _, 0))))
}

/// glibc's CFI covers its clones.
pub fn is_glibcs_clone(_elf: &ElfFile, _call: ElfAddress) -> bool {
    false
}

/// The branch that tests a system call's result for zero.
pub fn parting(graph: &Graph, call: usize) -> Option<usize> {
    use Opcode::{Bcc, CBNZ, CBZ};
    let nodes = graph.nodes();
    (call + 1..nodes.len()).take(PARTING_LIMIT).find(|&index| {
        matches!(
            nodes[index].instruction.opcode,
            CBZ | CBNZ | Bcc(EQUAL | NOT_EQUAL)
        )
    })
}

/// If the node is a `clone` system call, the child's first node, provided that it clears the frame
/// pointer or, as musl's does, pops its function from the new stack.
pub fn child_of_clone(graph: &Graph, index: usize) -> Option<usize> {
    let nodes = graph.nodes();
    if !matches!(
        nodes[index].flow,
        Flow::SystemCall(Some(SYS_CLONE | SYS_CLONE3))
    ) {
        return None;
    }
    let branch = &nodes[parting(graph, index)?];
    let child = graph.index_of(match branch.instruction.opcode {
        Opcode::CBZ | Opcode::Bcc(EQUAL) => branch.jump_target()?,
        _ => branch.end(),
    })?;
    let first = &nodes[child].instruction;
    let pops = (first.access())
        .is_some_and(|it| it.is_load && it.moves_base == 16 && it.registers == [Some(1), Some(0)]);
    (pops || first.constant() == Some((FP, 0))).then_some(child)
}

/// Whether the node starts `mov x8, #139; svc #0`.
pub fn starts_signal_return(graph: &Graph, index: usize) -> bool {
    matches!(&graph.nodes()[index..], [number, call, ..]
        if call.flow == Flow::SystemCall(Some(SYS_RT_SIGRETURN))
            && number.instruction.constant().is_some())
}

/// Whether the node directly follows a trap, after which a compiler may emit dead code.
pub fn follows_trap(graph: &Graph, index: usize) -> bool {
    let before = &graph.nodes()[index.saturating_sub(1)];
    before.flow == Flow::Trap && before.end() == graph.nodes()[index].address()
}

/// Whether an indirect jump is a switch, which adds to its target. A tail call jumps to a pointer
/// just as it was loaded.
pub fn is_computed(graph: &Graph, jump: usize) -> bool {
    let before = &graph.nodes()[jump.saturating_sub(1)].instruction;
    before.opcode == Opcode::ADD
        && before.register(0) == graph.nodes()[jump].instruction.register(0)
}
