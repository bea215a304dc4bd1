//! Finds what Ruby does not export, through the exported functions that use it.

use rootward_elf::arch::x86_64::iced_x86::{Code, Instruction, Mnemonic, Register};

/// `rb_profile_frames` starts by asking `__tls_get_addr` for the execution context. Gives the address
/// of the argument, which is a module and an offset, and what is then added to the result.
pub(crate) fn context_request(code: &[Instruction]) -> Option<(u64, u64)> {
    let is_request = |it: &Instruction| {
        it.code() == Code::Lea_r64_m
            && it.op0_register() == Register::RDI
            && it.is_ip_rel_memory_operand()
    };
    let rest = &code[code.iter().position(is_request)?..];
    let load = rest
        .iter()
        .find(|it| it.code() == Code::Mov_r64_rm64 && it.memory_base() == Register::RAX)?;
    Some((
        rest[0].ip_rel_memory_address(),
        load.memory_displacement64(),
    ))
}

/// Where a function jumps to as it ends.
pub(crate) fn tail_call(code: &[Instruction]) -> Option<u64> {
    let own = code.first()?.ip()..code.last()?.next_ip();
    let jumps = code
        .iter()
        .filter(|it| it.is_jmp_short_or_near())
        .map(Instruction::near_branch_target);
    jumps.into_iter().find(|target| !own.contains(target))
}

/// `rb_id2str` compares its argument with the last operator's ID.
pub(crate) fn last_operator(code: &[Instruction]) -> Option<u32> {
    Some(
        code.iter()
            .find(|it| it.mnemonic() == Mnemonic::Cmp)?
            .try_immediate(1)
            .ok()? as u32,
    )
}

/// Its callee loads the table of names, and then divides the serial number by 512.
pub(crate) fn table_of_ids(code: &[Instruction]) -> Option<u64> {
    let divides =
        |it: &Instruction| it.mnemonic() == Mnemonic::Shr && it.try_immediate(1).ok() == Some(9);
    let before = &code[..code.iter().position(divides)?];
    let load = before
        .iter()
        .rfind(|it| it.code() == Code::Mov_r64_rm64 && it.is_ip_rel_memory_operand())?;
    Some(load.ip_rel_memory_address())
}

/// The offset of the one field that a function loads from its argument, past the object's header.
pub(crate) fn field_loaded(code: &[Instruction]) -> Option<u32> {
    let loads = code
        .iter()
        .filter(|it| it.code() == Code::Mov_r64_rm64 && it.memory_base() == Register::RDI);
    loads
        .map(Instruction::memory_displacement32)
        .find(|&offset| offset > 8)
}
