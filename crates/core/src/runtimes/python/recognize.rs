//! Tells a CPython interpreter from other files, and finds its version and evaluation function.
//! Only exported symbols are needed, so it may be stripped.

use std::ops::Range;

use memchr::memmem;
use rootward_elf::arch::x86_64::iced_x86::{Code, Decoder, FlowControl, Instruction, Register};
use rootward_elf::{ElfAddress, ElfFile, FileOffset};
use rootward_kernel::python_abi::PythonLayout;
use rootward_symbols::FunctionBounds;
use rootward_unwind::state::{CLAIM_LIMIT, Descriptor, RUNTIME_PYTHON};
use zerocopy::{FromBytes, IntoBytes};

use super::layout::{self, DEBUG_OFFSET_WORDS};
use crate::runtimes::symbols::Symbols;

pub(super) const EVALUATOR: &str = "_PyEval_EvalFrameDefault";
const VERSIONS: &str = "rootward knows CPython 3.10 to 3.14";
/// The release level in `Py_Version` from which a version's struct layouts no longer change.
const RELEASE_CANDIDATE: u8 = 0xc;
const NAMES_LIMIT: u64 = 64 << 20;
/// The most bytes in all parts of the evaluation function. Real ones have a tenth of that.
const FUNCTION_LIMIT: u64 = 2 << 20;

/// `None` if the file is not an interpreter. An error says why an interpreter cannot be walked.
pub(super) fn describe(elf: &ElfFile) -> Option<Result<Descriptor, String>> {
    let has_runtime = elf.section(".PyRuntime").is_some();
    if !has_runtime {
        let names = elf.section_bytes(elf.section(".dynstr")?, NAMES_LIMIT);
        memmem::find(&names.ok()?, EVALUATOR.as_bytes())?;
    }
    let symbols = Symbols::read(elf);
    match symbols.function(EVALUATOR) {
        Ok(parts) => Some(descriptor(elf, &symbols, parts)),
        Err(reason) => has_runtime.then_some(Err(reason)),
    }
}

fn descriptor(
    elf: &ElfFile,
    symbols: &Symbols<'_>,
    mut parts: Vec<Range<FileOffset>>,
) -> Result<Descriptor, String> {
    let mut layout = layout_of(elf, symbols)?;
    layout.evaluator = symbols.address(EVALUATOR)?;
    let entry = elf.offset_of(ElfAddress(layout.evaluator));
    parts.sort_by_key(|part| Some(part.start) != entry);

    let (mut code, mut next, mut bytes_left) = (Vec::new(), 0, FUNCTION_LIMIT);
    let bounds = FunctionBounds::read([elf].into_iter());
    while let Some(part) = parts.get(next).filter(|_| next < CLAIM_LIMIT) {
        let first = code.len();
        let decoded = decode(elf, part, &mut bytes_left);
        code.extend(decoded.ok_or("its evaluation function cannot be read")?);
        for instruction in &code[first..] {
            let part = part_jumped_to(elf, instruction, &bounds);
            let is_new = |new: &Range<_>| parts.iter().all(|old| !old.contains(&new.start));
            let part = part.filter(|new| parts.len() < CLAIM_LIMIT && is_new(new));
            parts.extend(part);
        }
        next += 1;
    }
    layout.prologue_size = prologue_size(&code, &layout);

    let mut descriptor = Descriptor::new(RUNTIME_PYTHON, elf);
    descriptor.constants.as_mut_bytes()[..size_of_val(&layout)].copy_from_slice(layout.as_bytes());
    for part in parts {
        descriptor.claim(part);
    }
    Ok(descriptor)
}

fn layout_of(elf: &ElfFile, symbols: &Symbols<'_>) -> Result<PythonLayout, String> {
    let version = symbols.address("Py_Version").ok();
    let minor = match version.and_then(|at| read::<[u8; 4]>(elf, at)) {
        Some([release, _, minor @ 11..=14, 3]) if release >> 4 >= RELEASE_CANDIDATE => minor,
        Some([_, _, minor @ 11..=14, 3]) => {
            return Err(format!("it is an alpha or beta of Python 3.{minor}"));
        }
        Some([_, _, minor, major]) => {
            return Err(format!("it is Python {major}.{minor}, and {VERSIONS}"));
        }
        // PyIter_Send was added in 3.10 and Py_Version in 3.11, so this is 3.10.
        None if symbols.address("PyIter_Send").is_ok() => 10,
        None => return Err(format!("it is older than Python 3.10, and {VERSIONS}")),
    };
    let runtime = symbols.address("_PyRuntime")?;
    let found = layout::known(minor)
        .or_else(|| layout::described(minor, &read::<[u64; DEBUG_OFFSET_WORDS]>(elf, runtime)?));

    // Check the layout against `PyCode_Type.tp_basicsize`, which lies two words after `ob_size`.
    // That rejects builds and forks whose objects have extra fields.
    let code_type = symbols.address("PyCode_Type")?;
    let fits = |(layout, code_size): &(PythonLayout, u32)| {
        let field = code_type.wrapping_add(u64::from(layout.bytes_size) + 16);
        read::<u64>(elf, field) == Some((*code_size).into())
    };
    let (layout, _) = found
        .filter(fits)
        .ok_or_else(|| format!("its objects are not laid out as those of CPython 3.{minor}"))?;
    Ok(PythonLayout { runtime, ..layout })
}

/// The initial value that the file holds for an ELF address.
fn read<T: FromBytes>(elf: &ElfFile, address: u64) -> Option<T> {
    let (offset, size) = (elf.offset_of(ElfAddress(address))?, size_of::<T>() as u64);
    T::read_from_bytes(&elf.source().read(offset, size, size).ok()?).ok()
}

fn decode(
    elf: &ElfFile,
    part: &Range<FileOffset>,
    bytes_left: &mut u64,
) -> Option<Vec<Instruction>> {
    let size = part.end.0 - part.start.0;
    *bytes_left = bytes_left.checked_sub(size)?;
    let bytes = elf.source().read(part.start, size, FUNCTION_LIMIT).ok()?;
    let decoder = Decoder::with_ip(64, &bytes, elf.address_of(part.start)?.0, 0);
    Some(decoder.into_iter().collect())
}

/// The code range that this instruction jumps into, unless the jump may be a tail call. This finds
/// a function's cold parts without symbols, since compilers give each its own FDE.
fn part_jumped_to(
    elf: &ElfFile,
    instruction: &Instruction,
    bounds: &FunctionBounds,
) -> Option<Range<FileOffset>> {
    let target = jump_target(instruction)?;
    let part = bounds.function(target)?;
    let may_be_tail_call =
        target == part.start && instruction.flow_control() == FlowControl::UnconditionalBranch;
    let start = elf.offset_of(ElfAddress(part.start))?;
    let end = FileOffset(start.0.checked_add(part.end - part.start)?);
    (!may_be_tail_call).then_some(start..end)
}

fn jump_target(instruction: &Instruction) -> Option<u64> {
    use FlowControl::{ConditionalBranch, UnconditionalBranch};
    let jumps = matches!(
        instruction.flow_control(),
        ConditionalBranch | UnconditionalBranch
    );
    jumps.then(|| instruction.near_branch_target())
}

/// How many bytes at the evaluation function's entry run only before the call's Python frame is
/// linked in and started.
fn prologue_size(code: &[Instruction], layout: &PythonLayout) -> u32 {
    let from_entry = |address: u64| address.wrapping_sub(layout.evaluator);
    let size = if layout.minor == 10 {
        let starts_frame = |it: &&Instruction| {
            it.code() == Code::Mov_rm8_imm8
                && it.immediate8() == 0
                && it.memory_base() != Register::RSP
                && it.memory_displacement32() == layout.frame_state
        };
        let store = code.iter().take(256).find(starts_frame);
        store.map(|store| from_entry(store.next_ip()))
    } else {
        // From 3.11, a Python-to-Python call jumps back to just after the prologue. So that ends at
        // the lowest jump target, or at the first unconditional jump if that is earlier.
        let targets = code.iter().filter_map(jump_target).map(from_entry);
        let leaves = |it: &&Instruction| it.is_jmp_short_or_near() || it.is_jmp_near_indirect();
        let first_jump = code.iter().find(leaves).map(|jump| from_entry(jump.ip()));
        targets.chain(first_jump).min()
    };
    size.and_then(|size| size.try_into().ok()).unwrap_or(0)
}
