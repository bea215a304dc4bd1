//! Code that has no caller: where a process or a thread starts, and where a signal handler ends.

use rootward_elf::flow::iced_x86::{Mnemonic, Register};
use rootward_elf::flow::{EdgeKind, Flow, Graph};
use rootward_elf::{ElfAddress, ElfFile};

use super::backward::Outlook;

const SYS_RT_SIGRETURN: u32 = 15;
const SYS_CLONE: u32 = 56;
const SYS_CLONE3: u32 = 435;
/// How many instructions after a `clone` are searched for the branch between child and parent.
const PARTING_LIMIT: usize = 4;

/// For each node, whether it runs in the outermost frame.
///
/// Code that can return is not outermost: old linkers give libraries an entry point that is just
/// their first function, and the child of a fork goes on in its parent's frames.
pub fn nodes(graph: &Graph, outlooks: &[Option<Outlook>], entry: ElfAddress) -> Vec<bool> {
    let count = graph.nodes().len();
    let mut is_outermost = vec![false; count];
    let mut pending: Vec<_> = (0..count)
        .filter_map(|index| child_of_clone(graph, index))
        .collect();
    pending.extend(graph.index_of(entry).filter(|_| entry.0 != 0));
    while let Some(index) = pending.pop() {
        if is_outermost[index] || outlooks[index].is_some_and(|outlook| !outlook.is_doubtful) {
            continue;
        }
        is_outermost[index] = true;
        let edges = graph
            .successors(index)
            .iter()
            .filter(|edge| match edge.kind {
                EdgeKind::Direct => graph.entry(edge.to).is_none(),
                EdgeKind::AfterCall => graph.nodes()[edge.to].padding == 0,
                EdgeKind::Table => false,
            });
        pending.extend(edges.map(|edge| edge.to));
    }
    is_outermost
}

/// The nodes after a thread's clone, up to the branch that tells the child from the parent.
pub fn before_parting(graph: &Graph, elf: &ElfFile) -> Vec<usize> {
    let clones = (0..graph.nodes().len()).filter_map(|index| {
        let is_thread = child_of_clone(graph, index).is_some()
            || (index == 0 && is_glibcs_clone(elf, graph.nodes()[0].address()));
        Some(index + 1..=is_thread.then(|| parting(graph, index))??)
    });
    clones.flatten().collect()
}

/// Whether `call` is the `syscall` of a clone whose number is loaded just before the gap. glibc
/// ends its CFI between those two instructions, and the child's code has CFI of its own.
fn is_glibcs_clone(elf: &ElfFile, call: ElfAddress) -> bool {
    let offset = elf.offset_of(ElfAddress(call.0.wrapping_sub(5)));
    let code = offset.and_then(|offset| elf.source().read(offset, 7, 7).ok());
    matches!(code.as_deref(), Some(&[0xb8, a, b, c, d, 0x0f, 0x05])
        if [SYS_CLONE, SYS_CLONE3].contains(&u32::from_le_bytes([a, b, c, d])))
}

/// The branch that tests a system call's result for zero.
fn parting(graph: &Graph, call: usize) -> Option<usize> {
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
fn child_of_clone(graph: &Graph, index: usize) -> Option<usize> {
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
