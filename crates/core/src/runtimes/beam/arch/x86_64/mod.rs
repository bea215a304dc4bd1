//! What the emulator's code gives away, and what the code that it generates does to its frames.

use rootward_elf::arch::x86_64::iced_x86::{Code, Instruction, Mnemonic, Register};

/// The registers that calls preserve, with their numbers in DWARF.
const PRESERVED: [(Register, u64); 6] = [
    (Register::RBX, 3),
    (Register::RBP, 6),
    (Register::R12, 12),
    (Register::R13, 13),
    (Register::R14, 14),
    (Register::R15, 15),
];

/// From `enif_get_atom_length`: the ELF address of the pointer to the atom table's segments.
pub(crate) fn atom_segments(
    code: &[Instruction],
    _initial: impl Fn(u64) -> Option<u64>,
) -> Option<u64> {
    let first = code
        .iter()
        .position(Instruction::is_ip_rel_memory_operand)?;
    let (load, address) = (&code[first], code[first].ip_rel_memory_address());
    if load.mnemonic() != Mnemonic::Lea {
        return Some(address);
    }
    let mut rest = code[first + 1..].iter();
    let field = rest.find(|it| it.memory_base() == load.op0_register())?;
    Some(address.wrapping_add(field.memory_displacement64()))
}

/// If it sets a call's second argument: the preserved register that it copies, by its number in DWARF.
pub(crate) fn second_argument(instruction: &Instruction) -> Option<Option<u64>> {
    let copied = PRESERVED
        .iter()
        .find(|it| it.0 == instruction.op1_register());
    (instruction.op0_register() == Register::RSI).then_some(copied.map(|it| it.1))
}

/// A frame's size in words after an instruction, given that before it.
pub(crate) fn frame_size_after(instruction: &Instruction, size: u32) -> u32 {
    let amount = || (instruction.immediate(1) / 8) as u32;
    match (instruction.code(), instruction.op0_register()) {
        (Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32, Register::RSP) => {
            size.saturating_add(amount())
        }
        (Code::Add_rm64_imm8 | Code::Add_rm64_imm32, Register::RSP) => {
            size.saturating_sub(amount())
        }
        (Code::Push_r64, _) => size.saturating_add(1),
        (Code::Pop_r64, _) => size.saturating_sub(1),
        (Code::Leaveq, _) => 0,
        _ => size,
    }
}

/// Whether an indirect jump is a switch's. A call of another module is indexed by r12.
pub(crate) fn is_switch(jump: &Instruction, _size: u32) -> bool {
    jump.memory_index() != Register::R12
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_jump_gives_the_size_after_a_call_that_does_not_return() {
        // jne 11; sub rsp, 16; call; 11: sub rsp, 8; add rsp, 8; ret
        let code = b"\x75\x09\x48\x83\xec\x10\xe8\0\0\0\0\x48\x83\xec\x08\x48\x83\xc4\x08\xc3";
        let sizes = [(0, 0), (6, 2), (11, 0), (15, 1), (19, 0)];
        assert_eq!(crate::runtimes::beam::frames::frame_sizes(0, code), sizes);
    }

    #[test]
    fn what_a_function_first_jumps_over_is_not_code() {
        // jmp 8; a byte of flags; call; 8: sub rsp, 8; add rsp, 8; ret
        for low in 0..=255 {
            let opening = [0xeb, 6, 0, 0xe8, low, 0xfd, 0xff, 0xff];
            let code = [&opening[..], b"\x48\x83\xec\x08\x48\x83\xc4\x08\xc3"].concat();
            let sizes = [(8, 0), (12, 1), (16, 0)];
            assert_eq!(crate::runtimes::beam::frames::frame_sizes(0, &code), sizes);
        }
    }
}
