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
    // The same, by pushing or popping anything but the frame pointer.
    RW_PUSHES_OR_POPS,
    // It goes on to the next, and writes the frame pointer as any other register.
    RW_CHANGES_FP,
    RW_CALLS,
    // It jumps by the amount.
    RW_JUMPS,
    // It jumps through a register or memory. The amount is its ModRM byte.
    RW_JUMPS_INDIRECTLY,
    RW_RETURNS,
    RW_PUSHES_FP,
    RW_POPS_FP,
    // It stores the frame pointer at the stack pointer plus the amount.
    RW_SAVES_FP,
    // It copies the stack pointer to the frame pointer.
    RW_SETS_FRAME,
    // It adds the amount to the frame pointer.
    RW_RAISES_FRAME,
    // It copies the frame pointer to the stack pointer.
    RW_LEAVES_FRAME,
};

#define RW_DECODED(kind, length, amount)                                                           \
    ((uint64_t)(int64_t)(amount) << 32 | (length) << 8 | (kind))
#define RW_KIND(decoded) ((uint8_t)(decoded))
#define RW_LENGTH(decoded) ((uint8_t)((decoded) >> 8))
#define RW_AMOUNT(decoded) ((int64_t)(decoded) >> 32)

// Decodes the instruction at the start of these eight bytes into a kind, a length and an amount.
uint64_t rw_decode(uint64_t code);

// Whether eight bytes of code end with a call instruction.
int rw_ends_with_call(uint64_t code);

// Whether they end with a call through a register or memory.
RW_INLINE bool rw_ends_with_indirect_call(uint64_t code) {
    return rw_ends_with_call(code) && (code >> 24 & 0xff) != 0xe8;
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
