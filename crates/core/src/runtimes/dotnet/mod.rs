//! CoreCLR, the runtime of .NET.

mod abi;
mod arch;
mod layout;
mod metadata;
mod methods;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use rootward_elf::{ElfFile, FileOffset, Source};
use rootward_profile::Language;
use rootward_symbols::Frame;
use rootward_unwind::Item;
use rootward_unwind::state::Descriptor;
use zerocopy::FromBytes;

use self::abi::{DOTNET_DYNAMIC, DOTNET_HANDLER, DotnetLayout, DotnetQuestion};
use self::methods::Methods;
use super::memory::Memory;
use super::symbols::{Symbols, mentions};
use super::{
    CodeNames, ItemRole, NoNames, OpenResult, PresentContext, PresentedFrame, Runtime, RuntimeFile,
    RuntimeProcess, Setup,
};
use crate::modules::is_shared_memory;
use crate::process::{AddressSpace, Backing, Lifetime};
use crate::store::Answer;
use crate::{lock, monotonic_ns};

const EXPORT: &str = "g_dacTable";
/// .NET 8 does not describe itself.
const DYNAMIC_NAME_IN_8: u64 = 24;
/// The machine in the header of an assembly that was precompiled for Linux is XORed with this.
const FOR_LINUX: u16 = 0x7b79;
/// A runtime has made its map of code within this time.
const STARTING_NS: u64 = 5_000_000_000;
const MOST_MAPPINGS_TRIED: usize = 32;

struct Dotnet(Setup);

/// A build of `libcoreclr.so`.
struct Library {
    setup: Setup,
    path: PathBuf,
    descriptor: Descriptor,
    /// The ELF addresses of its variables, and of its description of itself.
    variables: Range<u64>,
    description: Option<u64>,
}

struct Process {
    library: Arc<Library>,
    memory: Memory,
    load_bias: u64,
    met_ns: u64,
    layout: OnceLock<DotnetLayout>,
    methods: Mutex<Methods>,
}

pub(super) fn new(setup: Setup) -> Box<dyn Runtime> {
    Box::new(Dotnet(setup))
}

impl Runtime for Dotnet {
    fn recognises(&self, _path: &Path, elf: &ElfFile) -> bool {
        mentions(elf, &[EXPORT])
    }

    fn is_run_by(&self, path: &Path) -> bool {
        path.ends_with("dotnet") || path.with_added_extension("runtimeconfig.json").exists()
    }

    fn has_generated(&self, file: &Source) -> bool {
        let half = |at| {
            let bytes = file.read(FileOffset(at), 2, 2).ok()?;
            Some(u16::from_le_bytes(*bytes.first_chunk()?))
        };
        let machine = half(60).and_then(|header| half(u64::from(header) + 4));
        half(0) == Some(u16::from_le_bytes(*b"MZ"))
            && machine.is_some_and(|it| it ^ FOR_LINUX == arch::MACHINE)
    }

    fn open(&self, path: &Path, elf: &ElfFile) -> OpenResult {
        let symbols = Symbols::read(elf);
        if symbols.address(EXPORT).is_err() {
            return Ok(None);
        }
        let variables = elf.sections().iter().find(|it| it.name == ".bss");
        let variables = variables.ok_or("it has no section .bss")?;
        let start = variables.address.0;
        Ok(Some(Arc::new(Arc::new(Library {
            setup: self.0.clone(),
            path: path.into(),
            descriptor: Descriptor::of_file(elf),
            variables: start..start.saturating_add(variables.size),
            description: symbols.address("DotNetRuntimeContractDescriptor").ok(),
        }))))
    }

    fn role_of(&self, _item: Item) -> ItemRole {
        ItemRole::Generated
    }

    fn present(&self, stack: &mut Vec<PresentedFrame>, context: &mut PresentContext<'_>) {
        let mut frames = std::mem::take(stack).into_iter().peekable();
        while let Some(shown) = frames.next() {
            let Some((tag, key)) = shown.value_of(self.0.number) else {
                stack.push(shown);
                continue;
            };
            // A method calls its own `finally` blocks.
            let caller = frames.peek().and_then(|it| it.value_of(self.0.number));
            if tag & DOTNET_HANDLER != 0 && caller.is_some_and(|it| it.1 == key) {
                continue;
            }
            match tag & DOTNET_DYNAMIC {
                0 => stack.extend(context.answer(key, Language::Dotnet)),
                _ => stack.push(dynamic_method(key, context)),
            }
        }
        if !self.0.keeps_plumbing {
            stack.retain(|shown| {
                !matches!(shown, PresentedFrame::Source(it, Language::Dotnet) if it.name.starts_with("IL_STUB_"))
            });
        }
    }

    #[cfg(fuzzing)]
    fn fuzz(&self, kind: u8, _path: &Path, bytes: &[u8]) {
        let read =
            |at: u64, size: u64| Some(bytes.get(at as usize..)?.get(..size as usize)?.into());
        if let Some(metadata) = metadata::Metadata::read(&read, 0).filter(|_| kind == b'N') {
            (0..8).for_each(|row| drop(metadata.method(&read, row)));
        }
    }
}

fn dynamic_method(key: u64, context: &PresentContext<'_>) -> PresentedFrame {
    let Some(name) = context.stacks.bytes(key) else {
        return PresentedFrame::Unnamed(Language::Dotnet);
    };
    let frame = Frame {
        name: String::from_utf8_lossy(&name).into(),
        ..Frame::default()
    };
    PresentedFrame::Source(frame.into(), Language::Dotnet)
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
        Some(Arc::new(Process {
            library: self.clone(),
            memory: Memory::open(lifetime, tid),
            load_bias,
            met_ns: monotonic_ns(),
            layout: OnceLock::new(),
            methods: Mutex::default(),
        }))
    }
}

impl Process {
    /// `None` while it is starting, or if it has gone.
    fn examine(&self, space: &AddressSpace) -> Option<Result<DotnetLayout, String>> {
        let (library, live) = (&self.library, |it: u64| it.wrapping_add(self.load_bias));
        self.memory.read::<u8>(self.load_bias)?;
        let checked = library.description.map(|at| {
            let description = layout::description(&self.memory, live(at));
            layout::check(&description.ok_or("its description of itself cannot be read")?)
        });
        let dynamic_name = match checked.unwrap_or(Ok(DYNAMIC_NAME_IN_8)) {
            Ok(offset) => offset,
            Err(reason) => return Some(Err(reason)),
        };
        let managed = space.iter().filter(|it| match &it.backing {
            Backing::File(file) => {
                is_shared_memory(&file.path) || file.path.extension().is_some_and(|it| it == "dll")
            }
            backing => !matches!(backing, Backing::Vdso),
        });
        let code = Vec::from_iter(managed.map(|it| it.range.start).take(MOST_MAPPINGS_TRIED));
        let variables = live(library.variables.start)..live(library.variables.end);
        match layout::find_code_map(&self.memory, variables, &code) {
            Some(code_map) => Some(Ok(DotnetLayout {
                code_map,
                dynamic_name,
                is_refused: 0,
            })),
            None => (monotonic_ns() > self.met_ns + STARTING_NS)
                .then(|| Err("its code is not laid out as that of .NET 8 to 10".into())),
        }
    }
}

impl RuntimeProcess for Process {
    fn claims(&self, space: &AddressSpace) -> Option<Descriptor> {
        if self.layout.get().is_none()
            && let Some(examined) = self.examine(space)
        {
            let _ = self.layout.set(examined.unwrap_or_else(|reason| {
                self.library
                    .setup
                    .warnings
                    .refuse(&self.library.path, &reason);
                DotnetLayout {
                    is_refused: 1,
                    ..DotnetLayout::default()
                }
            }));
        }
        let mut descriptor = self.library.descriptor.for_generated_code(self.load_bias);
        descriptor.reads_late = 1;
        descriptor.set_constants(&self.layout.get().copied().unwrap_or_default());
        Some(descriptor)
    }

    fn answer(&self, _tid: u32, question: &[u8]) -> Option<Answer> {
        let asked = DotnetQuestion::read_from_bytes(question).ok()?;
        let dynamic_name = self.layout.get()?.dynamic_name;
        Some(Arc::new([Arc::new(Frame {
            name: lock(&self.methods).name(&self.memory, dynamic_name, &asked)?,
            ..Frame::default()
        })]))
    }

    fn tend(&self) {
        if !self.memory.is_running() {
            *lock(&self.methods) = Methods::default();
        }
    }

    fn code_names(self: Arc<Self>) -> Option<Box<dyn CodeNames>> {
        Some(Box::new(NoNames(
            ".NET was still starting, or is not understood, or a native library made this code",
        )))
    }
}
