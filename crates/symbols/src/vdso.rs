//! The vDSO, which is stripped and exists only in memory.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rootward_elf::{ElfAddress, ElfFile};

use crate::arch;
use crate::function_bounds::FunctionBounds;
use crate::symbol_table::{SymbolId, SymbolTable};

pub(crate) const PATH: &str = "[vdso]";

/// This process's vDSO. Every 64-bit process under the same kernel has the same one.
pub fn own_vdso() -> Option<ElfFile> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let maps = String::from_utf8_lossy(&maps);
    let line = maps.lines().find(|line| line.ends_with(" [vdso]"))?;
    let mut bounds = line
        .split(['-', ' '])
        .map(|n| u64::from_str_radix(n, 16).ok());
    let (start, end) = (bounds.next()??, bounds.next()??);
    let mut bytes = vec![0; end.checked_sub(start)? as usize];
    let memory = File::open("/proc/self/mem").ok()?;
    memory.read_exact_at(&mut bytes, start).ok()?;
    ElfFile::parse(bytes).ok()
}

/// The exported function that consists of a jump to the code at `address`, if only one does.
pub(crate) fn stub_for(
    address: u64,
    vdso: &ElfFile,
    symbols: &SymbolTable,
    bounds: &FunctionBounds,
) -> Option<SymbolId> {
    let body = bounds.function(address)?.start;
    let mut stubs = symbols
        .extents()
        .filter(|(extent, _)| jump_target(vdso, extent) == Some(body));
    let (_, stub) = stubs.next()?;
    stubs.all(|(_, other)| other == stub).then_some(stub)
}

fn jump_target(vdso: &ElfFile, stub: &Range<u64>) -> Option<u64> {
    let offset = vdso.offset_of(ElfAddress(stub.start))?;
    let code = vdso.source().read(offset, stub.end - stub.start, 16).ok()?;
    let distance = arch::lone_jump(vdso.architecture()?, &code)?;
    stub.end.checked_add_signed(distance)
}
