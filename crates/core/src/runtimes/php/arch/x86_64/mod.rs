//! Offsets in PHP's structures, from the code that uses them.

use rootward_elf::arch::x86_64::iced_x86::{Code, FlowControl, Instruction, Register};

/// The offset of each word that a function loads: from the globals, or from any other pointer.
pub(crate) fn offsets_loaded(code: &[Instruction], globals: u64) -> Vec<u64> {
    let loads = code.iter().filter(|it| it.code() == Code::Mov_r64_rm64);
    let offsets = loads.map(|it| match it.memory_base() {
        Register::RIP => it.ip_rel_memory_address().wrapping_sub(globals),
        Register::RSP | Register::None => 0,
        _ => it.memory_displacement64(),
    });
    offsets.collect()
}

/// From a function's start: how far above its body's stack pointer it has its return address, and
/// its caller's frame pointer, which is 0 if it does not save that.
pub(crate) fn frame(code: &[Instruction]) -> (u32, u32) {
    let (mut depth, mut saved) = (0u32, None);
    for instruction in code
        .iter()
        .take_while(|it| it.flow_control() == FlowControl::Next)
    {
        depth = depth.wrapping_add(match (instruction.code(), instruction.op0_register()) {
            (Code::Push_r64, _) => 8,
            (Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32, Register::RSP) => {
                instruction.immediate(1) as u32
            }
            _ => 0,
        });
        let saves =
            (instruction.code(), instruction.op0_register()) == (Code::Push_r64, Register::RBP);
        saved = saved.or(saves.then_some(depth));
    }
    (depth, saved.map_or(0, |at| depth.wrapping_sub(at)))
}
