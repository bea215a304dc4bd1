//! Computes each BPF function's call depth and stack use, as the kernel's verifier counts them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SymbolKind};

use crate::{Result, Variant};

/// The kernel's limits on nested calls, and on the stack of a whole chain of them.
const MOST_CALLS: usize = 8;
const MOST_STACK_BYTES: u64 = 512;
/// How much of each is left to users' own programs.
const SPARE_CALLS: usize = 2;
const SPARE_STACK_BYTES: u64 = 128;

const CALL: u8 = 0x85;
const LOAD_64: u8 = 0x18;
const COPY: u8 = 0xbf;
const ADD_CONSTANT: u8 = 0x07;
const FRAME_POINTER: u8 = 10;
/// The task work callback. It runs later, so it adds nothing to its caller's depth or stack.
const TASK_WORK: &str = "rw_on_return_to_user";

/// The worst-case call depth and stack use of a function, with all that it calls.
#[derive(Clone, Default)]
struct Needs {
    /// The longest chain of calls, itself included.
    calls: Vec<String>,
    /// The chain with the most stack, with each function's bytes.
    stack: Vec<(String, u64)>,
}

impl Needs {
    fn bytes(&self) -> u64 {
        self.stack.iter().map(|(_, bytes)| bytes).sum()
    }
}

#[derive(Default)]
struct Function {
    stack_bytes: u64,
    callees: Vec<String>,
}

/// Fails if a function of these objects, once linked, leaves too little of the kernel's limits. A
/// library's functions also leave a call for the program. Otherwise writes each function's call
/// depth and stack use to a `.needs` file at `report`.
pub fn check_limits(stems: &[PathBuf], report: &Path, is_library: bool) -> Result {
    let most_bytes = MOST_STACK_BYTES - SPARE_STACK_BYTES;
    for variant in Variant::ALL {
        // A later object's function replaces an earlier one's weak placeholder.
        let (mut all, mut known) = (HashMap::new(), HashMap::new());
        for stem in stems {
            all.extend(functions(&std::fs::read(variant.file(stem, "o"))?)?);
        }
        // Kernels new enough for task work round stack frames to 16 bytes. Linux 6.1 rounds to 32.
        let grain = if variant == Variant::Plain { 32 } else { 16 };
        let mut table = Vec::new();
        for name in all.keys() {
            let needs = add_needs(name, &all, grain, &mut known);
            let (calls, bytes) = (needs.calls.len(), needs.bytes());
            let most_calls =
                MOST_CALLS - SPARE_CALLS - usize::from(is_library && name != TASK_WORK);
            if calls > most_calls {
                let chain = needs.calls.join(" > ");
                return Err(
                    format!("BPF calls nest {calls} deep, over {most_calls}: {chain}").into(),
                );
            }
            if bytes > most_bytes {
                let parts = needs.stack;
                let message =
                    format!("BPF takes {bytes} bytes of stack, over {most_bytes}: {parts:?}");
                return Err(message.into());
            }
            table.push(format!("{calls} calls {bytes:3} bytes {name}\n"));
        }
        table.sort_unstable_by(|one, other| other.cmp(one));
        std::fs::write(variant.file(report, "needs"), table.concat())?;
    }
    Ok(())
}

fn add_needs(
    name: &str,
    functions: &HashMap<String, Function>,
    grain: u64,
    known: &mut HashMap<String, Needs>,
) -> Needs {
    if let Some(needs) = known.get(name) {
        return needs.clone();
    }
    let (function, mut needs) = (&functions[name], Needs::default());
    let is_counted = |name: &&String| *name != TASK_WORK && functions.contains_key(*name);
    for callee in function.callees.iter().filter(is_counted) {
        let below = add_needs(callee, functions, grain, known);
        if below.bytes() > needs.bytes() {
            needs.stack = below.stack;
        }
        if below.calls.len() > needs.calls.len() {
            needs.calls = below.calls;
        }
    }
    let own = function.stack_bytes.max(1).next_multiple_of(grain);
    needs.calls.insert(0, name.into());
    needs.stack.insert(0, (name.into(), own));
    known.insert(name.into(), needs.clone());
    needs
}

fn functions(object: &[u8]) -> Result<HashMap<String, Function>> {
    let file = object::File::parse(object)?;
    let symbols = Vec::from_iter(file.symbols().filter(|it| it.kind() == SymbolKind::Text));
    let name_at = |section, address| {
        let mut all = symbols.iter();
        let found = all.find(|it| it.section_index() == section && it.address() == address);
        Some(found?.name().ok()?.to_owned())
    };
    let mut functions = HashMap::new();
    for symbol in &symbols {
        let Some(section) = symbol.section_index() else {
            continue;
        };
        let section = file.section_by_index(section)?;
        let relocations = HashMap::<_, _>::from_iter(section.relocations());
        let code = &section.data()?[symbol.address() as usize..][..symbol.size() as usize];
        let (mut function, mut frame_pointers) = (Function::default(), [false; 16]);
        for (at, instruction) in (symbol.address()..).step_by(8).zip(code.as_chunks::<8>().0) {
            let [opcode, registers, low, high, constant @ ..] = *instruction;
            let (to, from) = (registers & 15, registers >> 4);
            let constant = i64::from(i32::from_le_bytes(constant));
            let offset = i64::from(i16::from_le_bytes([low, high]));
            // Clang takes a variable's address by copying the frame pointer and adding to the copy.
            let reached = match (opcode, opcode & 7) {
                (ADD_CONSTANT, _) if frame_pointers[to as usize] => constant,
                (_, 1) if from == FRAME_POINTER => offset,
                (_, 2 | 3) if to == FRAME_POINTER => offset,
                _ => 0,
            };
            function.stack_bytes = function.stack_bytes.max(reached.min(0).unsigned_abs());
            frame_pointers[to as usize] = opcode == COPY && from == FRAME_POINTER;

            let (home, base) = match relocations.get(&at).map(|it| it.target()) {
                Some(RelocationTarget::Symbol(index)) => {
                    let target = file.symbol_by_index(index)?;
                    if target.is_undefined() {
                        function.callees.push(target.name()?.into());
                    }
                    (target.section_index(), target.address())
                }
                _ if opcode == CALL => (symbol.section_index(), at),
                _ => continue,
            };
            let distance = match opcode {
                CALL if from == 1 => 8 * (constant + 1),
                LOAD_64 => constant,
                _ => continue,
            };
            let callee = home.and_then(|_| name_at(home, base.wrapping_add_signed(distance)));
            function.callees.extend(callee);
        }
        functions.insert(symbol.name()?.to_owned(), function);
    }
    Ok(functions)
}
