//! Finds what Ruby does not export, through the exported functions that use it.

use rootward_elf::ElfFile;
use rootward_elf::arch::x86_64::iced_x86::{Code, Instruction, Mnemonic, Register};
use rootward_unwind::state::TLS_BY_MODULE;

use crate::runtimes::symbols::initial_value;

/// `rb_profile_frames` starts by asking `__tls_get_addr` for the execution context. Gives the way
/// to find that variable, and its constant.
pub(crate) fn context(code: &[Instruction], elf: &ElfFile) -> Option<(u32, u64)> {
    let is_request = |it: &Instruction| {
        it.code() == Code::Lea_r64_m
            && it.op0_register() == Register::RDI
            && it.is_ip_rel_memory_operand()
    };
    let rest = &code[code.iter().position(is_request)?..];
    let load = rest
        .iter()
        .find(|it| it.code() == Code::Mov_r64_rm64 && it.memory_base() == Register::RAX)?;
    // The argument is a module and an offset.
    let request = rest[0].ip_rel_memory_address();
    let offset = initial_value::<u64>(elf, request.checked_add(8)?)?;
    let offset = offset.checked_add(load.memory_displacement64())?;
    Some((
        TLS_BY_MODULE,
        u64::from(u32::try_from(request).ok()?) << 32 | offset,
    ))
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
