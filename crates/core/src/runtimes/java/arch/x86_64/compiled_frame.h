// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The frame of a compiled method in its prologue and epilogues.
#pragma once

#include "interpreted.h"

// No prologue has more bytes, or more instructions, before its frame is complete.
#define JAVA_PROLOGUE_SIZE 96
#define JAVA_PROLOGUE_LENGTH 16
// The first bytes and the size of `mov rbx, METHOD`: see emit_to_interp_stub().
#define JAVA_LOADS_METHOD 0xbb48
#define JAVA_LOADS_METHOD_SIZE 10
// The inlined String.indexOf runs `mov rcx, rsp`, copies short strings to the stack, and runs
// `push rcx` and at last `pop rsp`: see string_indexof(). Code is given as for java_has_code.
#define JAVA_KEEPS_SP 0xcc8b48, 3
enum { JAVA_RCX = 2, JAVA_PUSHES_RCX = 0x51, JAVA_POPS_SP = 0x5c };
// The most bytes that it borrows, and the most instructions that it has.
#define JAVA_MOST_BORROWED 64
#define JAVA_SEARCH_LENGTH 160

// How far a leaf has moved its stack pointer for that. It loops, so a look ahead never sees its
// end.
RW_FUNCTION uint64_t rw_java_borrowed_stack(Walk *walk) {
    if (!walk)
        return 0;
    uint64_t pc = java_pc(walk), kept = rw_register_or_zero(walk, JAVA_RCX) - java_sp(walk);
    uint64_t borrowed = rw_stack_word(walk, java_sp(walk)) - java_sp(walk);
    if (rw_likely(kept - 1 >= JAVA_MOST_BORROWED && borrowed - 1 >= JAVA_MOST_BORROWED))
        return 0;
    walk->steps += 2;
#pragma GCC unroll 1
    for (int count = 0; count < JAVA_SEARCH_LENGTH; count++) {
        uint64_t code = rw_guess(walk, pc, 0), length = RW_LENGTH(rw_decode(code));
        if ((uint8_t)code == JAVA_POPS_SP)
            return borrowed <= JAVA_MOST_BORROWED ? borrowed : 0;
        if (!length || java_has_code(walk, pc, JAVA_KEEPS_SP))
            break;
        if ((uint8_t)code == JAVA_PUSHES_RCX)
            borrowed = kept;
        pc += length;
    }
    return 0;
}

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
