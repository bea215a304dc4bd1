//! Finds the interpreter by its own instructions, which are written by hand in vm_x64.dasc.

use rootward_elf::arch::x86_64::iced_x86::{Code, Instruction, Register};

use crate::runtimes::luajit::abi::LuaLayout;

/// `push rbp; push rbx; push r15; push r14; sub rsp, 40; mov rbp, rdi`, which enters a coroutine in
/// a build with 64-bit references.
pub(crate) const ENTRY: &[u8] = b"\x55\x53\x41\x57\x41\x56\x48\x83\xec\x28\x48\x89\xfd";

/// Each entry sets `cur_L` and then `vmstate`.
pub(crate) fn layout(code: &[Instruction]) -> Option<LuaLayout> {
    code.windows(2).find_map(|pair| {
        let is_it = pair.iter().all(|it| it.memory_base() == Register::R14)
            && (pair[0].code(), pair[0].op1_register()) == (Code::Mov_rm64_r64, Register::RBP)
            && (pair[1].code(), pair[1].immediate32()) == (Code::Mov_rm32_imm32, u32::MAX);
        is_it.then(|| LuaLayout {
            current: pair[0].memory_displacement64(),
            activity: pair[1].memory_displacement64(),
        })
    })
}
