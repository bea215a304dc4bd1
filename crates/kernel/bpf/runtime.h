// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a runtime's step may do: read memory, keep frames and labels, and hand the walk on.
//
// A step that fails is undone, so that it can be parked and retried. Handing the walk back
// (rw_decline, rw_go_on) cannot be undone, so it must come last.
#pragma once

#include "keys.h"

RW_FUNCTION Ending rw_read_line(Walk *walk, uint64_t address) {
    if (!walk)
        return ENDING_PAGE_ABSENT;
    RuntimeRoom *room = &walk->room;
    uint64_t line = address / LINE_SIZE % LINE_COUNT, start = address & -(uint64_t)LINE_SIZE;
    room->lines_read &= ~(1ull << line);
    RW_TRY(rw_env_read(walk, room->lines + line * LINE_SIZE, LINE_SIZE, start));
    room->line_starts[line] = start;
    room->lines_read |= 1ull << line;
    return ENDING_STEPPED;
}

// Reads a word through a small cache. It is for scattered reads, such as a structure's fields.
RW_INLINE Ending rw_peek(Walk *walk, uint64_t *into, uint64_t address) {
    RuntimeRoom *room = &walk->room;
    uint64_t line = address / LINE_SIZE % LINE_COUNT, offset = address % LINES_SIZE;
    RW_OPAQUE(offset);
    if (rw_unlikely(address % LINE_SIZE > LINE_SIZE - 8 || offset > LINES_SIZE - 8))
        return rw_env_read(walk, into, sizeof(*into), address);
    if (!(room->lines_read >> line & 1) || address - room->line_starts[line] >= LINE_SIZE)
        RW_TRY(rw_read_line(walk, address));
    typedef uint64_t __attribute__((may_alias)) word;
    *into = *(word *)(room->lines + offset);
    return ENDING_STEPPED;
}

// Converts an address to a frame, without subtracting one as for a return address. Fails with
// ENDING_OUTSIDE_CODE if it is not in code.
RW_INLINE Ending rw_place(Walk *walk, uint64_t *into, uint64_t address) {
    if (rw_unlikely(address - walk->mapping.start >= walk->mapping.size)) {
        walk->cursor.runtime.wanted = address;
        RW_TRY(rw_change_mapping(walk, address));
    }
    *into = address + walk->mapping.frame_bias;
    return ENDING_STEPPED;
}

// The frame's entry in a direct-mapped cache that outlives the walk. The caller checks its key.
RW_INLINE Memo *rw_memo(Walk *walk, uint64_t frame) {
    return &walk->room.memos[frame * 0x9e3779b97f4a7c15 >> (64 - MEMO_BITS)];
}

#define RW_ITEM_VALUE_MASK ((1ull << ITEM_VALUE_BITS) - 1)

RW_INLINE Ending rw_keep_item(Walk *walk, uint64_t sort, uint64_t tag, uint64_t value) {
    uint64_t runtime = (uint64_t)walk->cursor.runtime.number << ITEM_RUNTIME_SHIFT;
    return rw_keep(walk, FRAME_ITEM | runtime | sort | (tag & 15) << ITEM_VALUE_BITS |
                             (value & RW_ITEM_VALUE_MASK));
}

// Returns a string's key, or 0 if its page is absent. The bytes are sent when first seen.
RW_FUNCTION uint64_t rw_text_key(Walk *walk, uint64_t address, uint64_t limit) {
    struct rw_scratch *scratch = walk ? rw_scratch_at(walk->process) : NULL;
    if (!scratch)
        return 0;
    uint64_t *words = scratch->text.words, size = limit < TEXT_SIZE ? limit + 1 : TEXT_SIZE;
    __builtin_memset(words, 0, TEXT_SIZE);
    RW_OPAQUE(size);
    if (size > TEXT_SIZE || bpf_probe_read_user_str(words, size, (void *)address) < 0) {
        bool starts_absent = bpf_probe_read_user(words, 1, (void *)address);
        scratch->absent = starts_absent ? address & -8ull : (address | (BLOCK_SIZE - 1)) + 1;
        return 0;
    }
    uint64_t key = 0;
    for (uint32_t index = 0; index < TEXT_SIZE / sizeof(*words) && words[index]; index++)
        key = rw_mix(key, words[index]);
    key = (key & RW_ITEM_VALUE_MASK) | 1;
    uint64_t *seen = rw_seen_entry(key);
    scratch->text.record = (MemoryRecord){.kind = RECORD_TEXT, .key = key};
    if (seen && *seen != key && rw_send(&scratch->text, sizeof(scratch->text), false))
        *seen = key;
    return key;
}

RW_INLINE Ending rw_keep_text_item(Walk *walk, uint64_t sort, uint64_t tag, uint64_t address,
                                   uint64_t limit) {
    uint64_t key = rw_text_key(walk, address, limit);
    return key ? rw_keep_item(walk, sort | ITEM_TEXT, tag, key) : ENDING_PAGE_ABSENT;
}

// Frames and labels that the runtime's Rust module symbolizes. A text ends at a zero or `limit`.
#define rw_keep_value(walk, tag, value) rw_keep_item(walk, 0, tag, value)
#define rw_label_value(walk, tag, value) rw_keep_item(walk, ITEM_LABEL, tag, value)
#define rw_keep_text(walk, tag, address, limit) rw_keep_text_item(walk, 0, tag, address, limit)
#define rw_label_text(walk, tag, address, limit)                                                   \
    rw_keep_text_item(walk, ITEM_LABEL, tag, address, limit)

// Leaves the claimed frame to its native rule.
RW_INLINE Ending rw_decline(Walk *walk) {
    walk->cursor.flags = (walk->cursor.flags & CURSOR_AT_INSTRUCTION) | CURSOR_DECLINED;
    return ENDING_STEPPED;
}

// Continues at another frame. Its other registers are unknown until rw_give_* sets them.
RW_INLINE Ending rw_go_on(Walk *walk, uint64_t pc, uint64_t sp, uint32_t flags) {
    rw_move_to(&walk->cursor, pc, sp, flags);
    walk->cursor.known = RW_SP_AND_PC;
    walk->cursor.in_memory = 0;
    return ENDING_STEPPED;
}

RW_INLINE void rw_give_register(Walk *walk, uint64_t number, uint64_t value) {
    walk->cursor.registers[number & 15] = value;
    walk->cursor.known |= 1u << (number & 15);
    walk->cursor.in_memory &= ~(1u << (number & 15));
}

RW_INLINE void rw_give_saved(Walk *walk, uint64_t number, uint64_t address) {
    rw_give_register(walk, number, address);
    walk->cursor.in_memory |= 1u << (number & 15);
}
