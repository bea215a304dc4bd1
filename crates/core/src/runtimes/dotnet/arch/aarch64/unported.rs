//! Stands in for the whole runtime, whose unwind data for arm64 is not read.

use std::path::Path;
use std::sync::Arc;

use rootward_elf::ElfFile;
use rootward_unwind::state::Descriptor;

use crate::process::Lifetime;
use crate::runtimes::{OpenResult, Runtime, RuntimeFile, RuntimeProcess, Setup, mentions};

struct Unported(Setup);

/// Claims all of a process's generated code, so that stacks are cut there.
struct Library(Descriptor);

pub(super) fn new(setup: Setup) -> Box<dyn Runtime> {
    Box::new(Unported(setup))
}

impl Runtime for Unported {
    fn recognises(&self, _path: &Path, elf: &ElfFile) -> bool {
        mentions(elf, &["g_dacTable"])
    }

    fn open(&self, path: &Path, elf: &ElfFile) -> OpenResult {
        (self.0.warnings).refuse(path, "rootward does not walk .NET on arm64");
        Ok(Some(Arc::new(Library(Descriptor::of_file(elf)))))
    }
}

impl RuntimeFile for Library {
    fn descriptor(&self) -> Descriptor {
        self.0
    }

    fn follow(
        &self,
        _: &Arc<Lifetime>,
        _tid: u32,
        load_bias: u64,
    ) -> Option<Arc<dyn RuntimeProcess>> {
        Some(Arc::new(self.0.for_generated_code(load_bias)))
    }
}
