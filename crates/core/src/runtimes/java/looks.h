// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Looks ahead from the cursor, further than rw_look_ahead does at once. The result is `ahead`.
#pragma once

#include "code_cache.h"

// Enough for an adapter that copies 255 arguments, and for a call that saves every register.
#define JAVA_LOOKS_IN_STUB 20
#define JAVA_LOOKS_IN_METHOD 5

// Adds the last look to those before it. Returns whether another may see further.
RW_FUNCTION int rw_java_add_look(Walk *walk) {
    if (!walk)
        return false;
    Ahead *all = &java_step(walk)->ahead;
    const Ahead *look = &java_step(walk)->look;
    bool has_moved = look->pc != all->pc;
    walk->steps += has_moved && all->pc != java_pc(walk);
    // As in one look, a rise counts only if an instruction follows that ends no frame.
    if (has_moved && all->rise + look->highest > all->highest)
        all->highest = all->rise + look->highest;
    all->rise += look->rise;
    all->has_called |= look->has_called;
    all->decoded = look->decoded;
    all->pc = look->pc;
    return has_moved && RW_KIND(look->decoded) == RW_UNTOLD;
}

// Code beyond its reach may free any of the stack.
RW_INLINE void java_look_through_stub(Walk *walk) {
    JavaStep *step = java_step(walk);
    step->ahead = step->look = (Ahead){.pc = java_pc(walk)};
#pragma GCC unroll 1
    for (int count = 0; count < JAVA_LOOKS_IN_STUB; count++) {
        rw_look_ahead(walk, &step->look, step->blob, step->blob_size);
        if (!rw_java_add_look(walk))
            return;
    }
    step->ahead.highest = JAVA_FRAME_REACH;
}

// Most of a method leaves the stack pointer alone, so this goes on only while that moves.
RW_INLINE void java_look_through_method(Walk *walk) {
    JavaStep *step = java_step(walk);
    step->ahead = step->look = (Ahead){.pc = java_pc(walk)};
#pragma GCC unroll 1
    for (int count = 0; count < JAVA_LOOKS_IN_METHOD; count++) {
        rw_look_ahead(walk, &step->look, step->blob, step->blob_size);
        if (!rw_java_add_look(walk) || !(step->look.rise | step->look.highest))
            return;
    }
}
