//! Short runs of instructions with a known meaning: exits, clones, signal returns and switches.

use rootward_elf::arch::x86_64::iced_x86::{Mnemonic, Register};
use rootward_elf::flow::{Flow, Graph};
use rootward_elf::{ElfAddress, ElfFile};

use crate::derive::outlook::Outlook;

const SYS_RT_SIGRETURN: u32 = 15;
const SYS_CLONE: u32 = 56;
const SYS_CLONE3: u32 = 435;
/// How many instructions after a `clone` are searched for the branch between child and parent.
const PARTING_LIMIT: usize = 4;

/// The outlook at a return, or at a jump that is sure to be a tail call.
pub fn exit(graph: &Graph, index: usize) -> Option<Outlook> {
    let nodes = graph.nodes();
    match nodes[index].flow {
        Flow::Return => Some(Outlook::leaving(0, None)),
        Flow::JumpThroughSlot(slot) => {
            let mut before = graph
                .predecessors(index)
                .iter()
                .map(|edge| &nodes[edge.from].instruction);
            match before.find(|instruction| instruction.mnemonic() == Mnemonic::Push) {
                None => Some(Outlook::leaving(0, None)),
                // A PLT's first entry jumps to the dynamic loader with two words pushed.
                Some(push) if push.ip_rel_memory_address() == slot.0.wrapping_sub(8) => {
                    Some(Outlook::leaving(16, None))
                }
                Some(_) => None,
            }
        }
        _ => None,
    }
}

/// Whether `call` is the `syscall` of a clone whose number is loaded just before the gap. glibc
/// ends its CFI between those two instructions, and the child's code has CFI of its own.
pub fn is_glibcs_clone(elf: &ElfFile, call: ElfAddress) -> bool {
    let offset = elf.offset_of(ElfAddress(call.0.wrapping_sub(5)));
    let code = offset.and_then(|offset| elf.source().read(offset, 7, 7).ok());
    matches!(code.as_deref(), Some(&[0xb8, a, b, c, d, 0x0f, 0x05])
        if [SYS_CLONE, SYS_CLONE3].contains(&u32::from_le_bytes([a, b, c, d])))
}

/// The branch that tests a system call's result for zero.
pub fn parting(graph: &Graph, call: usize) -> Option<usize> {
    let nodes = graph.nodes();
    (call + 1..nodes.len()).take(PARTING_LIMIT).find(|&index| {
        matches!(
            nodes[index].instruction.mnemonic(),
            Mnemonic::Je | Mnemonic::Jne
        )
    })
}

/// If the node is a `clone` system call, the child's first node, provided that it clears rbp, as
/// the ABI asks of an outermost frame.
pub fn child_of_clone(graph: &Graph, index: usize) -> Option<usize> {
    let nodes = graph.nodes();
    if !matches!(
        nodes[index].flow,
        Flow::SystemCall(Some(SYS_CLONE | SYS_CLONE3))
    ) {
        return None;
    }
    let branch = &nodes[parting(graph, index)?];
    let child = graph.index_of(match branch.instruction.mnemonic() {
        Mnemonic::Je => branch.jump_target()?,
        _ => branch.end(),
    })?;
    let first = &nodes[child].instruction;
    (first.mnemonic() == Mnemonic::Xor && first.op0_register().full_register() == Register::RBP)
        .then_some(child)
}

/// Whether the node starts `mov $15, %eax; syscall`.
pub fn starts_signal_return(graph: &Graph, index: usize) -> bool {
    matches!(&graph.nodes()[index..], [number, call, ..]
        if call.flow == Flow::SystemCall(Some(SYS_RT_SIGRETURN))
            && number.instruction.op0_register().full_register() == Register::RAX)
}

/// Whether the node directly follows a `hlt`. musl aborts with an inline `hlt`, and the compiler
/// emits dead code after it that could pass for a function.
pub fn follows_trap(graph: &Graph, index: usize) -> bool {
    let (before, node) = (
        &graph.nodes()[index.saturating_sub(1)],
        &graph.nodes()[index],
    );
    before.instruction.mnemonic() == Mnemonic::Hlt && before.end() == node.address()
}

/// Whether an indirect jump is a switch, which adds to or indexes its target. A tail call jumps to
/// a pointer just as it was loaded.
pub fn is_computed(graph: &Graph, jump: usize) -> bool {
    let instruction = &graph.nodes()[jump].instruction;
    let before = &graph.nodes()[jump.saturating_sub(1)].instruction;
    instruction.memory_index() != Register::None
        || (matches!(before.mnemonic(), Mnemonic::Add | Mnemonic::Lea)
            && before.op0_register() == instruction.op0_register())
}
