// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Python's part of a walk: its state, its reads, and the keys of its frames.
//
// A key is a hash of names and lines, never of addresses alone, since code objects are freed and
// their memory is reused. The names go to user space at first sight, while they exist.
#pragma once

#include "../locator.h"

// Each call of the evaluation function executes a "run" of Python frames, and has an "anchor": a
// structure on the C stack. The anchor is the call's `cframe`, or from 3.13 the run's last frame.
struct python_state {
    // The next run: its first frame, its anchor, and the frame after its last.
    uint64_t frame, anchor, end;
    // The PyThreadState (during a search, the last one tried), and its interpreter.
    uint64_t thread, interpreter;
    // The address space's ID, and a random number that identifies this walk.
    uint32_t space, nonce;
    // A hash of the native frames that last stood between two Python frames.
    uint64_t last_between;
    // The error of this step's first failed read. Reads after it return 0.
    uint8_t failure;
    uint8_t phase, has_matched, has_shown, has_searched, is_ahead, was_ahead, has_subinterpreters;
};

_Static_assert(sizeof(struct python_state) <= RUNTIME_STATE_WORDS * sizeof(uint64_t), "");
_Static_assert(sizeof(PythonLayout) <= CONSTANT_COUNT * sizeof(uint64_t), "");

typedef struct python_state __attribute__((may_alias)) PythonState;
typedef const PythonLayout __attribute__((may_alias)) PythonOffsets;

RW_INLINE PythonState *python_state(Walk *walk) { return (void *)walk->cursor.runtime.state; }
RW_INLINE PythonOffsets *python_layout(Walk *walk) { return (void *)walk->room.constants; }

#define PYTHON_READ(walk, object, field) rw_python_word(walk, (object) + python_layout(walk)->field)

// From 3.14, a reference to a frame's code has flags in these bits.
#define PYTHON_REFERENCE_FLAGS 3ull

RW_FUNCTION uint64_t rw_python_word(Walk *walk, uint64_t address) {
    uint64_t word = 0;
    if (!walk || python_state(walk)->failure)
        return 0;
    python_state(walk)->failure = rw_peek(walk, &word, address);
    return python_state(walk)->failure ? 0 : word;
}

// Copies as much as one record holds, with zeros to the end of its last word.
RW_FUNCTION Ending rw_python_copy(struct rw_scratch *scratch, uint64_t address, uint64_t size) {
    if (!scratch)
        return ENDING_RUNTIME_LOST;
    uint64_t *words = scratch->bytes.words;
    words[size / 8 % (BYTES_AT_ONCE / 8)] = 0;
    RW_OPAQUE(size);
    if (size > BYTES_AT_ONCE)
        size = BYTES_AT_ONCE;
    if (!bpf_probe_read_user(words, size, (void *)address))
        return ENDING_STEPPED;
    bool starts_absent = bpf_probe_read_user(words, 1, (void *)address);
    scratch->absent = starts_absent ? address & -8ull : (address | (BLOCK_SIZE - 1)) + 1;
    return ENDING_PAGE_ABSENT;
}

RW_FUNCTION int rw_python_send(struct rw_scratch *scratch, uint64_t key, uint64_t offset,
                               uint64_t size) {
    if (!scratch)
        return false;
    scratch->bytes.record = (MemoryRecord){.kind = RECORD_BYTES, .key = key, .address = offset};
    RW_OPAQUE(size);
    if (size > BYTES_AT_ONCE)
        size = BYTES_AT_ONCE;
    return rw_send(&scratch->bytes, sizeof(MemoryRecord) + size, false);
}

// Sends the scratch's bytes, unless `key` was sent before. Returns whether user space has them.
RW_INLINE bool python_tell(struct rw_scratch *scratch, uint64_t key, uint64_t size) {
    uint64_t *seen = rw_seen_entry(key);
    if (!seen || (*seen != key && !rw_python_send(scratch, key, 0, size)))
        return false;
    *seen = key;
    return true;
}

// Hashes up to BYTES_AT_ONCE bytes into a key, whose low three bits are those of `seed`.
RW_FUNCTION uint64_t rw_python_bytes(Walk *walk, uint64_t address, uint64_t size, uint64_t seed) {
    struct rw_scratch *scratch = walk ? rw_scratch_at(walk->process) : NULL;
    if (!scratch || python_state(walk)->failure)
        return 0;
    PythonState *state = python_state(walk);
    if ((state->failure = rw_python_copy(scratch, address, size)))
        return 0;
    uint64_t key = rw_mix(rw_mix(1, seed), size);
    for (uint64_t index = 0; index < BYTES_AT_ONCE / 8 && 8 * index < size; index++)
        key = rw_mix(key, scratch->bytes.words[index]);
    key = (key & ~7ull) | (seed & 7);
    uint64_t *seen = rw_seen_entry(key);
    if (!seen || *seen == key)
        return key;
    // Passed through memory, so that the verifier follows rw_python_send_all's loop only once.
    scratch->bytes.size = size;
    return key;
}

// Sends the bytes that rw_python_bytes has just found to be new.
RW_FUNCTION int rw_python_send_all(Walk *walk, uint64_t key, uint64_t address) {
    struct rw_scratch *scratch = walk ? rw_scratch_at(walk->process) : NULL;
    uint64_t *seen = rw_seen_entry(key);
    if (!scratch || !seen)
        return false;
    for (uint64_t offset = 0; offset < PYTHON_TABLE_LIMIT; offset += BYTES_AT_ONCE) {
        uint64_t left = *(volatile uint64_t *)&scratch->bytes.size - offset;
        if ((python_state(walk)->failure = rw_python_copy(scratch, address + offset, left)) ||
            !rw_python_send(scratch, key, offset, left))
            return false;
        if (left <= BYTES_AT_ONCE)
            break;
    }
    *seen = key;
    return true;
}

// Gives the key of some bytes, and clears `is_told` if user space may lack them.
RW_INLINE uint64_t python_bytes_key(Walk *walk, bool *is_told, uint64_t address, uint64_t size,
                                    uint64_t seed) {
    uint64_t key = rw_python_bytes(walk, address, size, seed), *seen = rw_seen_entry(key);
    if (key && seen && *seen != key && !rw_python_send_all(walk, key, address))
        *is_told = false;
    return key;
}

RW_INLINE uint64_t python_string_key(Walk *walk, bool *is_told, uint64_t string) {
    PythonOffsets *layout = python_layout(walk);
    uint64_t flags = PYTHON_READ(walk, string, string_state) >> (layout->string_kind_bit & 31);
    uint64_t width = flags & 7, size = PYTHON_READ(walk, string, string_length) * width;
    bool is_compact = flags & 8, is_ascii = flags & 16;
    if (!python_state(walk)->failure && width != 1 && width != 2 && width != 4)
        python_state(walk)->failure = ENDING_RUNTIME_LOST;
    uint64_t characters = string + (is_ascii ? layout->string_ascii : layout->string_compact);
    if (!is_compact)
        characters = PYTHON_READ(walk, string, string_compact);
    size = size < PYTHON_NAME_LIMIT ? size : PYTHON_NAME_LIMIT;
    return python_bytes_key(walk, is_told, characters, size, width);
}

// Whether a walk that stopped at the absent page would be finished.
RW_INLINE bool python_can_wait(struct rw_scratch *scratch) {
    return rw_config.pages_in && scratch->absent != scratch->paged_in &&
           rw_resumes_before_user_mode(scratch) && (scratch->may_sleep || rw_can_resume());
}

// Returns a code object's key, and caches it if user space has all its names and its line table.
RW_FUNCTION uint64_t rw_python_read_code(Walk *walk, uint64_t code, uint64_t identity) {
    struct rw_scratch *scratch = walk ? rw_scratch_at(walk->process) : NULL;
    if (!scratch)
        return 0;
    PythonState *state = python_state(walk);
    bool is_told = true;
    // This takes as long as several steps.
    scratch->steps += 4;
    uint64_t name = python_string_key(walk, &is_told, PYTHON_READ(walk, code, code_name));
    uint64_t file = python_string_key(walk, &is_told, PYTHON_READ(walk, code, code_file));
    uint32_t first_line = PYTHON_READ(walk, code, code_first_line);
    uint64_t table = PYTHON_READ(walk, code, code_lines);
    if (state->failure)
        return 0;

    uint64_t size = PYTHON_READ(walk, table, bytes_size);
    // Only the start of a long line table is hashed, so its address goes into the key too.
    uint64_t seed = size > BYTES_AT_ONCE ? rw_mix(table, state->space) << 3 : 0;
    table = python_bytes_key(walk, &is_told, table + python_layout(walk)->bytes_data, size, seed);
    if (state->failure) {
        // Python seldom reads line tables, so the page may be absent. A frame without a line is
        // better than a truncated stack.
        if (python_can_wait(scratch))
            return 0;
        state->failure = is_told = table = 0;
    }
    PythonCode *sent = (void *)scratch->bytes.words;
    *sent = (PythonCode){name, file, table, first_line, python_layout(walk)->minor};
    uint64_t key = rw_mix(rw_mix(rw_mix(name, first_line), file), table + sent->minor);
    if (python_tell(scratch, key, sizeof(*sent)) && is_told)
        *rw_memo(walk, identity) = (Memo){identity, key};
    return key;
}

// The offset of the frame's instruction in its bytecode. It is negative before the first.
RW_INLINE int64_t python_offset(Walk *walk, uint64_t frame, uint64_t code) {
    PythonOffsets *layout = python_layout(walk);
    uint64_t instruction = PYTHON_READ(walk, frame, frame_instruction);
    if (!layout->code_bytecode)
        return 2ll * (int32_t)instruction;
    uint32_t copy = layout->frame_copy ? PYTHON_READ(walk, frame, frame_copy) : 0;
    if (!copy)
        return instruction - code - layout->code_bytecode;
    return instruction - rw_python_word(walk, PYTHON_READ(walk, code, code_copies) + 8 + 8 * copy);
}

RW_INLINE Ending python_keep_frame(Walk *walk, uint64_t frame, uint64_t tag) {
    PythonState *state = python_state(walk);
    uint64_t code = PYTHON_READ(walk, frame, frame_code) & ~PYTHON_REFERENCE_FLAGS;
    int64_t offset = python_offset(walk, frame, code);
    // Without `co_version`, a cached key is valid for this walk only, as the object may be freed.
    // Each interpreter numbers versions from the start, so with subinterpreters they are not
    // unique.
    bool has_version = python_layout(walk)->code_version && !state->has_subinterpreters;
    uint32_t version = has_version ? PYTHON_READ(walk, code, code_version) : 0;
    uint64_t life = version ? (uint64_t)state->space << 32 | version : state->nonce;
    // The generation is included because user space forgets names that are not sent again in each.
    uint64_t identity = rw_mix(rw_mix(rw_mix(0, code), life), rw_state.generation) | FRAME_ITEM;
    const Memo *memo = rw_memo(walk, identity);
    uint64_t key = memo->key == identity ? memo->value : rw_python_read_code(walk, code, identity);
    struct rw_scratch *scratch = rw_scratch_at(walk->process);
    if (state->failure || !scratch)
        return state->failure;

    scratch->bytes.words[0] = key;
    scratch->bytes.words[1] = offset;
    key = rw_mix(key, offset) & RW_ITEM_VALUE_MASK;
    python_tell(scratch, key, 2 * sizeof(uint64_t));
    return rw_keep_value(walk, tag, key);
}
