// SPDX-License-Identifier: MIT OR GPL-2.0-only
// JIT-generated code has no unwind rules, so it is walked by frame pointer. But in a prologue, an
// epilogue or a function with no frame that register is the caller's, and the step would skip the
// caller. This file detects those cases by decoding the instructions that are about to run.
#pragma once

#include "decode.h"
#include "returns.h"

// Decoding usually stops much sooner, at a call.
#define RW_INSTRUCTIONS_AHEAD 64

// The first instruction from the pc on that shows the state of the frame.
RW_FUNCTION uint64_t rw_next_landmark(Walk *walk) {
    if (!walk)
        return RW_UNTOLD;
    uint64_t pc = walk->cursor.registers[REGISTER_PC];
#pragma GCC unroll 1
    for (int count = 0; count < RW_INSTRUCTIONS_AHEAD; count++) {
        uint64_t code = 0;
        if (rw_env_read(walk, &code, sizeof(code), pc & -8ull))
            break;
        uint64_t decoded = rw_decode(code >> 8 * (pc & 4));
        if (RW_KIND(decoded) != RW_JUMPS && RW_KIND(decoded) != RW_PASSES)
            return decoded;
        pc += RW_KIND(decoded) == RW_JUMPS ? RW_AMOUNT(decoded) : 4;
    }
    return RW_UNTOLD;
}

// For a thread stopped in generated code. Returns whether the frame pointer does not lead to its
// caller, and then sets how the step ended.
RW_INLINE bool rw_leave_unframed(Walk *walk, uint64_t fp, Ending *ending) {
    uint64_t link = 0, saved = 0;
    uint64_t landmark = rw_next_landmark(walk);
    uint32_t kind = RW_KIND(landmark);
    // A frame that saves its return address alone has left the frame pointer as its caller's.
    *ending = ENDING_NO_RULES;
    if (kind == RW_LOADS_LINK && !RW_WITH_FP(landmark))
        return true;
    if (kind == RW_CALLS || kind == RW_LOADS_LINK || kind == RW_LEAVES_FRAME)
        return false;
    *ending = rw_return_in(walk, &link, REGISTER_LINK, 0);
    if (*ending)
        return true;
    if (kind == RW_RETURNS || kind == RW_SAVES_LINK || kind == RW_SETS_FRAME) {
        rw_guess_caller(&walk->cursor, link, walk->cursor.registers[REGISTER_SP], fp, false);
        return true;
    }
    // The code shows nothing. Only a frame that has yet to make a call is known by its record.
    *ending = ENDING_NO_RULES;
    return rw_read_word(walk, &saved, fp + 8) || rw_unsigned(walk, saved) != link;
}
