// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Tells a code object from an earlier one at its address, where CPython gives it no version. A
// fingerprint covers all that the code's key does, in a third of the reads. Any read here may fail.
#pragma once

#include "state.h"

// How much of a code object, and of a string or a line table, one read takes.
#define PYTHON_CODE_WORDS 18
#define PYTHON_OBJECT_WORDS 32
// In a string's flags, after its width.
#define PYTHON_COMPACT_ASCII 24
// Any key will do that gives the same memo each time.
#define PYTHON_LAST_FILE 1

typedef struct {
    uint64_t words[PYTHON_OBJECT_WORDS];
} PythonCopy;

RW_INLINE uint64_t python_copied(Walk *walk, uint32_t offset) {
    return rw_variables_as(PythonCopy, walk)->words[offset / 8 % PYTHON_OBJECT_WORDS];
}

// Hashes a line table, or a string of ASCII. Returns 0 if it cannot.
RW_FUNCTION uint64_t rw_python_hash_object(Walk *walk, uint64_t object, uint32_t is_string) {
    if (!walk || rw_env_read(walk, walk->room.variables, sizeof(PythonCopy), object))
        return 0;
    PythonOffsets *layout = python_layout(walk);
    uint64_t flags = python_copied(walk, layout->string_state) >> (layout->string_kind_bit & 31);
    if (is_string && (flags & PYTHON_COMPACT_ASCII) != PYTHON_COMPACT_ASCII)
        return 0;
    // Both have their length in the same place.
    uint64_t size = python_copied(walk, layout->bytes_size), hash = rw_mix(1, size);
    uint32_t data = is_string ? layout->string_ascii : layout->bytes_data;
    if (size > sizeof(PythonCopy) - data) {
        hash = rw_bytes_key(walk, object + data, size, object << 3);
        walk->room.failure = 0;
        return hash;
    }
#pragma GCC unroll 1
    for (uint32_t offset = 0; offset < sizeof(PythonCopy); offset += 8) {
        if (offset >= size)
            break;
        hash = rw_mix(hash, python_copied(walk, data + offset));
    }
    return hash;
}

// A walk's frames keep their code and its names alive, so an address stands for one until the end.
RW_INLINE uint64_t python_in_this_walk(Walk *walk, uint64_t object) {
    return rw_mix(rw_mix(0, object), walk->room.walk_id) | FRAME_ITEM;
}

// Returns 0 if it cannot. It is inlined to save a nested call.
RW_INLINE uint64_t python_take_fingerprint(Walk *walk, uint64_t code) {
    if (rw_env_read(walk, walk->room.variables, 8 * PYTHON_CODE_WORDS, code))
        return 0;
    PythonOffsets *layout = python_layout(walk);
    uint64_t name = python_copied(walk, layout->code_name);
    uint64_t file = python_copied(walk, layout->code_file);
    uint64_t table = python_copied(walk, layout->code_lines);
    uint32_t first_line =
        python_copied(walk, layout->code_first_line) >> (layout->code_first_line % 8 * 8);
    if (layout->code_lines >= 8 * PYTHON_CODE_WORDS)
        return 0;

    uint64_t identity = python_in_this_walk(walk, file);
    Memo *last_file = rw_memo(walk, PYTHON_LAST_FILE);
    if (last_file->key != identity)
        *last_file = (Memo){identity, rw_python_hash_object(walk, file, true)};
    file = last_file->value;
    name = rw_python_hash_object(walk, name, true);
    table = rw_python_hash_object(walk, table, false);
    return file && name && table ? rw_mix(rw_mix(rw_mix(name, first_line), file), table) : 0;
}

// Returns `print`. Inlined, it would take more of BPF's stack than there is.
RW_FUNCTION uint64_t rw_python_keep_fingerprint(Walk *walk, uint64_t code, uint64_t print) {
    if (walk)
        *rw_memo(walk, code) = (Memo){python_in_this_walk(walk, code), print};
    return print;
}

// A fingerprint is taken once in a walk, however often a recursion meets the object.
RW_INLINE uint64_t python_fingerprint(Walk *walk, uint64_t code) {
    if (walk->room.failure || rw_is_capturing(walk))
        return 0;
    const Memo *taken = rw_memo(walk, code);
    if (taken->key == python_in_this_walk(walk, code))
        return taken->value;
    return rw_python_keep_fingerprint(walk, code, python_take_fingerprint(walk, code));
}
