//! What the emulator's code gives away, and what the code that it generates does to its frames.

use rootward_elf::arch::aarch64::{Instruction, LINK, Opcode, fixed_addresses};
use rootward_elf::flow::Instruction as _;

/// The process's stack pointer.
const STACK: u8 = 20;

/// From `enif_get_atom_length`: the ELF address of the pointer to the atom table's segments.
/// `initial` gives what the file has at an address, such as a GOT slot.
pub(crate) fn atom_segments(
    code: &[Instruction],
    initial: impl Fn(u64) -> Option<u64>,
) -> Option<u64> {
    let (load, address) = fixed_addresses(code).find(|it| it.0.access().is_some())?;
    let rest = code.iter().skip_while(|it| it.address() <= load.address());
    // The next access through that register is indexed, unless this one was of the GOT.
    let mut uses = rest.filter(|it| matches!(it.opcode, Opcode::LDR));
    match uses
        .next()?
        .access()
        .filter(|it| Some(it.base) == load.register(0))
    {
        Some(field) => Some(initial(address)?.wrapping_add_signed(field.offset.into())),
        None => Some(address),
    }
}

/// If it sets a call's second argument: the preserved register that it copies, by its number in DWARF.
pub(crate) fn second_argument(instruction: &Instruction) -> Option<Option<u64>> {
    let copy = instruction
        .sum()
        .filter(|it| (19..29).contains(&it.1) && it.2 == 0);
    (instruction.written() & 2 != 0).then_some(copy.map(|it| it.1.into()))
}

/// A frame's size in words after an instruction, given that before it. The return address, which
/// the code pushes itself, does not count.
pub(crate) fn frame_size_after(instruction: &Instruction, size: u32) -> u32 {
    let rise = match (instruction.sum(), instruction.access()) {
        (Some((STACK, STACK, amount)), _) => amount,
        // One load may pop the return address and the frame above it.
        (_, Some(access)) if access.base == STACK && access.registers.contains(&Some(LINK)) => {
            return 0;
        }
        (_, Some(access)) if access.base == STACK => access.moves_base,
        _ => 0,
    };
    size.saturating_add_signed(-rise / 8)
}

/// Whether an indirect jump is a switch's. A call of another module goes through x8 with no frame
/// left, so taking it for one does no harm.
pub(crate) fn is_switch(_jump: &Instruction, size: u32) -> bool {
    size != 0
}

#[cfg(test)]
mod tests {
    use crate::runtimes::beam::frames::frame_sizes;

    #[test]
    fn a_jump_gives_the_size_after_a_call_that_does_not_return() {
        // b.ne 12; sub x20, x20, #16; bl; 12: sub x20, x20, #8; add x20, x20, #8; ret
        let words = [
            0x5400_0061_u32,
            0xd100_4294,
            0x9400_0000,
            0xd100_2294,
            0x9100_2294,
            0xd65f_03c0,
        ];
        let sizes = [(0, 0), (8, 2), (12, 0), (16, 1), (20, 0)];
        assert_eq!(
            frame_sizes(0, words.map(u32::to_le_bytes).as_flattened()),
            sizes
        );
    }
}
