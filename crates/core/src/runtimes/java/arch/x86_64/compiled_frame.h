// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The frame of a compiled method in its prologue and epilogues.
#pragma once

#include "code_cache.h"

// No prologue has more bytes, or more instructions, before its frame is complete.
#define JAVA_PROLOGUE_SIZE 96
#define JAVA_PROLOGUE_LENGTH 16
// The first bytes and the size of `mov rbx, METHOD`: see emit_to_interp_stub().
#define JAVA_LOADS_METHOD 0xbb48
#define JAVA_LOADS_METHOD_SIZE 10

// Runs the prologue from `ahead.pc` up to the cursor. Returns whether the frame is incomplete
// there, with `reach` as far as it has come. See MacroAssembler::verified_entry() and
// build_frame().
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
        step->ahead.pc += RW_LENGTH(decoded);
        if (RW_KIND(decoded) == RW_PUSHES_FP || RW_KIND(decoded) == RW_SAVES_FP)
            step->saved_fp = true;
        if (RW_KIND(decoded) == RW_PUSHES_FP)
            step->reach += 8;
        else if (RW_KIND(decoded) == RW_PASSES)
            step->reach -= RW_AMOUNT(decoded);
        else if (!RW_LENGTH(decoded))
            break;
    }
    rw_fail(walk, ENDING_RUNTIME_LOST);
    return true;
}

// For a leaf that has looked ahead. Returns whether it is in an epilogue, and then sets `reach`.
RW_INLINE bool java_is_in_epilogue(Walk *walk, const Ahead *ahead) {
    JavaStep *step = java_step(walk);
    uint32_t kind = RW_KIND(ahead->decoded);
    // A jump from the stubs at a method's end leaves its frame in place. One that calls the
    // interpreter has the call's return address on top. The others unwind or deoptimise.
    if (kind == RW_JUMPS && java_is_in_handlers(walk)) {
        if ((uint16_t)rw_guess(walk, ahead->pc, -JAVA_LOADS_METHOD_SIZE) != JAVA_LOADS_METHOD)
            rw_fail(walk, ENDING_RUNTIME_LOST);
        step->saved_fp = true;
        step->reach = step->frame_size;
        return true;
    }
    step->saved_fp = kind == RW_POPS_FP;
    step->reach = ahead->rise + 8 * step->saved_fp;
    return step->saved_fp || kind == RW_RETURNS || kind == RW_JUMPS;
}

// Takes the caller from a return address at `slot`.
RW_INLINE void java_take_return(Walk *walk, uint64_t slot, bool is_fp_saved) {
    JavaStep *step = java_step(walk);
    step->pc = rw_stack_word(walk, slot);
    step->sp = slot + 8;
    step->saved_fp = is_fp_saved ? slot - 8 : 0;
}
