// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Defines rw_look_ahead of instructions.h.
#pragma once

#include "runtime.h"

#define RW_LOOK_AHEAD 48

// Follows one instruction. Returns whether the search goes on.
RW_FUNCTION int rw_follow_instruction(Walk *walk, Ahead *ahead, uint64_t start, uint64_t size) {
    uint64_t code = 0;
    if (!walk || !ahead)
        return false;
    // An aligned word never reaches into the next page.
    bool is_read = !rw_peek(walk, &code, ahead->pc & -8ull);
    ahead->decoded = is_read ? rw_decode(code >> 8 * (ahead->pc & 4)) : RW_UNTOLD;
    uint64_t next = ahead->pc + 4;
    switch (RW_KIND(ahead->decoded)) {
    case RW_JUMPS:
        next = ahead->pc + RW_AMOUNT(ahead->decoded);
        if (next - start >= size)
            return false;
        ahead->decoded = RW_PASSES;
        break;
    case RW_CALLS:
        ahead->has_called = true;
        break;
    case RW_PASSES:
        break;
    default:
        return false;
    }
    // An epilogue's rise does not count, and only the instruction after it shows that it was one.
    if (ahead->rise > ahead->highest)
        ahead->highest = ahead->rise;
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
