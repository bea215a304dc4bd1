//! HotSpot, the JVM of OpenJDK.

mod abi;
mod arch;
mod compiled;
mod layout;
mod method;
mod names;
mod process;
mod stream;
mod structs;
mod stubs;
mod threads;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rootward_elf::ElfFile;
use rootward_profile::Language;
use rootward_unwind::Item;
use rootward_unwind::state::Descriptor;

use self::abi::{JAVA_ASTRAY, JAVA_FROZEN};
use self::process::Jvm;
use self::structs::Tables;
use super::memory::Memory;
use super::symbols::{Symbols, mentions};
use super::warnings::Warnings;
use super::{
    ItemRole, OpenResult, PresentContext, PresentedFrame, Runtime, RuntimeFile, RuntimeProcess,
    Setup,
};
use crate::process::Lifetime;

/// Why a JVM cannot be walked.
type NotUnderstood = String;

struct Java {
    setup: Setup,
}

/// A build of `libjvm.so`.
struct Library {
    path: PathBuf,
    descriptor: Descriptor,
    tables: Result<Tables, NotUnderstood>,
    /// The ELF addresses of its list of named stubs, and of its count of sweeps.
    stub_list: Option<u64>,
    sweeps: Option<u64>,
    warnings: Arc<Warnings>,
}

pub(super) fn new(setup: Setup) -> Box<dyn Runtime> {
    Box::new(Java { setup })
}

impl Runtime for Java {
    /// The JVM itself, or a launcher that will load one.
    fn recognises(&self, _path: &Path, elf: &ElfFile) -> bool {
        mentions(elf, &["gHotSpotVMStructs", "JLI_Launch"])
    }

    /// A launcher looks for the JVM from its own folder: see GetJVMPath().
    fn loads(&self, path: &Path) -> Vec<PathBuf> {
        let folders = arch::JVM_FOLDERS;
        let jvms = folders.into_iter().filter_map(|it| {
            path.parent()?
                .join(it)
                .join("libjvm.so")
                .canonicalize()
                .ok()
        });
        jvms.take(1).collect()
    }

    fn open(&self, path: &Path, elf: &ElfFile) -> OpenResult {
        let symbols = Symbols::read(elf);
        let library = || Library {
            path: path.into(),
            descriptor: Descriptor::of_file(elf),
            tables: Tables::find(&symbols),
            stub_list: symbols.address(stubs::LIST_SYMBOL).ok(),
            sweeps: symbols.address(layout::SWEEPS_SYMBOL).ok(),
            warnings: self.setup.warnings.clone(),
        };
        let is_jvm = symbols.address("gHotSpotVMStructs").is_ok();
        Ok(is_jvm.then(|| Arc::new(Arc::new(library())) as _))
    }

    fn role_of(&self, _item: Item) -> ItemRole {
        ItemRole::Generated
    }

    fn present(&self, stack: &mut Vec<PresentedFrame>, context: &mut PresentContext<'_>) {
        // In a run of Java frames, the index just past those of its first item.
        let mut first_ends = None;
        for shown in std::mem::take(stack) {
            let Some((tag, key)) = shown.value_of(self.setup.number) else {
                first_ends = None;
                stack.push(shown);
                continue;
            };
            match (tag, first_ends) {
                (JAVA_ASTRAY, Some(end)) => stack.truncate(end),
                (JAVA_ASTRAY, None) => stack.push(PresentedFrame::Unnamed(Language::Java)),
                (JAVA_FROZEN, _) => stack.push(PresentedFrame::Marker("[frozen frames]".into())),
                _ => stack.extend(context.answer(key, Language::Java)),
            }
            first_ends.get_or_insert(stack.len());
        }
        if !self.setup.keeps_plumbing && !stack.iter().all(is_plumbing) {
            stack.retain(|shown| !is_plumbing(shown));
        }
    }

    #[cfg(fuzzing)]
    fn fuzz(&self, kind: u8, _path: &Path, bytes: &[u8]) {
        for release in [8, 25].into_iter().filter(|_| kind == b'J') {
            method::lines(stream::Stream::new(bytes, release));
            let (places, scopes) = bytes.split_at(bytes.len() / 2);
            let tables = compiled::Tables::new(0, 0, places, scopes.into(), release);
            (0..64).for_each(|address| {
                drop(tables.scopes_at(address, address % 2 == 0, |it| it.end % 3 == 0))
            });
        }
    }
}

/// Whether it is one of the adapters behind a method handle, which Java's own traces hide.
fn is_plumbing(shown: &PresentedFrame) -> bool {
    let PresentedFrame::Source(frame, Language::Java) = shown else {
        return false;
    };
    let name = frame.name.strip_prefix("java.lang.invoke.");
    let starts = [
        "LambdaForm$",
        "MethodHandle.invokeBasic",
        "MethodHandle.linkTo",
    ];
    name.is_some_and(|it| {
        starts.iter().any(|start| it.starts_with(start)) || it.contains("$Holder.")
    })
}

impl RuntimeFile for Arc<Library> {
    fn descriptor(&self) -> Descriptor {
        self.descriptor
    }

    fn follow(
        &self,
        lifetime: &Arc<Lifetime>,
        tid: u32,
        load_bias: u64,
    ) -> Option<Arc<dyn RuntimeProcess>> {
        Some(Arc::new(Jvm::new(
            self.clone(),
            Memory::open(lifetime, tid),
            load_bias,
        )))
    }
}
