// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The keys of Python's frames.
//
// A key is a hash of names and lines, never of addresses alone, since code objects are freed and
// their memory is reused. The names go to user space at first sight, while they exist.
#pragma once

#include "fingerprint.h"

// The most bytes that are read of a name.
#define PYTHON_NAME_LIMIT 1024

// From 3.14, a reference to a frame's code has flags in these bits.
#define PYTHON_REFERENCE_FLAGS 3ull

// Gives the key of some bytes, and clears `is_told` if user space may lack them.
RW_INLINE uint64_t python_bytes_key(Walk *walk, bool *is_told, uint64_t address, uint64_t size,
                                    uint64_t seed) {
    uint64_t key = rw_bytes_key(walk, address, size, seed);
    if (!rw_tell_memory(walk, key, address, size))
        *is_told = false;
    return key;
}

RW_INLINE uint64_t python_string_key(Walk *walk, bool *is_told, uint64_t string) {
    PythonOffsets *layout = python_layout(walk);
    uint64_t flags = PYTHON_READ(walk, string, string_state) >> (layout->string_kind_bit & 31);
    uint64_t width = flags & 7, size = PYTHON_READ(walk, string, string_length) * width;
    bool is_compact = flags & 8, is_ascii = flags & 16;
    if (width != 1 && width != 2 && width != 4)
        rw_fail(walk, ENDING_RUNTIME_LOST);
    uint64_t characters = string + (is_ascii ? layout->string_ascii : layout->string_compact);
    if (!is_compact)
        characters = PYTHON_READ(walk, string, string_compact);
    size = size < PYTHON_NAME_LIMIT ? size : PYTHON_NAME_LIMIT;
    return python_bytes_key(walk, is_told, characters, size, width);
}

// The low bits of a code object's key say whether it is one of two methods, whose `self` leads to
// the name of a task or of a thread.
enum { PYTHON_RUNS_TASK = 1, PYTHON_RUNS_THREAD = 2, PYTHON_ROLES = 3 };

// `name` is the code's name, with zeros to the end of its last word. 3.10 has no qualified names.
RW_INLINE uint64_t python_role(const uint64_t *name) {
    // "Handle._run" and "_run"
    if ((name[0] == 0x5f2e656c646e6148 && name[1] == 0x6e7572) || name[0] == 0x6e75725f)
        return PYTHON_RUNS_TASK;
    // "Thread._bootstrap" and "_bootstrap"
    bool is_root =
        (name[0] == 0x5f2e646165726854 && name[1] == 0x61727473746f6f62 && name[2] == 'p') ||
        (name[0] == 0x727473746f6f625f && name[1] == 0x7061);
    return is_root ? PYTHON_RUNS_THREAD : 0;
}

// Returns a code object's key, and caches it if user space has all its names and its line table.
RW_FUNCTION uint64_t rw_python_read_code(Walk *walk, uint64_t code, uint64_t identity) {
    if (!walk)
        return 0;
    bool is_told = true;
    // This takes as long as several steps.
    walk->steps += 4;
    uint64_t name = python_string_key(walk, &is_told, PYTHON_READ(walk, code, code_name));
    uint64_t role = python_role(walk->room.bytes);
    uint64_t file = python_string_key(walk, &is_told, PYTHON_READ(walk, code, code_file));
    uint32_t first_line = PYTHON_READ(walk, code, code_first_line);
    uint64_t table = PYTHON_READ(walk, code, code_lines);
    if (walk->room.failure)
        return 0;

    uint64_t size = PYTHON_READ(walk, table, bytes_size);
    // Only the start of a long line table is hashed, so its address goes into the key too.
    uint64_t seed = size > BYTES_AT_ONCE ? rw_mix(table, walk->cursor.address_space) << 3 : 0;
    table = python_bytes_key(walk, &is_told, table + python_layout(walk)->bytes_data, size, seed);
    if (walk->room.failure) {
        // Python seldom reads line tables, so the page may be absent. A frame without a line is
        // better than a truncated stack.
        if (rw_can_wait(walk))
            return 0;
        walk->room.failure = table = 0;
        is_told = false;
    }
    PythonCode *sent = RW_VIEW(PythonCode, walk->room.bytes);
    *sent = (PythonCode){name, file, table, first_line, python_layout(walk)->minor};
    uint64_t key = rw_mix(rw_mix(rw_mix(name, first_line), file), table + sent->minor);
    key = (key & ~(uint64_t)PYTHON_ROLES) | role;
    if (rw_tell(walk, key, sizeof(*sent)) && is_told)
        *rw_memo(walk, identity) = (Memo){identity, key};
    return key;
}

// The offset of the frame's instruction in its bytecode. It is negative before the first.
RW_INLINE int64_t python_offset(Walk *walk, uint64_t frame, uint64_t code) {
    PythonOffsets *layout = python_layout(walk);
    uint64_t instruction = PYTHON_FIELD(walk, frame, frame_instruction);
    if (!layout->code_bytecode)
        return 2ll * (int32_t)instruction;
    uint32_t copy = layout->frame_copy ? PYTHON_READ(walk, frame, frame_copy) : 0;
    if (!copy)
        return instruction - code - layout->code_bytecode;
    return instruction - rw_word_at(walk, PYTHON_READ(walk, code, code_copies) + 8 + 8 * copy);
}

Ending rw_python_look_at_self(Walk *walk, uint64_t frame, uint64_t role);

RW_INLINE Ending python_keep_frame(Walk *walk, uint64_t frame) {
    PythonState *state = python_state(walk);
    uint64_t code = PYTHON_FIELD(walk, frame, frame_code) & ~PYTHON_REFERENCE_FLAGS;
    int64_t offset = python_offset(walk, frame, code);
    // The object may have been freed since a key was cached for it. Each interpreter numbers
    // versions from the start, so with subinterpreters they are not unique.
    bool has_version = python_layout(walk)->code_version && !state->has_subinterpreters;
    uint32_t version = has_version ? PYTHON_READ(walk, code, code_version) : 0;
    uint64_t life = version ? walk->cursor.address_space << 32 | version
                            : python_fingerprint(walk, code) ?: walk->room.walk_id;
    uint64_t identity = rw_mix(rw_mix(rw_mix(0, code), life), walk->room.generation) | FRAME_ITEM;
    uint64_t place = rw_mix(identity, offset) | FRAME_ITEM;
    Memo *known = rw_memo(walk, place);
    if (rw_likely(known->key == place))
        return rw_keep_value(walk, PYTHON_FRAME, known->value);

    const Memo *memo = rw_memo(walk, identity);
    uint64_t key = memo->key == identity ? memo->value : rw_python_read_code(walk, code, identity);
    RW_TRY(walk->room.failure);
    if (rw_unlikely(key & PYTHON_ROLES))
        RW_TRY(rw_python_look_at_self(walk, frame, key & PYTHON_ROLES));

    bool is_settled = memo->key == identity && !(key & PYTHON_ROLES);
    walk->room.bytes[0] = key;
    walk->room.bytes[1] = offset;
    key = rw_mix(key, offset) & RW_ITEM_VALUE_MASK;
    if (rw_tell(walk, key, 2 * sizeof(uint64_t)) && is_settled)
        *known = (Memo){place, key};
    return rw_keep_value(walk, PYTHON_FRAME, key);
}
