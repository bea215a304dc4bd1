//! Finds what Ruby does not export, through the exported functions that use it.

use rootward_elf::ElfFile;
use rootward_elf::arch::aarch64::{Instruction, Opcode, fixed_addresses};
use rootward_elf::flow::Instruction as _;
use rootward_unwind::state::TLS_BY_DESCRIPTOR;

/// How many instructions after the division the table of names may be loaded.
const LOAD_REACH: usize = 2;

/// `rb_profile_frames` starts by calling a TLS descriptor for the execution context. Gives the way
/// to find that variable, and its constant.
pub(crate) fn context(code: &[Instruction], _elf: &ElfFile) -> Option<(u32, u64)> {
    let call = code.iter().position(|it| it.opcode == Opcode::BLR)?;
    let (_, descriptor) = fixed_addresses(&code[..call]).last()?;
    // A descriptor of the whole block is followed by the sums that lead to the variable.
    let rest = code[call + 1..]
        .iter()
        .take_while(|it| it.access().is_none());
    let offset: i32 = rest.take(4).filter_map(|it| Some(it.sum()?.2)).sum();
    let argument = u32::try_from(descriptor.checked_add(8)?).ok()?;
    let constant = u64::from(argument) << 32 | u64::from(offset.cast_unsigned());
    Some((TLS_BY_DESCRIPTOR, constant))
}

/// `rb_id2str` compares its argument with the last operator's ID.
pub(crate) fn last_operator(code: &[Instruction]) -> Option<u32> {
    let compare = code.iter().find(|it| it.opcode == Opcode::SUBS)?;
    compare.immediate(2)?.try_into().ok()
}

/// Its callee loads the table of names where it divides the serial number by 512.
pub(crate) fn table_of_ids(code: &[Instruction]) -> Option<u64> {
    let divides = |it: &Instruction| it.opcode == Opcode::UBFM && it.immediate(2) == Some(9);
    let end = code.iter().position(divides)? + LOAD_REACH;
    let loads = fixed_addresses(code.get(..=end)?);
    let loads = loads.filter(|it| it.0.access().is_some_and(|it| it.is_load && it.size == 8));
    let distance =
        |it: &(&Instruction, u64)| it.0.address().abs_diff(code[end - LOAD_REACH].address());
    Some(loads.min_by_key(distance)?.1)
}

/// The offset of the one field that a function loads from its argument, past the object's header.
pub(crate) fn field_loaded(code: &[Instruction]) -> Option<u32> {
    let loads = code.iter().filter_map(Instruction::access);
    let mut loads = loads.filter(|it| it.is_load && it.size == 8 && it.base == 0);
    loads.find(|it| it.offset > 8)?.offset.try_into().ok()
}
