// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The frame of a compiled method in its prologue and epilogues. Where the frame pointer is not
// saved, the return address is in the link register, and `reach` leads to the caller's stack.
#pragma once

#include "interpreted.h"

// No prologue has more bytes, or more instructions, before its frame is complete.
#define JAVA_PROLOGUE_SIZE 64
#define JAVA_PROLOGUE_LENGTH 16
// adrp, with which a far jump starts.
#define JAVA_LOADS_PAGE(word) (((word)&0x9f000000) == 0x90000000)

// Here a look ahead sees every intrinsic give back the stack that it has borrowed.
RW_INLINE uint64_t rw_java_borrowed_stack(Walk *walk) { return 0; }

// Runs the prologue from `ahead.pc` up to the cursor. Returns whether the frame is incomplete
// there, with `reach` as far as it has come. See MacroAssembler::build_frame().
RW_FUNCTION int rw_java_is_in_prologue(Walk *walk) {
    if (!walk)
        return false;
    JavaStep *step = java_step(walk);
    step->reach = step->saved_fp = 0;
#pragma GCC unroll 1
    for (int count = 0; count < JAVA_PROLOGUE_LENGTH; count++) {
        if (step->saved_fp && step->reach + 8 >= step->frame_size)
            return false;
        if (step->ahead.pc >= java_pc(walk))
            return true;
        uint64_t decoded = rw_decode(rw_word_at(walk, step->ahead.pc));
        step->ahead.pc += 4;
        if (RW_KIND(decoded) == RW_SAVES_LINK) {
            step->saved_fp = true;
            step->reach = RW_LINK_AT(decoded) - RW_AMOUNT(decoded);
        } else if (RW_KIND(decoded) == RW_PASSES) {
            step->reach -= RW_AMOUNT(decoded);
        } else if (RW_KIND(decoded) == RW_UNTOLD) {
            // A very large frame takes its size from a register.
            return !step->saved_fp;
        }
    }
    rw_fail(walk, ENDING_RUNTIME_LOST);
    return true;
}

// For a leaf that has looked ahead. Returns whether it is in an epilogue, and then sets `reach`.
RW_INLINE bool java_is_in_epilogue(Walk *walk, const Ahead *ahead) {
    JavaStep *step = java_step(walk);
    uint32_t kind = RW_KIND(ahead->decoded);
    bool is_far_jump =
        kind == RW_JUMPS_INDIRECTLY && JAVA_LOADS_PAGE(rw_guess(walk, ahead->pc, -8));
    step->saved_fp = kind == RW_LOADS_LINK && RW_WITH_FP(ahead->decoded);
    step->reach = ahead->rise + (step->saved_fp ? RW_LINK_AT(ahead->decoded) : 0);
    // A call may pass through a stub at the method's end, with the frame in place.
    if (java_is_in_handlers(walk))
        return false;
    // A link register that leads back into the method may be left from a call, with the frame
    // whole.
    if ((kind == RW_JUMPS || is_far_jump) && java_link(walk) - step->blob < step->blob_size)
        rw_fail(walk, ENDING_RUNTIME_LOST);
    return step->saved_fp ? step->reach < step->frame_size
                          : kind == RW_RETURNS || kind == RW_JUMPS || is_far_jump;
}

// Takes the caller from a return address at `slot`, or from the link register.
RW_INLINE void java_take_return(Walk *walk, uint64_t slot, bool is_fp_saved) {
    JavaStep *step = java_step(walk);
    step->pc = is_fp_saved ? rw_unsigned(walk, rw_stack_word(walk, slot)) : java_link(walk);
    step->sp = is_fp_saved ? slot + 8 : slot;
    step->saved_fp = is_fp_saved ? slot - 8 : 0;
}
