//! Tells a CPython interpreter from other files, and finds its version and evaluation function.
//! Only exported symbols are needed, so it may be stripped.

use std::ops::Range;
use std::path::Path;

use rootward_elf::flow::Instruction as _;
use rootward_elf::{ElfFile, FileOffset};
use rootward_profile::BranchKind;
use rootward_unwind::state::Descriptor;

use super::abi::PythonLayout;
use super::arch::clears_byte;
use super::layout::{self, DEBUG_OFFSET_WORDS};
use crate::arch::Instruction;
use crate::arch::branches::kind_of;
use crate::runtimes::functions::{decode_parts, jump_target};
use crate::runtimes::symbols::{Symbols, initial_value, mentions};

const EVALUATOR: &str = "_PyEval_EvalFrameDefault";
const VERSIONS: &str = "rootward knows CPython 3.10 to 3.14";
/// The release level in `Py_Version` from which a version's struct layouts no longer change.
const RELEASE_CANDIDATE: u8 = 0xc;

/// Whether the file is an interpreter, or imports its evaluation function.
pub(super) fn may_be_interpreter(elf: &ElfFile) -> bool {
    has_runtime(elf) || mentions(elf, &[EVALUATOR])
}

fn has_runtime(elf: &ElfFile) -> bool {
    elf.section(".PyRuntime").is_some()
}

/// `None` if the file is not an interpreter. An error says why an interpreter cannot be walked.
pub(super) fn describe(path: &Path, elf: &ElfFile) -> Option<Result<Descriptor, String>> {
    let symbols = Symbols::read(elf);
    match symbols.whole_function(EVALUATOR) {
        Ok(parts) => Some(descriptor(path, elf, &symbols, parts)),
        Err(reason) => has_runtime(elf).then_some(Err(reason)),
    }
}

fn descriptor(
    path: &Path,
    elf: &ElfFile,
    symbols: &Symbols<'_>,
    mut parts: Vec<Range<FileOffset>>,
) -> Result<Descriptor, String> {
    let mut layout = layout_of(elf, symbols)?;
    layout.evaluator = symbols.address(EVALUATOR)?;
    let code = decode_parts(elf, &mut parts).ok_or("its evaluation function cannot be read")?;
    // From 3.13, versions start again after `Py_Finalize`, which a program that embeds may call.
    if layout.minor >= 13 && !is_python_command(path) {
        layout.code_version = 0;
    }
    layout.prologue_size = prologue_size(&code, &layout);
    Ok(Descriptor::of_evaluator(elf, &parts, &layout))
}

/// Whether it is `python`, `python3.13` or the like, which starts Python once.
fn is_python_command(path: &Path) -> bool {
    let name = path.file_name().and_then(|it| it.to_str());
    let version = name.and_then(|it| it.trim_end_matches('t').strip_prefix("python"));
    version.is_some_and(|it| it.bytes().all(|byte| byte == b'.' || byte.is_ascii_digit()))
}

fn layout_of(elf: &ElfFile, symbols: &Symbols<'_>) -> Result<PythonLayout, String> {
    let version = symbols.address("Py_Version").ok();
    let minor = match version.and_then(|at| initial_value::<[u8; 4]>(elf, at)) {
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
    let found = layout::known(minor).or_else(|| {
        layout::described(
            minor,
            &initial_value::<[u64; DEBUG_OFFSET_WORDS]>(elf, runtime)?,
        )
    });

    // Check the layout against `PyCode_Type.tp_basicsize`, which lies two words after `ob_size`.
    // That rejects builds and forks whose objects have extra fields.
    let code_type = symbols.address("PyCode_Type")?;
    let fits = |(layout, code_size): &(PythonLayout, u32)| {
        let field = code_type.wrapping_add(u64::from(layout.bytes_size) + 16);
        initial_value::<u64>(elf, field) == Some((*code_size).into())
    };
    let (layout, _) = found
        .filter(fits)
        .ok_or_else(|| format!("its objects are not laid out as those of CPython 3.{minor}"))?;
    Ok(PythonLayout { runtime, ..layout })
}

/// How many bytes at the evaluation function's entry run only before the call's Python frame is
/// linked in and started.
fn prologue_size(code: &[Instruction], layout: &PythonLayout) -> u32 {
    let from_entry = |address: u64| address.wrapping_sub(layout.evaluator);
    let size = if layout.minor == 10 {
        let starts_frame = |it: &&Instruction| clears_byte(it, layout.frame_state);
        let store = code.iter().take(256).find(starts_frame);
        store.map(|store| from_entry(store.end()))
    } else {
        // From 3.11, a Python-to-Python call jumps back to just after the prologue. So that ends at
        // the lowest jump target, or at the first unconditional jump if that is earlier.
        let targets = code.iter().filter_map(jump_target).map(from_entry);
        let leaves =
            |it: &&Instruction| matches!(kind_of(it), BranchKind::Jump | BranchKind::IndirectJump);
        let first_jump = code
            .iter()
            .find(leaves)
            .map(|jump| from_entry(jump.address()));
        targets.chain(first_jump).min()
    };
    size.and_then(|size| size.try_into().ok()).unwrap_or(0)
}
