// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Defines rw_look_ahead of instructions.h.
#pragma once

#include "runtime.h"

#define RW_LOOK_AHEAD 32

// Follows one instruction. Returns whether the search goes on.
RW_FUNCTION int rw_follow_instruction(Walk *walk, Ahead *ahead, uint64_t start, uint64_t size) {
    uint64_t code = 0;
    if (!walk || !ahead)
        return false;
    ahead->decoded = rw_peek(walk, &code, ahead->pc) ? RW_UNTOLD : rw_decode(code);
    uint64_t next = ahead->pc + RW_LENGTH(ahead->decoded);
    switch (RW_KIND(ahead->decoded)) {
    case RW_JUMPS:
        next += RW_AMOUNT(ahead->decoded);
        if (next - start >= size)
            return false;
        break;
    case RW_CALLS:
        ahead->has_called = true;
        break;
    case RW_PASSES:
    case RW_PUSHES_OR_POPS:
    case RW_CHANGES_FP:
    case RW_RAISES_FRAME:
    case RW_SAVES_FP:
        break;
    default:
        return false;
    }
    // An epilogue's rise does not count, and only the instruction after it shows that it was one.
    if (ahead->rise > ahead->highest)
        ahead->highest = ahead->rise;
    if (RW_KIND(ahead->decoded) <= RW_PUSHES_OR_POPS)
        ahead->rise += RW_AMOUNT(ahead->decoded);
    ahead->pc = next;
    ahead->decoded = RW_UNTOLD;
    return next - start < size;
}

RW_FUNCTION int rw_look_ahead(Walk *walk, Ahead *into, uint64_t start, uint64_t size) {
    if (!walk || !into)
        return 0;
    *into = (Ahead){.pc = into->pc};
#pragma GCC unroll 1
    for (int count = 0; count < RW_LOOK_AHEAD; count++) {
        if (!rw_follow_instruction(walk, into, start, size))
            break;
    }
    return 0;
}
