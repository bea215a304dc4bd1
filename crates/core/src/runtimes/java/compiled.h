// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finds where a compiled method has its return address. Its frame has a fixed size, except in its
// prologue and epilogues, and where it saves registers around a collector's barrier or an
// intrinsic.
#pragma once

#include "compiled_frame.h"
#include "looks.h"

// The `_entry_bci` of a method that is entered by a call, not in the midst of a loop.
#define JAVA_CALLED_ENTRY 0xffffffff

// Sets `reach`, and whether the caller's frame pointer is saved below the return address.
RW_INLINE Ending java_return_at(Walk *walk, uint64_t reach, bool is_fp_saved) {
    java_step(walk)->reach = reach;
    java_step(walk)->saved_fp = is_fp_saved;
    return reach < JAVA_FRAME_REACH ? ENDING_STEPPED : ENDING_RUNTIME_LOST;
}

RW_INLINE uint64_t java_entry(Walk *walk, uint64_t blob) {
    if ((uint32_t)JAVA_READ(walk, blob, entry_bci) != JAVA_CALLED_ENTRY)
        return JAVA_READ(walk, blob, osr_entry);
    uint64_t entry = JAVA_READ(walk, blob, verified_entry);
    if (!java_layout(walk)->code_offset)
        return entry;
    return blob + (uint32_t)JAVA_READ(walk, blob, code_offset) + (uint16_t)entry;
}

RW_INLINE Ending java_measure_compiled(Walk *walk) {
    JavaStep *step = java_step(walk);
    Ahead *ahead = &step->ahead;
    // The intrinsics of method handles only jump on.
    if (!step->frame_size)
        return rw_is_leaf(walk) ? java_return_at(walk, 0, false) : ENDING_RUNTIME_LOST;
    if (java_state(walk)->called_java || step->borrowed)
        return java_return_at(walk, step->borrowed + step->frame_size - 8, true);
    if (rw_is_leaf(walk)) {
        ahead->pc = java_entry(walk, step->blob);
        bool is_called = (uint32_t)JAVA_READ(walk, step->blob, entry_bci) == JAVA_CALLED_ENTRY;
        // Before the entry is the check of the receiver's class.
        if (java_pc(walk) < ahead->pc && is_called)
            return java_return_at(walk, 0, false);
        if (java_pc(walk) - ahead->pc < JAVA_PROLOGUE_SIZE && rw_java_is_in_prologue(walk))
            return ENDING_STEPPED;
    }
    java_look_through_method(walk);
    // Some calls never return, and what follows one may belong to another frame's state.
    if (rw_is_leaf(walk) && !ahead->has_called && java_is_in_epilogue(walk, ahead))
        return java_return_at(walk, step->reach, step->saved_fp);
    return java_return_at(walk, step->frame_size - 8 + ahead->highest, true);
}
