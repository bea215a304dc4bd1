// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Defines rw_decode of instructions.h, by the encoding index in chapter C4 of Arm's manual.
#pragma once

#include "instructions.h"

#define RW_FIELD(word, low, bits) ((word) >> (low) & ((1u << (bits)) - 1))
#define RW_SIGNED_FIELD(word, low, bits)                                                           \
    ((int32_t)((word) << (32 - (low) - (bits))) >> (32 - (bits)))

// A load or store of the link register, `at` bytes from the stack pointer.
RW_INLINE uint64_t rw_link_access(uint32_t word, int32_t at, int32_t moved, bool with_fp) {
    uint32_t kind = RW_FIELD(word, 22, 1) ? RW_LOADS_LINK : RW_SAVES_LINK;
    return RW_DECODED(kind, moved) | (uint32_t)at << 9 | with_fp << 8;
}

// A pair of registers, at the stack pointer.
RW_INLINE uint64_t rw_decode_pair(uint32_t word) {
    uint32_t width = word >> 30, is_vector = RW_FIELD(word, 26, 1), mode = RW_FIELD(word, 23, 2);
    int32_t offset = RW_SIGNED_FIELD(word, 15, 7) * (4 << (is_vector ? width : width >> 1));
    int32_t moved = mode & 1 ? offset : 0, at = mode == 1 ? 0 : offset;
    uint32_t first = RW_FIELD(word, 0, 5), second = RW_FIELD(word, 10, 5);
    if (is_vector || width != 2 || (first != REGISTER_LINK && second != REGISTER_LINK))
        return RW_DECODED(RW_PASSES, moved);
    return rw_link_access(word, at + (first == REGISTER_LINK ? 0 : 8), moved, first == REGISTER_FP);
}

// One register, at the stack pointer.
RW_INLINE uint64_t rw_decode_single(uint32_t word) {
    uint32_t mode = RW_FIELD(word, 10, 2);
    int32_t at = RW_SIGNED_FIELD(word, 12, 9), moved = 0;
    if (RW_FIELD(word, 24, 1))
        at = 8 * RW_FIELD(word, 10, 12);
    else if (RW_FIELD(word, 21, 1))
        return RW_PASSES;
    else if (mode & 1)
        moved = at, at = mode == 1 ? 0 : at;
    bool is_link = (word & 0xfe80001f) == (0xf8000000 | REGISTER_LINK);
    return is_link ? rw_link_access(word, at, moved, false) : RW_DECODED(RW_PASSES, moved);
}

// add or sub, of a constant.
RW_INLINE uint64_t rw_decode_sum(uint32_t word) {
    uint32_t to = RW_FIELD(word, 0, 5), from = RW_FIELD(word, 5, 5);
    int32_t amount = RW_FIELD(word, 10, 12) << 12 * RW_FIELD(word, 22, 1);
    amount = RW_FIELD(word, 30, 1) ? -amount : amount;
    if (to != REGISTER_SP)
        return to == REGISTER_FP && from == REGISTER_SP ? RW_DECODED(RW_SETS_FRAME, amount)
                                                        : RW_PASSES;
    if (from == REGISTER_FP)
        return RW_DECODED(RW_LEAVES_FRAME, amount);
    return from == REGISTER_SP ? RW_DECODED(RW_PASSES, amount) : RW_UNTOLD;
}

RW_FUNCTION uint64_t rw_decode(uint64_t code) {
    uint32_t word = code;
    if (rw_is_call(word))
        return RW_CALLS;
    if (word >> 26 == 5)
        return RW_DECODED(RW_JUMPS, rw_branch_distance(word));
    // `ret` may name another register than the link register. `retaa` and `retab` do not.
    if ((word & 0xfffff000) == 0xd65f0000)
        return word == 0xd65f03c0 || word & 0x800 ? RW_RETURNS : RW_UNTOLD;
    if ((word & 0xfefff000) == 0xd61f0000)
        return RW_DECODED(RW_JUMPS_INDIRECTLY, RW_FIELD(word, 5, 5));
    if ((word & 0xbf800000) == 0x91000000)
        return rw_decode_sum(word);
    if ((word & 0x3a0003e0) == 0x280003e0)
        return rw_decode_pair(word);
    if ((word & 0x3a0003e0) == 0x380003e0)
        return rw_decode_single(word);
    // udf, brk and hlt, and then what else sets the stack pointer: sums of registers, `and`, addvl.
    bool is_untold = word < 0x10000 || word >> 21 == 0x6a1 || word >> 21 == 0x6a2 ||
                     (word & 0xbfe0001f) == 0x8b20001f || (word & 0xff80001f) == 0x9200001f ||
                     (word & 0xffa0f01f) == 0x0420501f;
    return is_untold ? RW_UNTOLD : RW_PASSES;
}
