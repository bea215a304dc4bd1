// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Steps out of YJIT's code. It keeps Ruby's own frames, and all of it shares one native frame: see
// gen_entry_prologue().
#pragma once

#include "runtime.h"

// It pushes three registers, and leaves the frame pointer alone.
#define RUBY_YJIT_FRAME 24

// How Ruby 3.1's code pushes a frame: `sub r13, 64; mov [r12 + 16], r13` for a method, and
// `sub qword [r12 + 16], 64` for one in C. The straight code that fills it in is this long.
#define RUBY_PUSHES_METHOD 0x10246c894d40ed83
#define RUBY_PUSHES_C_METHOD 0x4010246c8349
#define RUBY_FILLS_FRAME 44

// See gen_send_iseq() and gen_send_cfunc().
RW_FUNCTION int rw_ruby_is_pushing(Walk *walk, uint64_t pc) {
#pragma GCC unroll 1
    for (uint64_t back = 0; walk && back < RUBY_FILLS_FRAME; back++) {
        uint64_t code = rw_guess(walk, pc - back - 8, 0);
        if (code == RUBY_PUSHES_METHOD || code >> 16 == RUBY_PUSHES_C_METHOD)
            return true;
    }
    return false;
}

RW_INLINE Ending ruby_leave_yjit(Walk *walk, Ahead *ahead) {
    ahead->pc = walk->cursor.registers[REGISTER_PC];
    rw_look_ahead(walk, ahead, walk->mapping.start, walk->mapping.size);
    uint64_t sp = walk->cursor.registers[REGISTER_SP];
    bool is_leaving = RW_KIND(ahead->decoded) == RW_RETURNS && !ahead->has_called;
    // Code that is about to push is in the prologue, or is saving registers around a call.
    uint64_t slots[] = {is_leaving ? ahead->rise : RUBY_YJIT_FRAME + ahead->highest,
                        RUBY_YJIT_FRAME + ahead->rise};
#pragma GCC unroll 2
    for (int index = 0; index < 2; index++) {
        uint64_t pc = slots[index] < BLOCK_SIZE ? rw_stack_word(walk, sp + slots[index]) : 0;
        uint64_t code = rw_is_in(&walk->mapping, pc) ? 0 : rw_guess(walk, pc - 8, 0);
        if (!rw_ends_with_indirect_call(code))
            continue;
        uint64_t fp = rw_register_or_zero(walk, REGISTER_FP);
        RW_TRY(rw_go_on(walk, pc, sp + slots[index] + 8, 0));
        rw_give_register(walk, REGISTER_FP, fp);
        return ENDING_STEPPED;
    }
    return rw_decline(walk);
}
