//! LuaJIT, and OpenResty's fork of it.

mod abi;
mod arch;
mod calls;
mod proto;

use std::path::Path;
use std::sync::{Arc, Mutex};

use memchr::memmem;
use rootward_elf::ElfFile;
use rootward_profile::Language;
use rootward_symbols::{Frame, FunctionBounds};
use rootward_unwind::Item;
use rootward_unwind::state::Descriptor;
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use self::abi::{LUA_TRACE, LuaCall, LuaPlace, LuaQuestion};
use self::proto::Proto;
use super::memory::Memory;
use super::symbols::{Symbols, mentions};
use super::{
    ItemRole, OpenResult, PresentContext, PresentedFrame, Runtime, RuntimeFile, RuntimeProcess,
    Setup,
};
use crate::lock;
use crate::process::{AddressSpace, Lifetime};
use crate::runtimes::functions::{decode, part_at};
use crate::store::Answer;

const EXPORT: &str = "luaJIT_setmode";
const TEXT_LIMIT: u64 = 1 << 30;
/// The most bytes of functions that are kept for one process.
const CACHE_LIMIT: usize = 8 << 20;

struct LuaJit {
    number: u32,
    trace: Arc<Frame>,
}

struct Interpreter(Descriptor);

struct Process {
    descriptor: Descriptor,
    memory: Memory,
    protos: Mutex<Protos>,
}

/// The functions that were read lately, by address and fingerprint.
#[derive(Default)]
struct Protos {
    known: FxHashMap<[u64; 2], Arc<Proto>>,
    size: usize,
}

pub(super) fn new(setup: Setup) -> Box<dyn Runtime> {
    Box::new(LuaJit {
        number: setup.number,
        trace: Arc::new(Frame {
            name: "[compiled trace]".into(),
            ..Frame::default()
        }),
    })
}

impl Runtime for LuaJit {
    fn recognises(&self, _path: &Path, elf: &ElfFile) -> bool {
        mentions(elf, &[EXPORT])
    }

    fn open(&self, _path: &Path, elf: &ElfFile) -> OpenResult {
        if Symbols::read(elf).address(EXPORT).is_err() {
            return Ok(None);
        }
        let descriptor = describe(elf).ok_or("it is not LuaJIT 2.1 with 64-bit references")?;
        Ok(Some(Arc::new(Interpreter(descriptor))))
    }

    fn role_of(&self, _item: Item) -> ItemRole {
        ItemRole::Generated
    }

    fn present(&self, stack: &mut Vec<PresentedFrame>, context: &mut PresentContext<'_>) {
        for shown in std::mem::take(stack) {
            match shown.value_of(self.number) {
                Some((LUA_TRACE, _)) => {
                    stack.push(PresentedFrame::Source(self.trace.clone(), Language::Lua));
                }
                Some((_, key)) => stack.extend(context.answer(key, Language::Lua)),
                None => stack.push(shown),
            }
        }
    }

    #[cfg(fuzzing)]
    fn fuzz(&self, kind: u8, _path: &Path, bytes: &[u8]) {
        if kind != b'L' {
            return;
        }
        let proto = Proto::new(0, bytes.into());
        for pc in (100..400).step_by(4).chain(proto.tail_calls().take(16)) {
            proto.line(pc);
            proto.callee(pc, |_| None);
        }
    }
}

/// The interpreter has no symbol in a stripped build, but all of it has one FDE.
fn describe(elf: &ElfFile) -> Option<Descriptor> {
    let text = elf.section(".text")?;
    let bytes = elf.section_bytes(text, TEXT_LIMIT).ok()?;
    let bounds = FunctionBounds::read([elf].into_iter());
    memmem::find_iter(&bytes, arch::ENTRY)
        .take(8)
        .find_map(|at| {
            let part = part_at(elf, &bounds, text.address.0.checked_add(at as u64)?)?;
            let layout = arch::layout(&decode(elf, &part)?)?;
            Some(Descriptor::of_evaluator(elf, &[part], &layout))
        })
}

impl RuntimeFile for Interpreter {
    fn descriptor(&self) -> Descriptor {
        self.0
    }

    fn follow(
        &self,
        lifetime: &Arc<Lifetime>,
        tid: u32,
        load_bias: u64,
    ) -> Option<Arc<dyn RuntimeProcess>> {
        Some(Arc::new(Process {
            descriptor: self.0.for_generated_code(load_bias),
            memory: Memory::open(lifetime, tid),
            protos: Mutex::default(),
        }))
    }
}

impl Process {
    fn proto(&self, place: &LuaPlace) -> Option<Arc<Proto>> {
        let (mut protos, key) = (lock(&self.protos), [place.proto, place.fingerprint]);
        if let Some(known) = protos.known.get(&key) {
            return Some(known.clone());
        }
        if protos.size > CACHE_LIMIT {
            *protos = Protos::default();
        }
        let proto = Arc::new(Proto::read(&self.memory, place)?);
        protos.size += proto.size();
        protos.known.insert(key, proto.clone());
        Some(proto)
    }
}

impl RuntimeProcess for Process {
    fn claims(&self, _space: &AddressSpace) -> Option<Descriptor> {
        Some(self.descriptor)
    }

    fn answer(&self, _tid: u32, question: &[u8]) -> Option<Answer> {
        let asked = LuaQuestion::read_from_bytes(question).ok()?;
        let LuaCall { callee, caller } = asked.call;
        let name = match caller.pc {
            0 => None,
            _ => calls::name(&self.memory, &*self.proto(&caller)?, &asked),
        };
        if callee.proto == 0 {
            let frame = name.map(|name| Frame {
                name,
                ..Frame::default()
            });
            return Some(frame.into_iter().map(Arc::new).collect());
        }
        let proto = self.proto(&callee)?;
        let mut file = proto.file(&self.memory)?;
        let name = match (name, proto.first_line()) {
            (_, Some(0)) => "main chunk".into(),
            (Some(name), _) => name,
            (None, Some(line)) => format!("<{}:{line}>", file.rsplit('/').next()?),
            (None, None) => "<stripped>".into(),
        };
        if proto.first_line().is_none() && file == "[string]" {
            file.clear();
        }
        Some(Arc::new([Arc::new(Frame {
            name,
            file,
            line: proto.line(callee.pc).unwrap_or(0),
            ..Frame::default()
        })]))
    }

    /// Questions come in bursts. Functions are not kept beyond one, since they may be replaced.
    fn tend(&self) {
        self.memory.is_running();
        *lock(&self.protos) = Protos::default();
    }
}
