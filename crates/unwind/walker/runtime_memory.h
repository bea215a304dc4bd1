// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Defines the functions of runtime.h that read a runtime's memory, and tell it to user space.
#pragma once

#include "look_ahead.h"
#include "runtime.h"
#include "runtime_environment.h"

RW_INLINE Ending rw_fill_line(Walk *walk, uint64_t address) {
    RuntimeRoom *room = &walk->room;
    uint64_t line = address / LINE_SIZE % LINE_COUNT, start = address & -(uint64_t)LINE_SIZE;
    room->lines_read &= ~(1ull << line);
    RW_TRY(rw_env_read_heap(walk, room->lines + line * LINE_SIZE, LINE_SIZE, start));
    room->line_starts[line] = start;
    room->lines_read |= 1ull << line;
    if (rw_unlikely(walk->is_capturing))
        rw_env_capture_line(walk, start);
    return ENDING_STEPPED;
}

RW_FUNCTION Ending rw_read_line(Walk *walk, uint64_t address) {
    return walk ? rw_fill_line(walk, address) : ENDING_PAGE_ABSENT;
}

// As rw_peek, with no call. That leaves the steps one more of BPF's few nested calls.
RW_INLINE Ending rw_peek_in_place(Walk *walk, uint64_t *into, uint64_t address) {
    if (rw_unlikely(address % LINE_SIZE > LINE_SIZE - 8)) {
        if (walk->is_capturing) {
            rw_env_capture_line(walk, address);
            rw_env_capture_line(walk, address + 8);
        }
        return rw_env_read_heap(walk, into, sizeof(*into), address);
    }
    if (!rw_has_line(&walk->room, address))
        RW_TRY(rw_fill_line(walk, address));
    *into = rw_word_in_line(&walk->room, address);
    return ENDING_STEPPED;
}

RW_FUNCTION Ending rw_read_across_lines(Walk *walk, uint64_t *into, uint64_t address) {
    return walk && into ? rw_peek_in_place(walk, into, address) : ENDING_PAGE_ABSENT;
}

RW_FUNCTION uint64_t rw_word_at(Walk *walk, uint64_t address) {
    uint64_t word = 0;
    if (!walk || walk->room.failure)
        return 0;
    walk->room.failure = rw_peek_in_place(walk, &word, address);
    return walk->room.failure ? 0 : word;
}

RW_FUNCTION uint64_t rw_guess(Walk *walk, uint64_t base, uint64_t offset) {
    uint64_t word = 0;
    return !walk || !base || rw_peek_in_place(walk, &word, base + offset) ? 0 : word;
}

RW_FUNCTION uint64_t rw_stack_word(Walk *walk, uint64_t address) {
    uint64_t word = 0;
    if (!walk || walk->room.failure)
        return 0;
    walk->room.failure = rw_read_ahead(walk, &word, address);
    return word;
}

RW_FUNCTION uint64_t rw_text_length(Walk *walk, uint64_t address) {
    const uint64_t ones = 0x0101010101010101;
    // Whole words never cross into another page. The bytes before the string must not count as
    // zeros.
    uint64_t start = address & -8ull, before = (1ull << 8 * (address & 7)) - 1;
#pragma GCC unroll 1
    for (uint64_t offset = 0; offset < 512; offset += 8, before = 0) {
        uint64_t word = rw_word_at(walk, start + offset) | before;
        uint64_t zeros = (word - ones) & ~word & ones << 7;
        // The bits below the first zero byte's, summed by a multiplication.
        if (zeros)
            return start + offset - address + (((((zeros & -zeros) >> 7) - 1) & ones) * ones >> 56);
    }
    return 512;
}

RW_FUNCTION uint64_t rw_register_or_zero(Walk *walk, uint64_t number) {
    uint64_t value = 0;
    return !walk || rw_register(walk, &value, number) ? 0 : value;
}

// After a failed read that may span two pages, finds which of them is absent.
RW_INLINE void rw_find_absent(Walk *walk, uint64_t address) {
    uint64_t first = address & -8ull;
    if (!rw_env_read(walk, walk->room.bytes, sizeof(uint64_t), first))
        walk->absent = (address | (BLOCK_SIZE - 1)) + 1;
}

// Copies as much as room.bytes holds, with zeros to the end of its last word.
RW_FUNCTION Ending rw_copy_bytes(Walk *walk, uint64_t address, uint64_t size) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    walk->room.bytes[size / 8 % WORDS_AT_ONCE] = 0;
    RW_OPAQUE(size);
    if (size > BYTES_AT_ONCE)
        size = BYTES_AT_ONCE;
    Ending ending = rw_env_read(walk, walk->room.bytes, size, address);
    if (ending) {
        rw_find_absent(walk, address);
        return ending;
    }
    if (rw_likely(!walk->is_capturing))
        return ENDING_STEPPED;
    uint64_t line = address & -(uint64_t)LINE_SIZE, end = address + size;
    for (int count = 0; count <= BYTES_AT_ONCE / LINE_SIZE && line < end; count++) {
        rw_env_capture_line(walk, line);
        line += LINE_SIZE;
    }
    return ENDING_STEPPED;
}

RW_FUNCTION uint64_t rw_bytes_key(Walk *walk, uint64_t address, uint64_t size, uint64_t seed) {
    if (!walk || walk->room.failure || (walk->room.failure = rw_copy_bytes(walk, address, size)))
        return 0;
    uint64_t key = rw_mix(rw_mix(1, seed), size);
    for (uint64_t index = 0; index < WORDS_AT_ONCE && 8 * index < size; index++)
        key = rw_mix(key, walk->room.bytes[index]);
    return (key & ~7ull) | (seed & 7);
}

RW_FUNCTION int rw_tell_part(Walk *walk, uint64_t key, uint64_t offset, uint64_t size) {
    RW_OPAQUE(size);
    if (size > BYTES_AT_ONCE)
        size = BYTES_AT_ONCE;
    return walk && rw_env_tell(walk, key, offset, size);
}

RW_FUNCTION int rw_tell(Walk *walk, uint64_t key, uint64_t size) {
    if (!walk || walk->room.failure)
        return false;
    if (rw_likely(rw_env_is_told(walk, key)))
        return true;
    if (!rw_tell_part(walk, key, 0, size))
        return false;
    rw_env_set_told(walk, key);
    return true;
}

RW_FUNCTION int rw_is_told(Walk *walk, uint64_t key) {
    return walk && !walk->is_capturing && rw_env_is_told(walk, key);
}

RW_FUNCTION int rw_ask(Walk *walk, uint64_t key, uint64_t size) {
    if (!walk || walk->room.failure)
        return false;
    if (rw_likely(rw_env_is_told(walk, key)))
        return true;
    RW_OPAQUE(size);
    if (size > BYTES_AT_ONCE || !rw_env_ask(walk, key, size))
        return false;
    rw_env_set_told(walk, key);
    return true;
}

RW_FUNCTION int rw_tell_memory(Walk *walk, uint64_t key, uint64_t address, uint64_t size) {
    if (!walk || walk->room.failure)
        return false;
    if (rw_likely(rw_env_is_told(walk, key)))
        return true;
    // Read through memory, so that the verifier does not explore each possible size separately.
    volatile uint64_t *whole_size = &walk->room.whole_size;
    *whole_size = size;
    for (uint64_t offset = 0; offset < BYTES_LIMIT; offset += BYTES_AT_ONCE) {
        uint64_t left = *whole_size - offset;
        if ((walk->room.failure = rw_copy_bytes(walk, address + offset, left)) ||
            !rw_tell_part(walk, key, offset, left))
            return false;
        if (left <= BYTES_AT_ONCE)
            break;
    }
    rw_env_set_told(walk, key);
    return true;
}

// Returns a string's key, or 0 if its page is absent.
RW_FUNCTION uint64_t rw_text_key(Walk *walk, uint64_t address, uint64_t limit) {
    if (!walk)
        return 0;
    uint64_t *words = walk->room.bytes, size = limit < TEXT_SIZE ? limit + 1 : TEXT_SIZE, key = 0;
    __builtin_memset(words, 0, TEXT_SIZE);
    RW_OPAQUE(size);
    if (size > TEXT_SIZE || rw_env_read_text(walk, size, address)) {
        rw_find_absent(walk, address);
        return 0;
    }
    if (rw_unlikely(walk->is_capturing)) {
        rw_env_capture_line(walk, address);
        rw_env_capture_line(walk, address + LINE_SIZE);
    }
    for (uint32_t index = 0; index < TEXT_SIZE / sizeof(*words) && words[index]; index++)
        key = rw_mix(key, words[index]);
    key = (key & RW_ITEM_VALUE_MASK) | 1;
    if (!rw_env_is_told(walk, key) && rw_env_tell(walk, key, 0, TEXT_SIZE))
        rw_env_set_told(walk, key);
    return key;
}
