//! BEAM, the virtual machine of Erlang and Elixir, with its JIT.

mod abi;
mod arch;
mod code;
mod frames;
mod terms;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rootward_elf::flow::Instruction as _;
use rootward_elf::{ElfAddress, ElfFile, FileOffset};
use rootward_profile::BranchKind;
use rootward_profile::Language;
use rootward_symbols::Frame;
use rootward_unwind::Item;
use rootward_unwind::state::Descriptor;
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use self::abi::{BEAM_GAP, BEAM_SCHEDULER, BeamLayout, BeamQuestion};
use self::code::Code;
use self::terms::Terms;
use super::memory::Memory;
use super::symbols::initial_value;
use super::symbols::{Symbols, contains, mentions};
use super::{
    ItemRole, OpenResult, PresentContext, PresentedFrame, Runtime, RuntimeFile, RuntimeProcess,
    Setup,
};
use crate::arch::Instruction;
use crate::arch::branches::{direct_target, kind_of};
use crate::lock;
use crate::process::{AddressSpace, Lifetime};
use crate::runtimes::functions::decode;
use crate::store::Answer;

const ATOM_READER: &str = "enif_get_atom_length";
/// Commands that run the emulator through a script or a launcher.
const LAUNCHERS: [&str; 7] = ["erl", "erlc", "erlexec", "escript", "elixir", "iex", "mix"];

struct Beam {
    number: u32,
    scheduler: Arc<Frame>,
}

struct Emulator {
    descriptor: Descriptor,
    atom_segments: u64,
}

struct Process {
    descriptor: Descriptor,
    memory: Memory,
    atom_segments: u64,
    code: Mutex<Code>,
    atoms: Mutex<FxHashMap<u64, String>>,
}

pub(super) fn new(setup: Setup) -> Box<dyn Runtime> {
    Box::new(Beam {
        number: setup.number,
        scheduler: Arc::new(Frame {
            name: "[scheduler]".into(),
            ..Frame::default()
        }),
    })
}

impl Runtime for Beam {
    fn recognises(&self, _path: &Path, elf: &ElfFile) -> bool {
        mentions(elf, &[ATOM_READER])
    }

    fn is_run_by(&self, path: &Path) -> bool {
        LAUNCHERS.iter().any(|it| path.ends_with(it))
    }

    /// `erl` is in the `bin` of an installation, and the emulator in that of its runtime system.
    fn loads(&self, path: &Path) -> Vec<PathBuf> {
        let folders = path.ancestors().skip(2).take(2);
        let folders = folders
            .filter_map(|it| it.read_dir().ok())
            .flatten()
            .flatten();
        let emulators = folders.take(256).map(|it| it.path().join("bin/beam.smp"));
        emulators.filter(|it| it.is_file()).take(1).collect()
    }

    fn open(&self, _path: &Path, elf: &ElfFile) -> OpenResult {
        let symbols = Symbols::read(elf);
        let Ok(reader) = symbols.whole_function(ATOM_READER) else {
            return Ok(None);
        };
        if !contains(elf, ".rodata", &["i_func_info_shared"]) {
            return Err("it was built without the JIT".into());
        }
        let atom_segments = decode(elf, &reader[0])
            .and_then(|it| arch::atom_segments(&it, |at| initial_value(elf, at)));
        Ok(Some(Arc::new(Emulator {
            descriptor: describe(elf, &symbols),
            atom_segments: atom_segments.ok_or("its code does not show where its atoms are")?,
        })))
    }

    fn role_of(&self, _item: Item) -> ItemRole {
        ItemRole::Generated
    }

    /// An answer is a frame, and one with no name whose line is the frame's size in words.
    fn present(&self, stack: &mut Vec<PresentedFrame>, context: &mut PresentContext<'_>) {
        // How many more words the last frame has. What seems a return address there is stale.
        let mut inside = 0u64;
        for shown in std::mem::take(stack) {
            let (key, gap) = match shown.value_of(self.number) {
                Some((BEAM_SCHEDULER, _)) => {
                    let scheduler = self.scheduler.clone();
                    stack.push(PresentedFrame::Source(scheduler, Language::Erlang));
                    continue;
                }
                Some((BEAM_GAP, gap)) => {
                    inside = inside.saturating_sub(gap);
                    continue;
                }
                Some((gap, key)) => (key, u64::from(gap)),
                None => {
                    stack.push(shown);
                    inside = 0;
                    continue;
                }
            };
            if gap < inside {
                inside -= gap + 1;
                continue;
            }
            let mut frames = context.answer(key, Language::Erlang);
            inside = match &frames[..] {
                [_, PresentedFrame::Source(size, _)] => size.line.into(),
                _ => 0,
            };
            frames.truncate(1);
            stack.extend(frames);
        }
    }

    #[cfg(fuzzing)]
    fn fuzz(&self, kind: u8, _path: &Path, bytes: &[u8]) {
        if kind == b'B' {
            frames::frame_sizes(0, bytes);
        }
    }
}

/// Claims the calls with which a dirty scheduler runs a process's NIF or BIF.
fn describe(elf: &ElfFile, symbols: &Symbols<'_>) -> Descriptor {
    let callees = ["erts_call_dirty_nif", "erts_call_dirty_bif"].map(|it| symbols.address(it));
    let callees = Vec::from_iter(callees.into_iter().flatten());
    let parts = symbols
        .function("erts_dirty_process_main")
        .unwrap_or_default();
    let code = parts.iter().filter_map(|part| decode(elf, part));
    let calls = Vec::from_iter(code.flat_map(|code| calls(&code, &callees)));
    let dirty_register = calls.first().map_or(0, |it| it.1);
    let calls = calls.iter().filter(|it| it.1 == dirty_register);
    let places = calls.filter_map(|it| elf.offset_of(ElfAddress(it.0)));
    let places = Vec::from_iter(places.map(|at| at..FileOffset(at.0 + 1)));
    Descriptor::of_evaluator(elf, &places, &BeamLayout { dirty_register })
}

/// The calls of these functions, each with the register that its second argument was copied from.
fn calls(code: &[Instruction], callees: &[u64]) -> Vec<(u64, u64)> {
    let calls = code.windows(5).filter_map(|run| {
        let (call, number) = (
            &run[4],
            run[..4].iter().rev().find_map(arch::second_argument)??,
        );
        let is_wanted =
            kind_of(call) == BranchKind::Call && callees.contains(&direct_target(call)?);
        is_wanted.then_some((call.end() - 1, number))
    });
    calls.collect()
}

impl RuntimeFile for Emulator {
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
            descriptor: self.descriptor.for_generated_code(load_bias),
            memory: Memory::open(lifetime, tid),
            atom_segments: self.atom_segments.wrapping_add(load_bias),
            code: Mutex::default(),
            atoms: Mutex::default(),
        }))
    }
}

impl RuntimeProcess for Process {
    fn claims(&self, _space: &AddressSpace) -> Option<Descriptor> {
        Some(self.descriptor)
    }

    fn answer(&self, _tid: u32, question: &[u8]) -> Option<Answer> {
        let asked = BeamQuestion::read_from_bytes(question).ok()?;
        let address = asked.pc.checked_sub(asked.is_return)?;
        let Some(function) = lock(&self.code).function(&self.memory, address, &asked)? else {
            return Some(Answer::default());
        };
        let terms = Terms {
            memory: &self.memory,
            segments: self.atom_segments,
        };
        let ([module, name, arity], mut atoms) = (function.names, lock(&self.atoms));
        let mut atom = |term| {
            let text = atoms.get(&term).cloned().or_else(|| terms.atom(term))?;
            Some(atoms.entry(term).or_insert(text).clone())
        };
        let (module, name) = (atom(module)?, atom(name)?);
        let (file, line) = function.source(address, asked.is_return != 0);
        let file = self.memory.read(file).and_then(|term| terms.string(term));
        let frame = Frame {
            name: match module.strip_prefix("Elixir.") {
                Some(module) => format!("{module}.{name}/{arity}"),
                None => format!("{module}:{name}/{arity}"),
            },
            file: file.unwrap_or_default(),
            line,
            ..Frame::default()
        };
        let size = Frame {
            line: function.frame_size(address),
            ..Frame::default()
        };
        Some(Arc::new([frame.into(), size.into()]))
    }

    fn tend(&self) {
        if !self.memory.is_running() {
            self.release();
        }
    }

    fn release(&self) {
        *lock(&self.code) = Code::default();
        lock(&self.atoms).clear();
    }
}
