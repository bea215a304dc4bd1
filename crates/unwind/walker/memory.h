// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Reads of the target's stack and saved registers.
#pragma once

#include "environment.h"

// A frame's saved registers lie within this many bytes below its return address.
#define RW_WINDOW_LEAD 56

// The window is the walk's copy of part of the stack. A read costs about the same whatever its
// size, so this copies many frames at once. It stops at the end of the page, because the whole read
// fails if any of its pages is absent.
RW_FUNCTION Ending rw_move_window(Walk *walk, uint64_t address) {
    if (!walk)
        return ENDING_PAGE_ABSENT;
    uint64_t in_page = address & (BLOCK_SIZE - 1);
    uint64_t lead = in_page < RW_WINDOW_LEAD ? in_page : RW_WINDOW_LEAD;
    uint64_t size = BLOCK_SIZE - in_page;
    size = lead + (size < 8 ? 8 : size);
    RW_OPAQUE(size);
    if (size > WINDOW_SIZE)
        size = WINDOW_SIZE;

    Ending ending = rw_env_read(walk, walk->window, size, address - lead);
    walk->window_start = address - lead;
    walk->window_reach = ending ? 0 : size - 7;
    return ending;
}

RW_INLINE bool rw_read_window(Walk *walk, uint64_t *into, uint64_t address) {
    uint64_t offset = address - walk->window_start;
    if (rw_unlikely(offset >= walk->window_reach))
        return false;
    RW_OPAQUE(offset);
    if (rw_unlikely(offset > WINDOW_SIZE - 8))
        return false;
    typedef uint64_t __attribute__((may_alias)) word;
#ifdef __bpf__
    *into = *(word *)(walk->window + offset);
#else
    __builtin_memcpy(into, walk->window + offset, sizeof(word));
#endif
    return true;
}

// Reads a stack word. If it is outside the window, the window moves there for the reads to come.
RW_INLINE Ending rw_read_ahead(Walk *walk, uint64_t *into, uint64_t address) {
    if (rw_likely(rw_read_window(walk, into, address)))
        return ENDING_STEPPED;
    Ending ending = rw_move_window(walk, address);
    if (ending)
        return ending;
    return rw_read_window(walk, into, address) ? ENDING_STEPPED : ENDING_PAGE_ABSENT;
}

// Reads a word that may lie anywhere, and leaves the window where it is.
RW_INLINE Ending rw_read_word(Walk *walk, uint64_t *into, uint64_t address) {
    if (rw_read_window(walk, into, address))
        return ENDING_STEPPED;
    uint64_t word = 0;
    Ending ending = rw_env_read(walk, &word, sizeof(word), address);
    *into = word;
    return ending;
}

// Gives a register's value in the frame at the cursor.
RW_INLINE Ending rw_register(Walk *walk, uint64_t *into, uint64_t number) {
    RW_OPAQUE(number);
    if (number >= REGISTER_COUNT || !(walk->cursor.known >> number & 1))
        return ENDING_LOST_REGISTER;
    *into = walk->cursor.registers[number];
    return walk->cursor.in_memory >> number & 1 ? rw_read_word(walk, into, *into) : ENDING_STEPPED;
}
