//! Where functions start and end.

use std::ops::Range;

use rootward_elf::ElfAddress;
use rootward_elf::arch::NativeInstruction;
use rootward_elf::flow::{Flow, Graph, Instruction};

use super::forward::Finding;
use crate::arch::cfi::{ENTRY_DEPTH, SP};
use crate::arch::derive::{follows_trap, is_computed};
use crate::rule::{RULE_OFFSET, SAVED_COUNT, SAVED_UNCHANGED};

/// Each function, from its entry to the last instruction that it reaches before what may be the
/// next one.
pub fn functions(graph: &Graph, findings: &[Option<Finding>]) -> Vec<Range<ElfAddress>> {
    let mut functions: Vec<Range<ElfAddress>> = Vec::new();
    let mut current = None;
    // After a switch with unknown targets, frameless code may be a case and not a new function.
    let mut may_be_case = false;
    for (index, (node, finding)) in graph.nodes().iter().zip(findings).enumerate() {
        let Some(finding) = finding else { continue };
        let is_frameless = finding.rule.is_some_and(|rule| {
            (rule.kind, rule.cfa_register, rule.cfa_offset)
                == (RULE_OFFSET, SP.0 as u8, ENTRY_DEPTH)
                && rule.saved == [SAVED_UNCHANGED; SAVED_COUNT]
        });
        let is_aligned = node
            .address()
            .0
            .is_multiple_of(NativeInstruction::FUNCTION_ALIGNMENT);
        let is_unreached = finding.origin == index;
        let is_unlisted_entry = is_unreached
            && is_frameless
            && is_aligned
            && !may_be_case
            && !follows_trap(graph, index);
        let may_be_tail_called = is_aligned
            && (graph.predecessors(index).iter())
                .all(|edge| matches!(graph.nodes()[edge.from].flow, Flow::Jump(_)));
        if let Some(start) = graph
            .entry(index)
            .or(is_unlisted_entry.then(|| node.address()))
        {
            functions.push(start..node.end());
            (current, may_be_case) = (Some(index), false);
        } else if is_frameless && (is_unreached || may_be_tail_called) {
            current = None;
        } else if current == Some(finding.origin)
            && let Some(function) = functions.last_mut()
        {
            function.end = node.end();
        }
        if node.flow == Flow::IndirectJump && graph.successors(index).is_empty() {
            may_be_case |= is_frameless && is_computed(graph, index);
        }
    }
    functions
}
