// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What generated code is about to do to its frame. It has no unwind rules, so that is how a walk
// tells a prologue or an epilogue from a function's body.
#pragma once

#include "common.h"

// What an instruction does, with an amount where there is one.
enum {
    // It is not known here, or it sets the stack pointer to something that is not.
    RW_UNTOLD,
    // It goes on to the next, or may. It moves the stack pointer by the amount, which may be 0.
    RW_PASSES,
    RW_CALLS,
    // It jumps by the amount.
    RW_JUMPS,
    // It jumps through the register that the amount names.
    RW_JUMPS_INDIRECTLY,
    RW_RETURNS,
    // It stores the link register on the stack, or loads it from there, and moves the stack pointer
    // by the amount. RW_LINK_AT says where, from the stack pointer before it.
    RW_SAVES_LINK,
    RW_LOADS_LINK,
    // It sets the frame pointer to the stack pointer plus the amount.
    RW_SETS_FRAME,
    // It sets the stack pointer to the frame pointer plus the amount.
    RW_LEAVES_FRAME,
};

#define RW_DECODED(kind, amount) ((uint64_t)(int64_t)(amount) << 32 | (kind))
#define RW_KIND(decoded) ((uint8_t)(decoded))
#define RW_AMOUNT(decoded) ((int64_t)(decoded) >> 32)
#define RW_LINK_AT(decoded) ((int64_t)(int32_t)(decoded) >> 9)
// Whether the frame pointer is stored or loaded too, just below the link register.
#define RW_WITH_FP(decoded) ((decoded) >> 8 & 1)

// bl, blr, and the forms of blr that authenticate.
RW_INLINE bool rw_is_call(uint32_t word) {
    return word >> 26 == 0x25 || (word & 0xfefff000) == 0xd63f0000;
}

// Where a `b` or a `bl` leads, from its own address.
RW_INLINE int64_t rw_branch_distance(uint32_t word) { return (int32_t)(word << 6) >> 4; }

// Decodes the instruction in the low half of these bytes into a kind and an amount.
uint64_t rw_decode(uint64_t code);

// Whether eight bytes of code end with a call instruction.
int rw_ends_with_call(uint64_t code);

// Whether they end with a call through a register.
RW_INLINE bool rw_ends_with_indirect_call(uint64_t code) {
    return rw_is_call(code >> 32) && code >> 58 != 0x25;
}

// Where running on from an instruction leads, with no conditional branch taken.
typedef struct Ahead {
    // The instruction at which the search stopped, and its address. RW_JUMPS leaves the range, and
    // RW_UNTOLD is also the end of the search's budget.
    uint64_t decoded, pc;
    // How far the stack pointer has risen before that instruction, and at most on the way there.
    int32_t rise, highest;
    uint32_t has_called;
} Ahead;

// Follows the code from `into->pc` within a range, up to an instruction that returns, jumps out of
// sight, or makes or ends a frame.
int rw_look_ahead(Walk *walk, Ahead *into, uint64_t start, uint64_t size);
