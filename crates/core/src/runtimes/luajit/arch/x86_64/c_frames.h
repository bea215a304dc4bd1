// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The frame that the interpreter makes on the C stack, which traces share: see saveregs in LuaJIT's
// vm_x64.dasc.
#pragma once

#include "runtime.h"

// The interpreter keeps its base in rdx, or in rbp during a call. rbx and r14 are preserved.
enum { LUA_BASE_REGISTER = 1, LUA_KEPT_REGISTER = REGISTER_FP, LUA_PC_REGISTER = 3 };
enum { LUA_DISPATCH_REGISTER = 14 };

enum { LUA_C_RESULTS = 8, LUA_C_THREAD = 16, LUA_C_PC = 24, LUA_C_PREVIOUS = 32 };
enum { LUA_C_RETURN = 72, LUA_C_SIZE = 80 };

// `number` must be a constant. A slot below the stack pointer is not written yet, or no longer.
RW_INLINE void lua_restore(Walk *walk, uint32_t number, uint64_t slot, uint64_t sp) {
    if (slot >= sp)
        rw_give_saved(walk, number, slot);
}

RW_FUNCTION Ending rw_lua_return(Walk *walk, uint64_t frame) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    uint64_t sp = walk->cursor.registers[REGISTER_SP];
    RW_TRY(rw_return_through(walk, frame + LUA_C_RETURN));
    // Traces use r12 and r13 too.
    walk->cursor.known &= ~(1u << 12 | 1u << 13);
    lua_restore(walk, REGISTER_FP, frame + 64, sp);
    lua_restore(walk, 3, frame + 56, sp);
    lua_restore(walk, 15, frame + 48, sp);
    lua_restore(walk, 14, frame + 40, sp);
    return ENDING_STEPPED;
}

// Where that frame is, or would be, for a leaf in a prologue, an epilogue or a small subroutine.
RW_INLINE uint64_t lua_unlinked_frame(Walk *walk, Ahead *ahead) {
    ahead->pc = walk->cursor.registers[REGISTER_PC];
    rw_look_ahead(walk, ahead, ahead->pc - 4096, 8192);
    uint64_t sp = walk->cursor.registers[REGISTER_SP] + ahead->rise;
    switch (RW_KIND(ahead->decoded)) {
    case RW_RETURNS:
    case RW_PUSHES_FP:
        return sp - LUA_C_RETURN;
    case RW_POPS_FP:
        return sp + 8 - LUA_C_RETURN;
    }
    return sp;
}
