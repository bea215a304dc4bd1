// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The frame that the interpreter makes on the C stack, which traces share: see saveregs in LuaJIT's
// vm_arm64.dasc.
#pragma once

#include "runtime.h"

// The interpreter keeps all of these in registers that calls preserve.
enum { LUA_BASE_REGISTER = 19, LUA_KEPT_REGISTER = 19, LUA_PC_REGISTER = 21 };
enum { LUA_DISPATCH_REGISTER = 22 };

enum { LUA_C_PREVIOUS = 0, LUA_C_PC = 8, LUA_C_THREAD = 16, LUA_C_RESULTS = 40 };
enum { LUA_C_RETURN = 200, LUA_C_SIZE = 208 };

RW_FUNCTION Ending rw_lua_return(Walk *walk, uint64_t frame) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    // A leaf at an `stp` to the stack has yet to save the registers, and to change them.
    uint32_t word = rw_is_leaf(walk) ? rw_word_at(walk, walk->cursor.registers[REGISTER_PC]) : 0;
    RW_TRY(rw_return_through(walk, frame + LUA_C_RETURN));
    rw_give_saved(walk, REGISTER_FP, frame + LUA_C_RETURN - 8);
    if ((word & 0x3bc003e0) == 0x290003e0)
        return ENDING_STEPPED;
#pragma GCC unroll 16
    for (int index = 1; index < SAVED_COUNT; index++)
        rw_give_saved(walk, RW_PRESERVED(index), frame + 184 - 8 * (RW_PRESERVED(index) - 19));
    return ENDING_STEPPED;
}

// Where that frame is, for a leaf in a prologue or an epilogue. Without its frame pointer, the step
// fails.
RW_INLINE uint64_t lua_unlinked_frame(Walk *walk, Ahead *ahead) {
    uint64_t sp = walk->cursor.registers[REGISTER_SP];
    if (rw_register_or_zero(walk, REGISTER_FP) != sp + LUA_C_RETURN - 8)
        rw_fail(walk, ENDING_RUNTIME_LOST);
    return sp;
}
