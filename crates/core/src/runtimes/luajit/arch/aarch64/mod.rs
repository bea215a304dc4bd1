//! Finds the interpreter by its own instructions, which are written by hand in vm_arm64.dasc.

use rootward_elf::arch::aarch64::{Access, Instruction};

use crate::runtimes::luajit::abi::LuaLayout;

/// `sub sp, sp, #208; stp x29, x30, [sp, #192]; add x29, sp, #192; stp x20, x19, [sp, #176]`, with
/// which each entry starts.
pub(crate) const ENTRY: &[u8] = b"\xff\x43\x03\xd1\xfd\x7b\x0c\xa9\xfd\x03\x03\x91\xf4\x4f\x0b\xa9";
/// The registers of the global state and of the running coroutine.
const GLOBALS: u8 = 22;
const THREAD: u8 = 23;

/// An entry sets `cur_L` and then `vmstate`.
pub(crate) fn layout(code: &[Instruction]) -> Option<LuaLayout> {
    let entry = code
        .iter()
        .skip_while(|it| !ENTRY.starts_with(&it.word.to_le_bytes()));
    let stores = entry.filter_map(Instruction::access);
    let mut stores = stores.filter(|it| !it.is_load && it.base == GLOBALS);
    let offset = |store: Access| u64::try_from(store.offset).ok();
    Some(LuaLayout {
        current: offset(stores.find(|it| it.registers[0] == Some(THREAD))?)?,
        activity: offset(stores.find(|it| it.size == 4)?)?,
    })
}
