// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Reads return addresses, which may be signed, or replaced by a uretprobe.
#pragma once

#include "environment.h"
#include "memory.h"

// A frame pointer further than this from the stack pointer is taken for a stray value.
#define RW_FRAME_POINTER_REACH (1 << 20)

// The registers that are known after a step by the frame pointer.
#define RW_FP_SP_AND_PC (RW_BIT(REGISTER_FP) | RW_SP_AND_PC)

RW_INLINE Ending rw_mend_return(Walk *walk, uint64_t *address, uint64_t probed_at) {
    *address = rw_unsigned(walk, *address);
    if (rw_unlikely(*address == walk->trampoline && *address)) {
        *address = rw_env_taken_return(walk, probed_at);
        if (!*address)
            return ENDING_INSIDE_PROBE;
    }
    return ENDING_STEPPED;
}

// The return address at `slot`, in the frame that ends at `cfa`.
RW_INLINE Ending rw_read_return(Walk *walk, uint64_t *into, uint64_t slot, uint64_t cfa) {
    RW_TRY(rw_read_ahead(walk, into, slot));
    return rw_mend_return(walk, into, rw_probed_at(cfa, slot));
}

// The same, in a register.
RW_INLINE Ending rw_return_in(Walk *walk, uint64_t *into, uint64_t number, uint64_t cfa) {
    RW_TRY(rw_register(walk, into, number));
    return rw_mend_return(walk, into, cfa - RW_EMPTY_FRAME);
}

RW_INLINE bool rw_may_be_frame_pointer(const Cursor *cursor, uint64_t fp) {
    return !(fp & 7) && fp - cursor->registers[REGISTER_SP] <= RW_FRAME_POINTER_REACH;
}

// Moves to a caller that no rule vouches for. `fp` is its frame pointer, or where that is saved.
RW_INLINE void rw_guess_caller(Cursor *cursor, uint64_t pc, uint64_t sp, uint64_t fp,
                               bool is_saved) {
    cursor->registers[REGISTER_FP] = fp;
    cursor->in_memory = (RegisterSet)is_saved << REGISTER_FP;
    cursor->known = RW_FP_SP_AND_PC;
    rw_move_to(cursor, pc, sp, CURSOR_UNPROVEN | RW_ABOVE_RECORD);
}
