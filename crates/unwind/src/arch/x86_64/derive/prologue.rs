//! Recognizing the start of a function that has no known caller and no `ret`.

use rootward_elf::arch::x86_64::iced_x86::{Instruction, Mnemonic, Register};
use rootward_elf::flow::{EdgeKind, Flow, Graph};

use super::effect::whole;
use crate::derive::effect::{Effects, scratch};
use crate::derive::outlook::Outlook;
use crate::derive::state::State;

/// How many instructions are tried.
const LENGTH_LIMIT: usize = 100;

/// Whether the code from this node on makes sense only as a function's start.
///
/// The ABI requires rsp to be a multiple of 16 at a call, so at an entry it is off by 8. Code that
/// moves it by an odd number of words before its first call must have begun at an entry.
pub fn starts_function(
    graph: &Graph,
    effects: &Effects,
    outlooks: &[Option<Outlook>],
    start: usize,
) -> bool {
    let mut state = State::at_entry();
    let (mut index, mut has_grown) = (start, false);
    let mut may_be_thunk = graph.nodes()[start].address().0.is_multiple_of(16);
    for _ in 0..LENGTH_LIMIT {
        let node = &graph.nodes()[index];
        may_be_thunk &= uses_only_scratch(&node.instruction);
        match (state.depth(), node.flow) {
            (Some(..8), _) | (None, _) => return false,
            _ if outlooks[index].is_some_and(|outlook| state.contradicts(&outlook)) => {
                return false;
            }
            _ if state.has_frame_pointer() => return true,
            (Some(depth), Flow::Call(..)) => return depth % 16 == 0,
            // A tail call, after an epilogue that undid the prologue, or from a frameless thunk.
            (Some(8), Flow::IndirectJump) if has_grown || may_be_thunk => return true,
            (Some(depth), _) => has_grown |= depth > 8,
        }
        for &effect in effects.of(index) {
            state.apply(effect, index);
        }
        // GCC's way to realign the stack: `lea 8(%rsp), %r10; and $-32, %rsp`.
        if state.depth().is_none() && node.instruction.mnemonic() == Mnemonic::And {
            return state.has_register_at_cfa();
        }
        match graph.successors(index).first() {
            Some(edge) if edge.kind == EdgeKind::Direct => index = edge.to,
            _ => return false,
        }
    }
    state.depth().is_some_and(|depth| depth % 16 == 0)
}

/// Whether an instruction could belong to a thunk. Code in a function's body, such as an
/// interpreter's handler, uses preserved registers or the stack, and an indexed jump is a switch.
fn uses_only_scratch(instruction: &Instruction) -> bool {
    let operands = (0..instruction.op_count()).map(|operand| instruction.op_register(operand));
    let registers = operands.chain([instruction.memory_base()]);
    instruction.memory_index() == Register::None
        && (registers.filter_map(|register| whole(register.full_register())))
            .all(|number| scratch() & 1 << number != 0)
}
