// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Hands the walk on to the caller of a function that switches stacks.
#pragma once

#include "runtime.h"

// Keeps the claimed frame, and goes on at a return address. No register but these two is known.
RW_INLINE Ending go_resume(Walk *walk, uint64_t pc, uint64_t sp) {
    RW_TRY(walk->room.failure);
    if (!pc)
        return ENDING_RUNTIME_LOST;
    RW_TRY(rw_keep(walk, walk->cursor.runtime.frame));
    return rw_go_on(walk, pc, sp, 0);
}
