//! All that this crate knows of a CPU. Each architecture's folder has the same files.
//!
//! A file may come from another machine, so every architecture is always compiled in.

mod aarch64;
mod x86_64;

use rootward_elf::Architecture;

/// How a PLT stub says which function it calls.
pub(crate) enum Callee {
    /// It jumps through the GOT slot at this address.
    Slot(u64),
    /// It pushes this index into `.rela.plt`, for lazy binding.
    Relocation(u32),
}

/// The size and callee of the PLT stub at the start of `code`.
pub(crate) fn plt_stub(
    architecture: Architecture,
    code: &[u8],
    address: u64,
) -> (usize, Option<Callee>) {
    match architecture {
        Architecture::X86_64 => x86_64::plt_stub(code, address),
        Architecture::Aarch64 => aarch64::plt_stub(code, address),
    }
}

/// If `code` is one jump and nothing else, how far its target lies from the end of `code`.
pub(crate) fn lone_jump(architecture: Architecture, code: &[u8]) -> Option<i64> {
    match architecture {
        Architecture::X86_64 => x86_64::lone_jump(code),
        Architecture::Aarch64 => aarch64::lone_jump(code),
    }
}
