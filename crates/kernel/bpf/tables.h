// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finds a frame's rule in the tables that user space has published.
#pragma once

#include "shared.h"

// Mapping key -> file. If an entry is evicted, user space publishes it again.
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 16384);
    __type(key, uint64_t);
    __type(value, DirectoryEntry);
} rw_directory SEC(".maps");

// The chunks make one long array of words, so a table may run from one into the next.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(max_entries, CHUNK_LIMIT);
    __type(key, uint32_t);
    __array(
        values, struct {
            __uint(type, BPF_MAP_TYPE_ARRAY);
            __uint(map_flags, BPF_F_MMAPABLE);
            __uint(max_entries, 1);
            __uint(key_size, sizeof(uint32_t));
            __uint(value_size, CHUNK_WORDS * sizeof(uint32_t));
        });
} rw_chunks SEC(".maps");

// Address space -> the position of the first descriptor that claims its generated code.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, CLAIMED_PROCESSES);
    __type(key, uint64_t);
    __type(value, uint32_t);
} rw_claims SEC(".maps");

#define RW_WORDS(type) (sizeof(type) / sizeof(uint32_t))
#define RW_ROW_RULE_BITS (32 - TABLE_PAGE_BITS)
#define RW_HEADER_WORD(table, field) rw_word((table) + offsetof(TableHeader, field) / 4)

RW_FUNCTION uint32_t rw_word(uint32_t position) {
    uint32_t number = position >> CHUNK_BITS, zero = 0;
    void *chunk = bpf_map_lookup_elem(&rw_chunks, &number);
    uint32_t *words = chunk ? bpf_map_lookup_elem(chunk, &zero) : NULL;
    return words ? words[position & (CHUNK_WORDS - 1)] : 0;
}

// Of `count` ascending words, `stride` apart, how many are at most `limit`?
RW_INLINE uint32_t rw_count_up_to(uint32_t first, uint32_t count, uint32_t stride, uint32_t limit) {
    uint32_t below = 0;
    for (int round = 0; round < 20 && count; round++) {
        uint32_t half = count / 2;
        // All ones if the word is at most the limit. Branch-free, so the verifier sees one path.
        int64_t difference = (int64_t)rw_word(first + (below + half) * stride) - limit - 1;
        RW_OPAQUE(difference);
        uint64_t within = difference >> 63;
        RW_OPAQUE(within);
        uint32_t rest = count - half - 1;
        below += (half + 1) & within;
        count = half - ((half - rest) & within);
    }
    return below;
}

// Returns the position of the rule for a file offset, or 0 if the table has none.
RW_FUNCTION uint32_t rw_find_rule(uint32_t table, uint64_t offset) {
    uint32_t page_count = RW_HEADER_WORD(table, page_count);
    uint64_t page = (offset >> TABLE_PAGE_BITS) - RW_HEADER_WORD(table, first_page);
    if (page >= page_count)
        return 0;
    uint32_t index = table + RW_WORDS(TableHeader), rows = index + page_count + 1;
    uint32_t before = rw_word(index + page), in_page = rw_word(index + page + 1) - before;
    before += rw_count_up_to(rows + before, in_page, 1, ((offset + 1) << RW_ROW_RULE_BITS) - 1);
    if (!before)
        return 0;
    uint32_t number = rw_word(rows + before - 1) & ((1u << RW_ROW_RULE_BITS) - 1);
    uint32_t rule = rows + RW_HEADER_WORD(table, row_count) + number * RW_WORDS(Rule);
    return (uint8_t)rw_word(rule) == RULE_UNKNOWN ? 0 : rule;
}

RW_INLINE uint32_t rw_find_derived_rule(uint32_t list, uint64_t offset) {
    uint32_t before = list ? rw_count_up_to(list + 1, rw_word(list), 2, offset) : 0;
    return before ? rw_find_rule(rw_word(list + 2 * before), offset) : 0;
}

#define RW_DESCRIPTOR_WORD(descriptor, field) ((descriptor) + offsetof(Descriptor, field) / 4)

// The position of the descriptor of the mapping's file, or 0.
RW_INLINE uint32_t rw_descriptor_of(const Mapping *mapping) { return rw_word(mapping->rules + 2); }

RW_INLINE uint64_t rw_two_words(uint32_t position) {
    return rw_word(position) | (uint64_t)rw_word(position + 1) << 32;
}

// `place` is a file offset, or an address of generated code.
RW_FUNCTION int rw_is_claimed(uint32_t descriptor, uint64_t place, int has_cfi) {
    if (!has_cfi && rw_word(RW_DESCRIPTOR_WORD(descriptor, claims_without_cfi)))
        return true;
#pragma nounroll
    for (uint32_t index = 0; index < CLAIM_LIMIT; index++) {
        uint32_t claim = RW_DESCRIPTOR_WORD(descriptor, claims) + index * RW_WORDS(Extent);
        uint64_t size = rw_two_words(claim + offsetof(Extent, size) / 4);
        if (!size || place - rw_two_words(claim) < size)
            return size != 0;
    }
    return false;
}

RW_FUNCTION uint32_t rw_claimant_of_generated(uint32_t descriptor, uint64_t address) {
    for (int count = 0; count < CLAIMANT_LIMIT && descriptor; count++) {
        if (rw_is_claimed(descriptor, address, false))
            return descriptor;
        descriptor = rw_word(RW_DESCRIPTOR_WORD(descriptor, next));
    }
    return 0;
}

RW_INLINE uint32_t rw_env_claimant(Walk *walk, uint64_t frame) {
    return frame & FRAME_ANONYMOUS
               ? rw_claimant_of_generated(walk->mapping.rules, frame - FRAME_ANONYMOUS)
               : rw_descriptor_of(&walk->mapping);
}

RW_INLINE Ending rw_env_rule(Walk *walk, Rule *into, uint64_t frame) {
    uint64_t offset = frame & ((1ull << FRAME_OFFSET_BITS) - 1);
    uint32_t rule = rw_find_rule(rw_word(walk->mapping.rules), offset);
    uint32_t descriptor = rw_descriptor_of(&walk->mapping);
    uint8_t claimed = descriptor && rw_is_claimed(descriptor, offset, rule) ? RULE_IS_CLAIMED : 0;
    if (!rule)
        rule = rw_find_derived_rule(rw_word(walk->mapping.rules + 1), offset);
    if (!rule) {
        *into = (Rule){.kind = RULE_UNKNOWN, .flags = claimed};
        return claimed ? ENDING_STEPPED : ENDING_UNKNOWN_CODE;
    }
    for (uint32_t word = 0; word < RW_WORDS(Rule); word++)
        ((uint32_t *)into)[word] = rw_word(rule + word);
    into->flags |= claimed;
    return ENDING_STEPPED;
}
