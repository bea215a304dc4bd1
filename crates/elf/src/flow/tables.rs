//! The targets of indirect jumps: jump tables, and labels kept in a register.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use super::decode::slot;
use super::image::Image;
use super::{Edge, EdgeKind, Flow, Graph, Node};
use crate::ElfAddress;

/// How far before a jump to look for the load of its target and its bounds check, in instructions.
const NEAR: usize = 12;
/// How far to look for the `lea` of a table or label, which may be hoisted out of a loop.
const FAR: usize = 2000;
const ENTRIES_LIMIT: u64 = 1024;
/// How many instructions and table entries may be looked at for one graph.
const BUDGET: usize = 400_000;

enum Targets {
    /// A table of addresses.
    Absolute(u64),
    /// A table of 32-bit distances from its own start.
    Relative(u64),
    /// Whichever labels the function puts in this register.
    Labels(Register),
}

/// The likely edges out of every indirect jump. `references` holds the starts of other data.
pub(super) fn edges(
    image: &mut Image,
    graph: &Graph,
    span: &Range<u64>,
    references: &BTreeSet<u64>,
) -> Vec<Edge> {
    let mut edges = Vec::new();
    let mut spent = 0;
    for (from, node) in graph.nodes().iter().enumerate() {
        if node.flow != Flow::IndirectJump || spent > BUDGET {
            continue;
        }
        let before = &graph.nodes()[from.saturating_sub(FAR)..from];
        let (table, width) = match recognize(&node.instruction, before, &mut spent) {
            Some(Targets::Absolute(table)) => (table, 8),
            Some(Targets::Relative(table)) => (table, 4),
            Some(Targets::Labels(register)) => {
                spent += 2 * FAR;
                add(&mut edges, graph, from, labels(graph, from, register));
                continue;
            }
            None => continue,
        };
        let count = checked_count(before);
        let next_data = references.range(table.saturating_add(1)..).next();
        let room = next_data.map_or(u64::MAX, |next| (next - table) / width);
        let mut targets = BTreeSet::new();
        for entry in 0..count.unwrap_or(room).min(ENTRIES_LIMIT) {
            spent += 4;
            let Some(target) = read_entry(image, table, entry, width) else {
                break;
            };
            match graph.index_of(ElfAddress(target)) {
                Some(index) => targets.extend([index]),
                None if !span.contains(&target) && image.is_code(target) => {}
                // Without a bounds check, the first invalid entry is the only sign of the end.
                None => break,
            }
        }
        add(&mut edges, graph, from, targets);
    }
    edges
}

fn read_entry(image: &mut Image, table: u64, entry: u64, width: u64) -> Option<u64> {
    let place = table.wrapping_add(entry * width);
    Some(match width {
        8 => u64::from_le_bytes(image.array(place)?),
        _ => table.wrapping_add_signed(i32::from_le_bytes(image.array(place)?).into()),
    })
}

/// Adds the edges, except those to function entries. These are tail calls through a table of
/// callbacks, which looks like a switch.
fn add(edges: &mut Vec<Edge>, graph: &Graph, from: usize, targets: BTreeSet<usize>) {
    let kind = EdgeKind::Table;
    let inner = targets.into_iter().filter(|&to| graph.entry(to).is_none());
    edges.extend(inner.map(|to| Edge { from, to, kind }));
}

fn recognize(jump: &Instruction, before: &[Node], spent: &mut usize) -> Option<Targets> {
    // The nearest instruction before `end` that computes the register.
    let mut writer = |register: Register, end: usize| {
        let found = before[..end].iter().rposition(|node| {
            use Mnemonic::{Cmp, Jmp, Pop, Push, Test};
            node.instruction.op0_register().full_register() == register
                && !matches!(node.instruction.mnemonic(), Cmp | Jmp | Pop | Push | Test)
        });
        *spent += end - found.unwrap_or(0);
        found.map(|index| (index, &before[index].instruction))
    };
    let (index, load) = match jump.op0_register() {
        Register::None => (before.len(), jump),
        register => match writer(register, before.len())? {
            (_, lea) if address_taken(lea).is_some() => return Some(Targets::Labels(register)),
            (index, _) if before.len() - index > NEAR => return None,
            (index, mov) if mov.mnemonic() == Mnemonic::Mov => (index, mov),
            (index, sum) if matches!(sum.mnemonic(), Mnemonic::Add | Mnemonic::Lea) => {
                let mut near = (index.saturating_sub(NEAR)..index).rev();
                let index = near.find(|&i| before[i].instruction.mnemonic() == Mnemonic::Movsxd)?;
                (index, &before[index].instruction)
            }
            _ => return None,
        },
    };
    let base = match load.memory_base() {
        _ if load.memory_index() == Register::None => return None,
        Register::None => 0,
        register => address_taken(writer(register, index)?.1)?.0,
    };
    let offset = load.memory_displacement64();
    match (load.mnemonic(), load.memory_index_scale()) {
        (Mnemonic::Movsxd, 4) if offset == 0 => Some(Targets::Relative(base)),
        (Mnemonic::Mov | Mnemonic::Jmp, 8) => Some(Targets::Absolute(base.wrapping_add(offset))),
        _ => None,
    }
}

fn address_taken(instruction: &Instruction) -> Option<ElfAddress> {
    slot(instruction).filter(|_| instruction.mnemonic() == Mnemonic::Lea)
}

/// The table's length, if `cmp $last, index; ja default` guards the jump.
fn checked_count(before: &[Node]) -> Option<u64> {
    let near = before.iter().rev().take(NEAR).map(|node| &node.instruction);
    let mut near = near.skip_while(|instruction| instruction.flow_control() == FlowControl::Next);
    near.next()
        .filter(|guard| guard.mnemonic() == Mnemonic::Ja)?;
    let compare = near.find(|instruction| instruction.rflags_modified() != 0)?;
    let last = compare.try_immediate(1).ok()?;
    (compare.mnemonic() == Mnemonic::Cmp).then_some(last.saturating_add(1))
}

/// The labels that the surrounding function loads into `register`. GMP's unrolled loops choose an
/// entry point once, with `lea label(%rip), %r14`, and later `jmp *%r14`.
fn labels(graph: &Graph, jump: usize, register: Register) -> BTreeSet<usize> {
    let is_entry = |&index: &usize| graph.entry(index).is_some();
    let (low, high) = (
        jump.saturating_sub(FAR),
        graph.nodes().len().min(jump + FAR),
    );
    let function = (low..=jump).rfind(is_entry).unwrap_or(low)
        ..(jump + 1..high).find(is_entry).unwrap_or(high);
    (graph.nodes()[function.clone()].iter())
        .filter(|node| node.instruction.op0_register() == register)
        .filter_map(|node| graph.index_of(address_taken(&node.instruction)?))
        .filter(|label| function.contains(label))
        .collect()
}
