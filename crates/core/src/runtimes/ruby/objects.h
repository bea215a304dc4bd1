// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Reads Ruby's strings, arrays, symbols and tables of lines.
#pragma once

#include "abi.h"
#include "sources.h"

// In an object's flags: its type, whether its contents lie inside or outside it, and how many.
enum { RUBY_CLASS = 2, RUBY_MODULE = 3, RUBY_STRING = 5, RUBY_ARRAY = 7, RUBY_MEMO = 0x1a };
enum { RUBY_TYPES = 0x1f, RUBY_STRING_IS_OUTSIDE = 0x2000, RUBY_ARRAY_IS_INSIDE = 0x2000 };
// rb_iseq_constant_body, from vm_core.h. Its insns_info has entries, positions, a size and an
// index.
enum { RUBY_BODY = 16, RUBY_CODE_SIZE = 4, RUBY_CODE = 8, RUBY_PATH = 64, RUBY_LABEL = 80 };
enum { RUBY_ENTRY_COUNT = 16, RUBY_INDEX = 24, RUBY_ENTRY_SIZE = 12 };
// The index has ranks for this many positions at once, and then blocks: see succ_index_lookup().
enum { RUBY_IMMEDIATE = 54, RUBY_BLOCKS = 48, RUBY_BLOCK_SIZE = 80 };
#define RUBY_IDS_IN_PART 512
// The flags of a string whose bytes Ruby does not own: STR_NOFREE.
#define RUBY_LITERAL (1 << 30 | RUBY_STRING_IS_OUTSIDE)

typedef struct {
    // A frame's strings, each of which may be 0.
    uint64_t owner, name, file;
    Source source;
    Ahead ahead;
} RubyStep;

#define ruby_step(walk) rw_variables_as(RubyStep, walk)
#define ruby_layout(walk) rw_constants_as(RubyLayout, walk)

// An object's flags, or 0 for a value that is no object.
RW_INLINE uint64_t ruby_flags(Walk *walk, uint64_t value) {
    return value & 7 || value < BLOCK_SIZE ? 0 : rw_word_at(walk, value);
}

RW_INLINE bool ruby_is(Walk *walk, uint64_t value, uint32_t type) {
    return (ruby_flags(walk, value) & RUBY_TYPES) == type;
}

RW_FUNCTION uint64_t rw_ruby_element(Walk *walk, uint64_t array, uint64_t index) {
    uint64_t flags = walk ? ruby_flags(walk, array) : 0;
    if ((flags & RUBY_TYPES) != RUBY_ARRAY)
        return 0;
    if (flags & RUBY_ARRAY_IS_INSIDE)
        return index < (flags >> 15 & 0x7f) ? rw_word_at(walk, array + 16 + 8 * index) : 0;
    return index < rw_word_at(walk, array + 16)
               ? rw_word_at(walk, rw_word_at(walk, array + 32) + 8 * index)
               : 0;
}

// The string of an ID: see get_id_serial_entry().
RW_INLINE uint64_t ruby_name_of(Walk *walk, uint64_t id) {
    const RubyLayout *layout = ruby_layout(walk);
    uint64_t serial = id > layout->last_operator ? id >> 4 : id;
    uint64_t ids = rw_word_at(walk, walk->cursor.runtime.load_bias + layout->ids);
    return rw_ruby_element(walk, rw_ruby_element(walk, ids, serial / RUBY_IDS_IN_PART),
                           serial % RUBY_IDS_IN_PART * 2);
}

// Gives where a string's bytes are, and returns how many.
RW_INLINE uint64_t ruby_bytes(Walk *walk, uint64_t *address, uint64_t string) {
    uint64_t flags = ruby_flags(walk, string);
    if ((flags & RUBY_TYPES) != RUBY_STRING) {
        rw_fail(walk, ENDING_RUNTIME_LOST);
        return 0;
    }
    bool is_packed = ruby_layout(walk)->packs_lengths && !(flags & RUBY_STRING_IS_OUTSIDE);
    *address = flags & RUBY_STRING_IS_OUTSIDE ? rw_word_at(walk, string + 24)
                                              : string + (is_packed ? 16 : 24);
    return is_packed ? flags >> 14 & 31 : rw_word_at(walk, string + 16);
}

// Tells a string from another in its slot, or at a name's place after compaction. A literal of the
// interpreter's is known by its address, since its page is absent from a forked child.
RW_FUNCTION uint64_t rw_ruby_fingerprint(Walk *walk, uint64_t string) {
    uint64_t address = 0;
    if (!walk || !string)
        return 0;
    uint64_t size = ruby_bytes(walk, &address, string);
    if ((ruby_flags(walk, string) & RUBY_LITERAL) == RUBY_LITERAL)
        return rw_mix(address, size);
    return rw_mix(string, rw_guess_hash(walk, address, size));
}

RW_FUNCTION uint64_t rw_ruby_tell_string(Walk *walk, uint64_t string) {
    uint64_t address = 0;
    if (!walk || !string)
        return 0;
    uint64_t size = ruby_bytes(walk, &address, string);
    return rw_tell_name(walk, &ruby_step(walk)->source, address, size);
}

RW_INLINE uint64_t ruby_count_bits(uint64_t bits) {
    bits -= bits >> 1 & 0x5555555555555555;
    bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
    return ((bits + (bits >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
}

// The line of the instruction before `pc`, or 0. YJIT sets a frame's pc only before it calls.
RW_FUNCTION uint32_t rw_ruby_line(Walk *walk, uint64_t body, uint64_t pc) {
    if (!walk)
        return 0;
    uint64_t info = body + ruby_layout(walk)->instructions, rank = 1;
    uint64_t position = (pc - rw_word_at(walk, body + RUBY_CODE)) / 8;
    uint32_t count = rw_word_at(walk, info + RUBY_ENTRY_COUNT);
    if (position > (uint32_t)rw_word_at(walk, body + RUBY_CODE_SIZE))
        return 0;
    position -= position != 0;
    uint64_t index = rw_word_at(walk, info + RUBY_INDEX);
    if (count > 1 && position < RUBY_IMMEDIATE) {
        rank = rw_guess(walk, index, position / 9 * 8) >> position % 9 * 7 & 0x7f;
    } else if (count > 1) {
        position -= RUBY_IMMEDIATE;
        uint64_t block = index + RUBY_BLOCKS + position / 512 * RUBY_BLOCK_SIZE,
                 word = position % 512 / 64;
        rank = (uint32_t)rw_guess(walk, block, 0);
        rank += word ? rw_guess(walk, block, 8) >> (word - 1) * 9 & 0x1ff : 0;
        rank += ruby_count_bits(rw_guess(walk, block, 16 + 8 * word) << (63 - position % 64));
    }
    return rank - 1 < count ? rw_guess(walk, rw_word_at(walk, info), (rank - 1) * RUBY_ENTRY_SIZE)
                            : 0;
}
