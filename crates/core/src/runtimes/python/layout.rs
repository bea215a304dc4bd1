//! The offsets, in each version of CPython, of the struct fields that a stack walk reads.

use super::abi::PythonLayout;

/// How many words of `_Py_DebugOffsets` are read.
pub(super) const DEBUG_OFFSET_WORDS: usize = 81;

/// The layout and code-object size of a version before 3.13, which has no `_Py_DebugOffsets`.
pub(super) fn known(minor: u8) -> Option<(PythonLayout, u32)> {
    let shared = PythonLayout {
        minor: minor.into(),
        runtime_interpreters: 40,
        thread_next: 8,
        frame_locals: 72,
        string_length: 16,
        string_state: 32,
        string_kind_bit: 2,
        string_ascii: 48,
        string_compact: 72,
        bytes_size: 16,
        bytes_data: 32,
        ..PythonLayout::default()
    };
    let layout = match minor {
        10 => PythonLayout {
            runtime_interpreters: 32,
            interpreter_threads: 8,
            thread_id: 176,
            thread_frame: 24,
            thread_cframe: 48,
            thread_tracing: 44,
            cframe_previous: 8,
            frame_previous: 24,
            frame_code: 32,
            frame_instruction: 96,
            frame_state: 108,
            frame_depth: 80,
            frame_locals: 352,
            code_name: 112,
            code_file: 104,
            code_lines: 120,
            code_first_line: 40,
            ..shared
        },
        11 => PythonLayout {
            interpreter_threads: 16,
            thread_id: 152,
            thread_cframe: 56,
            cframe_frame: 8,
            cframe_previous: 16,
            frame_previous: 48,
            frame_code: 32,
            frame_instruction: 56,
            code_name: 128,
            code_file: 112,
            code_lines: 136,
            code_first_line: 72,
            code_bytecode: 184,
            ..shared
        },
        12 => PythonLayout {
            interpreter_threads: 72,
            thread_id: 136,
            thread_cframe: 56,
            cframe_previous: 8,
            frame_previous: 8,
            frame_instruction: 56,
            frame_owner: 70,
            code_name: 128,
            code_file: 112,
            code_lines: 136,
            code_first_line: 68,
            code_version: 92,
            code_bytecode: 192,
            string_ascii: 40,
            string_compact: 56,
            ..shared
        },
        _ => return None,
    };
    Some((
        layout,
        if minor == 10 {
            176
        } else {
            layout.code_bytecode
        },
    ))
}

/// Like `known`, but read from `_Py_DebugOffsets`, the table at the start of `_PyRuntime`. That
/// table's own layout differs in each version.
pub(super) fn described(
    minor: u8,
    words: &[u64; DEBUG_OFFSET_WORDS],
) -> Option<(PythonLayout, u32)> {
    // The index at which each struct's entries start. The first entry is the struct's size.
    let (interpreter, thread, frame, code, bytes, string) = match minor {
        13 => (6, 19, 28, 34, 64, 67),
        14 => (6, 22, 31, 39, 74, 77),
        _ => return None,
    };
    if words[0].to_le_bytes() != *b"xdebugpy" || words[1] >> 16 != 0x300 + u64::from(minor) {
        return None;
    }
    let is_free_threaded = words[2] != 0;
    let has_copies = is_free_threaded && minor >= 14;
    let word = |index: usize| words[index] as u32;
    let layout = PythonLayout {
        minor: minor.into(),
        runtime_interpreters: word(5),
        interpreter_next: word(interpreter + 2),
        interpreter_threads: word(interpreter + 3),
        thread_next: word(thread + 2),
        thread_frame: word(thread + 4),
        thread_id: word(thread + 5),
        frame_previous: word(frame + 1),
        frame_code: word(frame + 2),
        frame_instruction: word(frame + 3),
        frame_locals: word(frame + 4),
        frame_owner: word(frame + 5),
        frame_copy: if has_copies { word(frame + 7) } else { 0 },
        code_file: word(code + 1),
        code_name: word(code + 3),
        code_lines: word(code + 4),
        code_first_line: word(code + 5),
        // The table omits `co_version`, which is the 4 bytes before `co_localsplusnames`.
        code_version: word(code + 7).checked_sub(4)?,
        code_bytecode: word(code + 9),
        code_copies: if has_copies { word(code + 10) } else { 0 },
        bytes_size: word(bytes + 1),
        bytes_data: word(bytes + 2),
        string_state: word(string + 1),
        string_length: word(string + 2),
        string_kind_bit: if has_copies { 8 } else { 2 },
        string_ascii: word(string + 3),
        string_compact: word(string + 3).checked_add(16)?,
        ..PythonLayout::default()
    };
    Some((layout, layout.code_bytecode))
}
