//! Finds the Go runtime's stack-switching functions for its steps. Offsets that differ between Go
//! releases are read from those functions' machine code, so neither a table of versions nor an ELF
//! symbol is needed.

mod abi;
mod arch;

use std::path::Path;
use std::sync::Arc;

use rootward_elf::{ElfFile, FileOffset};
use rootward_unwind::state::Descriptor;
use rootward_unwind::{find_go_functions, is_go};

use self::abi::*;
use super::{OpenResult, Runtime, Setup};
use crate::runtimes::functions::decode;

const FUNCTIONS: [(&str, usize); GO_FUNCTIONS] = [
    ("runtime.systemstack", GO_SYSTEMSTACK),
    ("runtime.morestack", GO_MORESTACK),
    ("runtime.mcall", GO_MCALL),
    ("runtime.asmcgocall", GO_CGOCALL),
    ("runtime.cgocallback", GO_CALLBACK),
    ("crosscall2", GO_CROSSCALL),
    ("runtime.schedule", GO_SCHEDULE),
    ("runtime.nanotime1", GO_NANOTIME),
    (arch::TELLS_TIME, GO_NOW),
    ("runtime.goexit", GO_EXIT),
];
/// Functions whose code gives the offsets of `goid` and of `labels`.
const STATUS_CHANGER: &str = "runtime.casgstatus";
const LABEL_SETTER: &str = "runtime/pprof.runtime_setProfLabel";

struct Go;

pub(super) fn new(_setup: Setup) -> Box<dyn Runtime> {
    Box::new(Go)
}

impl Runtime for Go {
    fn recognises(&self, _path: &Path, elf: &ElfFile) -> bool {
        is_go(elf)
    }

    fn open(&self, _path: &Path, elf: &ElfFile) -> OpenResult {
        Ok(describe(elf).map(|descriptor| Arc::new(descriptor) as _))
    }

    fn label_key(&self, tag: u8) -> Option<&str> {
        (tag == GO_ID).then_some("goroutine")
    }
}

fn describe(elf: &ElfFile) -> Option<Descriptor> {
    let (mut descriptor, mut layout) = (Descriptor::of_file(elf), GoLayout::default());
    for found in find_go_functions(elf, &FUNCTIONS.map(|(name, _)| name)) {
        let index = FUNCTIONS[found.name].1;
        // Skip ABI wrappers, which have the same name as the assembly function that they call:
        // see makeABIWrapper() in Go's compiler.
        if !found.is_assembly && index != GO_SCHEDULE {
            continue;
        }
        let start = elf.offset_of(found.address)?;
        let code = elf.source().read(start, found.size, u16::MAX.into()).ok()?;
        if index == GO_SYSTEMSTACK {
            layout.m_current = arch::current_in_m(&code)?;
        }
        // A function whose code is not as expected stays unclaimed, so stacks truncate there.
        let Some(mark) = arch::mark(index, &code) else {
            continue;
        };
        layout.functions[index] = GoFunction {
            address: found.address.0,
            size: found.size as u32,
            frame_size: arch::frame_size(&code),
            mark: mark as u16,
        };
        descriptor.claim(start.0..start.0 + found.size);
    }
    let mut loaders = find_go_functions(elf, &[arch::LOADS_G]).into_iter();
    (layout.g_offset, layout.g_offset_at) = loaders.find_map(|found| {
        let start = elf.offset_of(found.address).filter(|_| found.is_assembly)?;
        let code = elf.source().read(start, found.size, u16::MAX.into()).ok()?;
        arch::place_of_g(&code, found.address)
    })?;
    let offset = |name, read: fn(&[_]) -> Option<u64>| {
        find_go_functions(elf, &[name])
            .into_iter()
            .find_map(|found| {
                let start = elf.offset_of(found.address)?;
                read(&decode(
                    elf,
                    &(start..FileOffset(start.0.checked_add(found.size)?)),
                )?)
            })
    };
    layout.g_id = offset(STATUS_CHANGER, arch::id_in_g).unwrap_or(0);
    layout.g_labels = offset(LABEL_SETTER, arch::labels_in_g).unwrap_or(0);
    descriptor.set_constants(&layout);
    descriptor.captures = 1;
    (layout.m_current != 0).then_some(descriptor)
}
