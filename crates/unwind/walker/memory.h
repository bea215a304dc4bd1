// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Reads of the target's stack and saved registers.
#pragma once

#include "common.h"
#include "machine_registers.h"

#define RW_SP_AND_PC (RW_BIT(REGISTER_SP) | RW_BIT(REGISTER_PC))
// The flag for a step that took the stack pointer to lie just above a saved frame pointer and
// return address.
#define RW_ABOVE_RECORD (RW_RECORD_FLOATS ? CURSOR_SP_IS_LOW : 0)

RW_INLINE bool rw_is_in(const Mapping *mapping, uint64_t address) {
    return address - mapping->start < mapping->size;
}

RW_INLINE bool rw_is_unlisted(const Mapping *mapping) {
    return mapping->rules & MAPPING_IS_UNLISTED;
}

RW_INLINE void rw_move_to(Cursor *cursor, uint64_t pc, uint64_t sp, uint32_t flags) {
    cursor->registers[REGISTER_PC] = pc;
    cursor->registers[REGISTER_SP] = sp;
    cursor->flags = flags;
}

Ending rw_move_window(Walk *walk, uint64_t address);

RW_INLINE bool rw_read_window(Walk *walk, uint64_t *into, uint64_t address) {
    uint64_t offset = address - walk->window_start;
    if (rw_unlikely(offset >= walk->window_reach))
        return false;
    RW_OPAQUE(offset);
    if (rw_unlikely(offset > WINDOW_SIZE - 8))
        return false;
    *into = rw_load(walk->window + offset);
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
