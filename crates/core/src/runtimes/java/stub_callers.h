// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Steps out of a stub, by the best evidence that there is.
#pragma once

#include "stubs.h"

// No call has more bytes of arguments on the stack.
#define JAVA_MOST_ARGUMENTS 2048

// Frames that were thawed on another carrier keep the frame pointer of the last one. The thread's
// ContinuationEntry is current, and fills the frame of enterSpecial.
RW_INLINE bool java_returns_to_carrier(Walk *walk) {
    uint32_t field = java_entry_field(walk);
    uint64_t entry = field ? rw_guess(walk, java_state(walk)->thread, field) : 0;
    return entry && entry - java_sp(walk) <= JAVA_MOST_ARGUMENTS &&
           rw_java_returns_by(walk, entry + java_layout(walk)->entry_size + 8, true, false);
}

RW_INLINE Ending java_find_stubs_caller(Walk *walk) {
    JavaStep *step = java_step(walk);
    uint64_t sp = java_sp(walk);
    if (java_state(walk)->called_java) {
        bool is_found = java_returns_to_carrier(walk) || java_returns_by_frame_pointer(walk);
        return is_found ? ENDING_STEPPED : ENDING_RUNTIME_LOST;
    }
    if (step->frame_size && !rw_is_leaf(walk)) {
        // At a safepoint, this address follows no call.
        java_take_return(walk, sp + step->frame_size - 8, true);
        if (java_is_generated(walk, step->pc))
            return ENDING_STEPPED;
    }
    step->is_upcall = java_is_upcall(walk);
    java_look_through_stub(walk);
    if (java_returns_by_its_code(walk))
        return ENDING_STEPPED;
    // While a stub saves or restores registers, its frame is smaller than it states.
    uint64_t fp = rw_register_or_zero(walk, REGISTER_FP);
    bool is_partial = rw_is_leaf(walk) && fp >= sp && fp + 16 < sp + step->frame_size;
    if (step->is_upcall || is_partial) {
        bool is_found = rw_java_returns_by(walk, fp + 8, true, step->is_upcall);
        return is_found ? ENDING_STEPPED : ENDING_RUNTIME_LOST;
    }
    if (step->frame_size && rw_java_returns_by(walk, sp + step->frame_size - 8, true, false))
        return ENDING_STEPPED;
    if (step->frame_size && rw_is_leaf(walk))
        return ENDING_RUNTIME_LOST;
    bool is_found = java_returns_by_frame_pointer(walk) || java_returns_by_last_resort(walk);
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

RW_INLINE Ending java_leave_call_stub(Walk *walk) {
    uint64_t fp = rw_register_or_zero(walk, REGISTER_FP);
    if (!java_is_frame_pointer(walk, fp))
        return ENDING_RUNTIME_LOST;
    RW_TRY(rw_return_through(walk, fp + 8));
    rw_give_saved(walk, REGISTER_FP, fp);
    java_give_cs_registers(walk, fp);
    return ENDING_STEPPED;
}
