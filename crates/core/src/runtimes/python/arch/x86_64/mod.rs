//! The prologue of the evaluation function.

use rootward_elf::arch::x86_64::iced_x86::{Code, Instruction, Register};

use crate::arch::functions::jump_target;
use crate::runtimes::python::abi::PythonLayout;

/// How many bytes at the evaluation function's entry run only before the call's Python frame is
/// linked in and started.
pub(crate) fn prologue_size(code: &[Instruction], layout: &PythonLayout) -> u32 {
    let from_entry = |address: u64| address.wrapping_sub(layout.evaluator);
    let size = if layout.minor == 10 {
        let starts_frame = |it: &&Instruction| {
            it.code() == Code::Mov_rm8_imm8
                && it.immediate8() == 0
                && it.memory_base() != Register::RSP
                && it.memory_displacement32() == layout.frame_state
        };
        let store = code.iter().take(256).find(starts_frame);
        store.map(|store| from_entry(store.next_ip()))
    } else {
        // From 3.11, a Python-to-Python call jumps back to just after the prologue. So that ends at
        // the lowest jump target, or at the first unconditional jump if that is earlier.
        let targets = code.iter().filter_map(jump_target).map(from_entry);
        let leaves = |it: &&Instruction| it.is_jmp_short_or_near() || it.is_jmp_near_indirect();
        let first_jump = code.iter().find(leaves).map(|jump| from_entry(jump.ip()));
        targets.chain(first_jump).min()
    };
    size.and_then(|size| size.try_into().ok()).unwrap_or(0)
}
