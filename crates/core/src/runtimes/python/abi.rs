//! What Python's steps share with its Rust. The build turns this into a C header.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The item is a Python frame. Its value is the key of two words: its code's key, and the offset
/// of its instruction.
pub const PYTHON_FRAME: u8 = 0;
/// A Python frame whose native frames were left out, because they repeat the last run of native
/// frames between two Python frames.
pub const PYTHON_FRAME_DITTO: u8 = 1;
/// The item stands for a trampoline of `-X perf`.
pub const PYTHON_TRAMPOLINE: u8 = 2;
/// The tag of the label of an asyncio task. Its value is the key of two words: the key of its name,
/// or else 0 and its number.
pub const PYTHON_TASK: u8 = 3;

/// A code object. Its name, file and line table are sent separately, and given here by their keys.
/// A string's key has its character width in the low bits.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct PythonCode {
    /// Its name.
    pub name: u64,
    /// Its file's name.
    pub file: u64,
    /// Its table of lines, or 0 if that was not in memory.
    pub lines: u64,
    /// Its first line.
    pub first_line: u32,
    /// The minor version, which decides the table's format.
    pub minor: u32,
}

/// The constants of an interpreter's descriptor. Most are field offsets, named after the structure
/// and the field. A field that this version of CPython lacks is 0.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct PythonLayout {
    /// The ELF address of `_PyRuntime`.
    pub runtime: u64,
    /// The ELF address of the evaluation function.
    pub evaluator: u64,
    /// How many bytes at the start of that function run only before its Python frame is set up.
    pub prologue_size: u32,
    /// The minor version.
    pub minor: u32,
    /// `interpreters.head`
    pub runtime_interpreters: u32,
    /// `next`
    pub interpreter_next: u32,
    /// `threads.head`
    pub interpreter_threads: u32,
    /// `next`
    pub thread_next: u32,
    /// `thread_id`
    pub thread_id: u32,
    /// The innermost frame, unless the `cframe` has it.
    pub thread_frame: u32,
    /// `cframe`, up to 3.12.
    pub thread_cframe: u32,
    /// `tracing`, in 3.10.
    pub thread_tracing: u32,
    /// `current_frame`, in 3.11 and 3.12.
    pub cframe_frame: u32,
    /// `previous`
    pub cframe_previous: u32,
    /// The caller's frame.
    pub frame_previous: u32,
    /// The code object.
    pub frame_code: u32,
    /// The instruction's address, or in 3.10 its index.
    pub frame_instruction: u32,
    /// `owner`, from 3.12.
    pub frame_owner: u32,
    /// `f_state`, in 3.10.
    pub frame_state: u32,
    /// `f_stackdepth`, in 3.10.
    pub frame_depth: u32,
    /// `tlbc_index`, where threads have their own copies of bytecode.
    pub frame_copy: u32,
    /// `co_tlbc`, likewise.
    pub code_copies: u32,
    /// `co_qualname`, or in 3.10 `co_name`.
    pub code_name: u32,
    /// `co_filename`
    pub code_file: u32,
    /// `co_linetable`
    pub code_lines: u32,
    /// `co_firstlineno`
    pub code_first_line: u32,
    /// `co_version`, from 3.12.
    pub code_version: u32,
    /// `co_code_adaptive`, from 3.11.
    pub code_bytecode: u32,
    /// `length`
    pub string_length: u32,
    /// `state`
    pub string_state: u32,
    /// The bit of `state` at which `kind` starts. `compact` and `ascii` follow it.
    pub string_kind_bit: u32,
    /// The size of `PyASCIIObject`.
    pub string_ascii: u32,
    /// The size of `PyCompactUnicodeObject`.
    pub string_compact: u32,
    /// `ob_size`
    pub bytes_size: u32,
    /// `ob_sval`
    pub bytes_data: u32,
    /// `localsplus`
    pub frame_locals: u32,
}
