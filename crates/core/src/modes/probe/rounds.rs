//! Keeps a loop that leads back to a function's probed instruction from counting as more calls.
//!
//! Each jump back notes its stack pointer, and the entry passes over a hit that has such a note. A
//! jump that is not taken has its note dropped by the instruction after it.

use std::collections::BTreeMap;
use std::time::Duration;

use rootward_elf::flow::{Flow, Node};
use rootward_kernel::probe_abi::{Operation, SLOT_CALL};

use super::binaries::Binary;
use super::expression::Steps;
use crate::arch::Operand;
use crate::arch::arguments::SP;
use crate::arch::probes::is_safe_to_probe;

/// How many steps [`skip`] has.
pub(super) const SKIP_STEPS: usize = 3;

/// A thread may have jumped back before the jump had its probe, and then lost its CPU. So no call
/// counts until it has had this long to reach the entry's probe.
pub(super) const SETTLING: Duration = Duration::from_millis(100);

/// The steps that end a program if its hit is a further round.
pub(super) fn skip() -> Steps {
    on_note(Operation::EndRound)
}

/// The programs for a function's loops to `site`, by address. `None` if one cannot be probed.
pub(super) fn programs(binary: &mut Binary, entry: u64, site: u64) -> Option<BTreeMap<u64, Steps>> {
    let parts = binary.parts(entry);
    let has_switch = parts[0].iter().any(|it| it.flow == Flow::IndirectJump);
    if has_switch && binary.switches_to(entry, site) {
        return None;
    }
    let leads_back = |it: &Node| it.jump_target().is_some_and(|to| to.0 == site);
    let mut programs = BTreeMap::new();
    let mut add = |node: &Node, operation| {
        let mut steps = on_note(operation);
        steps.act(Operation::Stop, 0);
        programs.insert(node.address().0, steps);
        (is_safe_to_probe(&node.instruction) && node.address().0 != site).then_some(())
    };
    for part in &parts {
        for (index, jump) in part.iter().enumerate().filter(|it| leads_back(it.1)) {
            add(jump, Operation::BeginRound)?;
            if matches!(jump.flow, Flow::Branch(_)) {
                let will_do =
                    |it: &&Node| it.flow != Flow::Next || is_safe_to_probe(&it.instruction);
                let next = part[index + 1..].iter().find(will_do)?;
                if !leads_back(next) {
                    add(next, Operation::EndRound)?;
                }
            }
        }
    }
    Some(programs)
}

fn on_note(operation: Operation) -> Steps {
    let mut steps = Steps::default();
    steps.fetch(SLOT_CALL, Operand::Word(SP));
    // A timed call is kept under the stack pointer itself.
    steps.with(Operation::Add, SLOT_CALL, SLOT_CALL, 1);
    steps.act(operation, true.into());
    steps
}
