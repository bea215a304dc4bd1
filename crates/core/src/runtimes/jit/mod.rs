//! Names for code that is generated at run time, from the perf maps and jitdumps of JIT compilers.
//! It claims no frames: they are walked by their frame pointers.

mod fingerprint;
#[cfg(fuzzing)]
mod fuzzing;
mod history;
mod jitdump;
mod kind;
mod listing;
mod names;
mod perf_map;
mod process;
mod spelling;

use std::sync::Arc;

use rootward_kernel::MappedCode;

use self::process::JitProcess;
use super::{Runtime, RuntimeProcess, Setup};
use crate::process::Lifetime;

struct Jit;

pub(super) fn new(_setup: Setup) -> Box<dyn Runtime> {
    Box::new(Jit)
}

impl Runtime for Jit {
    fn wants(&self, code: &MappedCode) -> bool {
        jitdump::is_announced_by(&code.path)
    }

    fn follow(&self, lifetime: &Arc<Lifetime>, tid: u32) -> Option<Arc<dyn RuntimeProcess>> {
        Some(Arc::new(JitProcess::open(lifetime.clone(), tid)))
    }

    #[cfg(fuzzing)]
    fn fuzz(&self, kind: u8, path: &std::path::Path, bytes: &[u8]) {
        fuzzing::fuzz(kind, path, bytes);
    }
}
