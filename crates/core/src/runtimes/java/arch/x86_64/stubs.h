// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finds the caller of a stub. Some state the size of their frame. The others either have a frame
// pointer or no frame, and nothing says which.
#pragma once

#include "compiled.h"
#include "interpreted.h"

// The ModRM byte of `jmp rcx`, with which an adapter enters the interpreter.
#define JAVA_JUMP_TO_INTERPRETER 0xe1
// The call stub has fewer bytes on either side of its call.
#define JAVA_CALL_STUB_REACH 192
// The call stub's frame is larger than this, so a frame pointer that is nearer is not its.
#define JAVA_SMALL_FRAME 88

// Whether `slot` has a return address. Only code that is known to return there may lead out of
// Java.
RW_FUNCTION int rw_java_returns_by(Walk *walk, uint64_t slot, int is_fp_saved, int may_be_native) {
    if (!walk || slot - java_sp(walk) >= JAVA_FRAME_REACH)
        return false;
    java_take_return(walk, slot, is_fp_saved);
    uint64_t pc = java_step(walk)->pc;
    if (may_be_native && !java_is_generated(walk, pc))
        return rw_ends_with_call(rw_guess(walk, pc - 8, 0));
    return java_is_return(walk, pc);
}

RW_INLINE bool java_returns_by_frame_pointer(Walk *walk) {
    uint64_t fp = rw_register_or_zero(walk, REGISTER_FP), sp = java_sp(walk);
    if (!java_is_frame_pointer(walk, fp))
        return false;
    if (java_state(walk)->called_java)
        return rw_java_returns_by(walk, fp + 8, true, true);
    // Compiled code may leave the register alone, so it may point to a frame further up. That is
    // an interpreted one in a call, or the call stub's.
    if (fp - sp > java_bytecode_slot(walk) && java_last_sp(walk, fp) - sp < fp - sp &&
        rw_stack_word(walk, fp - JAVA_SENDER_SP) - fp < JAVA_FRAME_REACH)
        return false;
    // The barrier at a method's entry pushes a marker before it makes its frame.
    if (rw_stack_word(walk, fp + 8) == ~0ull) {
        bool is_found = rw_java_returns_by(walk, fp + 16, true, false);
        java_step(walk)->saved_fp = fp;
        return is_found;
    }
    uint64_t from_call_stub = java_pc(walk) - java_layout(walk)->call_stub_return;
    bool is_call_stub = from_call_stub + JAVA_CALL_STUB_REACH < 2 * JAVA_CALL_STUB_REACH;
    return rw_java_returns_by(walk, fp + 8, true, is_call_stub || fp - sp < JAVA_SMALL_FRAME);
}

// By what the stub is about to do, if that shows where its return address is.
RW_INLINE bool java_returns_by_its_code(Walk *walk) {
    JavaStep *step = java_step(walk);
    Ahead *ahead = &step->ahead;
    ahead->pc = java_pc(walk);
    rw_look_ahead(walk, ahead, step->blob, step->blob_size);
    uint64_t kind = RW_KIND(ahead->decoded), slot = java_sp(walk) + ahead->rise;
    if (kind == RW_JUMPS_INDIRECTLY && RW_AMOUNT(ahead->decoded) == JAVA_JUMP_TO_INTERPRETER) {
        // An adapter pops the return address, and makes room for arguments under it.
        return ahead->highest ? rw_java_returns_by(walk, java_sp(walk), false, false)
                              : !rw_java_between_frames(walk);
    }
    bool is_saved = kind == RW_POPS_FP || kind == RW_SETS_FRAME;
    bool is_leaving = kind == RW_JUMPS || kind == RW_JUMPS_INDIRECTLY || kind == RW_PUSHES_FP;
    if (!is_saved && kind != RW_RETURNS && (!is_leaving || ahead->has_called))
        return false;
    return rw_java_returns_by(walk, slot + (is_saved ? 8 : 0), is_saved, kind == RW_RETURNS);
}

RW_INLINE Ending java_find_stubs_caller(Walk *walk) {
    JavaStep *step = java_step(walk);
    uint64_t sp = java_sp(walk);
    if (java_state(walk)->called_java)
        return java_returns_by_frame_pointer(walk) ? ENDING_STEPPED : ENDING_RUNTIME_LOST;
    if (step->frame_size && !rw_is_leaf(walk)) {
        // At a safepoint, this address follows no call.
        java_take_return(walk, sp + step->frame_size - 8, true);
        if (java_is_generated(walk, step->pc))
            return ENDING_STEPPED;
    }
    if (java_returns_by_its_code(walk))
        return ENDING_STEPPED;
    if (step->frame_size && rw_java_returns_by(walk, sp + step->frame_size - 8, true, false))
        return ENDING_STEPPED;
    if (step->frame_size && rw_is_leaf(walk))
        return ENDING_RUNTIME_LOST;
    bool is_found =
        java_returns_by_frame_pointer(walk) || rw_java_returns_by(walk, sp, false, false);
    return is_found ? ENDING_STEPPED : ENDING_RUNTIME_LOST;
}

// Whether the caller that was found is an interpreted frame that Deoptimization::unpack_frames()
// has yet to fill in. Any other that a stub with a frame returns to is in a call of Java.
RW_INLINE bool java_is_skeletal(Walk *walk) {
    const JavaStep *step = java_step(walk);
    if (!step->frame_size || !java_is_interpreter(walk, step->pc))
        return false;
    uint64_t fp = step->saved_fp ? rw_stack_word(walk, step->saved_fp)
                                 : rw_register_or_zero(walk, REGISTER_FP);
    return !java_is_frame_pointer(walk, fp) || !java_last_sp(walk, fp);
}

// The call stub saves C++'s registers below its arguments: see generate_call_stub().
RW_INLINE Ending java_leave_call_stub(Walk *walk) {
    uint64_t fp = rw_register_or_zero(walk, REGISTER_FP);
    if (!java_is_frame_pointer(walk, fp))
        return ENDING_RUNTIME_LOST;
    RW_TRY(rw_return_through(walk, fp + 8));
    rw_give_saved(walk, REGISTER_FP, fp);
    rw_give_saved(walk, JAVA_RBX, fp - 56);
#pragma GCC unroll 4
    for (int number = 12; number <= 15; number++)
        rw_give_saved(walk, number, fp - 64 - 8 * (number - 12));
    return ENDING_STEPPED;
}
