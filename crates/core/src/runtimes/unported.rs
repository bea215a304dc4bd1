//! Stands in for a runtime that is not ported to this architecture.

use std::path::Path;
use std::sync::Arc;

use rootward_elf::ElfFile;
use rootward_unwind::state::Descriptor;

use crate::process::Lifetime;
use crate::runtimes::{OpenResult, Runtime, RuntimeFile, RuntimeProcess, Setup, mentions};

pub(super) struct Unported {
    pub setup: Setup,
    /// A symbol by which its file is known.
    pub mark: &'static str,
    pub refusal: &'static str,
}

/// Claims all of a process's generated code, so that stacks are cut there.
struct Library(Descriptor);

impl Runtime for Unported {
    fn recognises(&self, _path: &Path, elf: &ElfFile) -> bool {
        mentions(elf, &[self.mark])
    }

    fn open(&self, path: &Path, elf: &ElfFile) -> OpenResult {
        self.setup.warnings.refuse(path, self.refusal);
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
